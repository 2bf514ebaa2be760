import mxnet as mx
from common import BATCH, CONTEXTS, HOST, KVSTORE, MODEL, SGD, batches, network

store = mx.kv.create(KVSTORE)
mx.random.seed(store.rank)
net, loss = network(), mx.gluon.loss.SoftmaxCrossEntropyLoss()
net.initialize(mx.init.Xavier(), CONTEXTS)
net.hybridize(static_alloc=True)
net(mx.nd.zeros((1, 3, 8, 8), CONTEXTS[0]))
net[0].bias.lr_mult = 0.1
trainer = mx.gluon.Trainer(net.collect_params(), "sgd", SGD, store)
trainer._init_kvstore()  # so that every host starts from the first one's weights
trainer._init_params()
metric = mx.metric.Accuracy()
for step, batch in enumerate(batches()):
    xs, ys = (mx.gluon.utils.split_and_load(a, CONTEXTS) for a in (*batch.data, *batch.label))
    with mx.autograd.record():
        scores = [net(x) for x in xs]
        losses = [loss(*pair) for pair in zip(scores, ys, strict=True)]
    mx.autograd.backward(losses)
    trainer.step(BATCH)
    trainer.set_learning_rate(0.05 / (1 + step))
    metric.update(ys, scores)
print(metric.get())
if HOST == 0:
    net.export(MODEL)
