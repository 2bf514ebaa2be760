"""The ResNets that Gluon's zoo lacks. Weights are named as in timm and GluonCV."""

from typing import Any

from mxtrain.model.input import DATA
from mxtrain.networks.small import batch_norm, convolution, convolution_unit, relu
from mxtrain.runtime.mxnet_import import mx

_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def resnet_v1b(depth: int, classes: int) -> Any:
    """A bottleneck strides on its 3x3 convolution, where v1 strides on the first 1x1."""
    x = convolution_unit(mx.sym.var(DATA), "conv1", "bn1", 64, 7, 2)
    x = mx.sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max", name="maxpool")
    bottleneck = depth >= 50
    for stage, blocks in enumerate(_BLOCKS[depth]):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            project = block == 0 and (stage > 0 or bottleneck)
            x = _block(x, f"layer{stage + 1}_{block}", 64 << stage, stride, project, bottleneck)
    return _head(x, classes)


def small_resnet(depth: int, version: int, classes: int) -> Any:
    """For images of about 32 pixels: 6n + 2 layers. Version 2 activates before each convolution."""
    x = convolution(mx.sym.var(DATA), "conv1", 16)
    if version == 1:
        x = relu(batch_norm(x, "bn1"), "bn1")
    for stage in range(3):
        for block in range((depth - 2) // 6):
            name, stride = f"layer{stage + 1}_{block}", 2 if stage and not block else 1
            if version == 1:
                x = _block(x, name, 16 << stage, stride, project=stride == 2, bottleneck=False)
            else:
                x = _preactivated_block(x, name, 16 << stage, stride)
    return _head(x if version == 1 else relu(batch_norm(x, "bn_last"), "bn_last"), classes)


def _block(x: Any, name: str, width: int, stride: int, project: bool, bottleneck: bool) -> Any:
    layers = (
        [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        if bottleneck
        else [(width, 3, stride), (width, 3, 1)]
    )
    body = x
    for number, layer in enumerate(layers, 1):
        body = batch_norm(convolution(body, f"{name}_conv{number}", *layer), f"{name}_bn{number}")
        if number < len(layers):
            body = relu(body, f"{name}_bn{number}")
    if project:
        x = convolution(x, f"{name}_downsample_0", layers[-1][0], 1, stride)
        x = batch_norm(x, f"{name}_downsample_1")
    return relu(mx.sym.elemwise_add(body, x, name=f"{name}_add"), name)


def _preactivated_block(x: Any, name: str, width: int, stride: int) -> Any:
    active = relu(batch_norm(x, f"{name}_bn1"), f"{name}_bn1")
    body = convolution_unit(active, f"{name}_conv1", f"{name}_bn2", width, 3, stride)
    body = convolution(body, f"{name}_conv2", width)
    if stride == 2:
        x = convolution(active, f"{name}_downsample_0", width, 1, stride)
    return mx.sym.elemwise_add(body, x, name=f"{name}_add")


def _head(x: Any, classes: int) -> Any:
    x = mx.sym.Pooling(x, kernel=(1, 1), global_pool=True, pool_type="avg", name="avgpool")
    return mx.sym.FullyConnected(x, num_hidden=classes, name="fc")
