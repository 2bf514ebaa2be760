import mxnet as mx
from common import CONTEXTS, HOST, KVSTORE, MODEL, SGD, batches, symbol

store = mx.kv.create(KVSTORE)
mx.random.seed(store.rank)
module = mx.mod.Module(symbol(), context=CONTEXTS)
module.fit(
    batches(),
    batches(),
    kvstore=store,
    initializer=mx.init.Xavier(),
    optimizer_params=SGD | {"lr_scheduler": mx.lr_scheduler.FactorScheduler(5, 0.5)},
    num_epoch=2,
)
if HOST == 0:
    module.save_checkpoint(MODEL, 0, save_optimizer_states=True)
