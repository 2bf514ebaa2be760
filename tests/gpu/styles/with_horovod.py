import horovod.mxnet as hvd
import mxnet as mx
from common import BATCH, CONTEXTS, MODEL, SGD, batches, network

hvd.init()
context = CONTEXTS[hvd.local_rank() % len(CONTEXTS)]
mx.random.seed(hvd.rank())
net, loss = network(), mx.gluon.loss.SoftmaxCrossEntropyLoss()
net.initialize(mx.init.Xavier(), context)
net.hybridize()
hvd.broadcast_parameters(net.collect_params(), root_rank=0)
trainer = hvd.DistributedTrainer(net.collect_params(), "sgd", SGD)
for batch in batches(hvd.rank(), hvd.size()):
    x, y = (each.as_in_context(context) for each in (*batch.data, *batch.label))
    with mx.autograd.record():
        losses = loss(net(x), y)
    losses.backward()
    trainer.step(BATCH // hvd.size())
ranks = hvd.allgather(mx.nd.array([hvd.rank()], context))
total = hvd.allreduce(ranks, average=False)
assert (total.context, total.sum().asscalar()) == (context, hvd.size() * sum(range(hvd.size())))
if hvd.rank() == 0:
    net.export(MODEL)
