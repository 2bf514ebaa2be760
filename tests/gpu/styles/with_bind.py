import mxnet as mx
from common import BATCH, CONTEXTS, HOST, HOSTS, KVSTORE, MODEL, batches, symbol

mx.random.seed(0)
graph, store = symbol(), mx.kv.create(KVSTORE)
names, rows = graph.list_arguments()[1:-1], BATCH // len(HOSTS) // len(CONTEXTS)
shapes = dict(zip(graph.list_arguments(), graph.infer_shape(data=(rows, 3, 8, 8))[0], strict=True))
start = {name: mx.nd.random.uniform(-0.3, 0.3, shape) for name, shape in shapes.items()}
executors = [
    graph.bind(
        context,
        {name: array.copyto(context) for name, array in start.items()},
        {name: mx.nd.zeros(shapes[name], context) for name in names},
    )
    for context in CONTEXTS
]
momenta = [{name: mx.nd.zeros(shapes[name], each) for name in names} for each in CONTEXTS]
store.init(names, [start[name] for name in names])
for batch in batches():
    for index, executor in enumerate(executors):
        own = slice(index * rows, (index + 1) * rows)
        executor.forward(True, data=batch.data[0][own], softmax_label=batch.label[0][own])
        executor.backward()
    for name in names:
        grads = [executor.grad_dict[name] for executor in executors]
        store.push(name, grads)
        store.pull(name, out=grads)
        for executor, momentum in zip(executors, momenta, strict=True):
            momentum[name][:] = 0.9 * momentum[name] - 0.05 / BATCH * executor.grad_dict[name]
            executor.arg_dict[name] += momentum[name]
if HOST == 0:
    mx.model.save_checkpoint(MODEL, 0, graph, {n: executors[0].arg_dict[n] for n in names}, {})
mx.nd.waitall()
