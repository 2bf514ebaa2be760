"""The default save function: writes a Module or Gluon block for AWS's inference image."""

import fcntl
import functools
import os
from pathlib import Path
from typing import Any

from mxtrain.job.errors import UserError
from mxtrain.job.files import json_bytes, replacing, write_whole
from mxtrain.job.logs import log


def remember_input_shapes(mx: Any) -> None:
    """Record the input shapes of each block's first call, which model-shapes.json needs."""
    call = mx.gluon.Block.__call__

    @functools.wraps(call)
    def recording(block: Any, *inputs: Any) -> Any:
        arrays = inputs and all(isinstance(each, mx.nd.NDArray) for each in inputs)
        if arrays and "_mxtrain_shapes" not in vars(block):
            vars(block)["_mxtrain_shapes"] = [each.shape for each in inputs]
        return call(block, *inputs)

    mx.gluon.Block.__call__ = recording


def save_model(model: Any, folder: Path) -> None:
    """Save the model. A host's ranks may all call this concurrently, so they take a lock."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        if "OMPI_COMM_WORLD_RANK" in os.environ:
            fcntl.flock(lock, fcntl.LOCK_EX)
        _save(model, folder)
    finally:
        os.close(lock)


def _save(model: Any, folder: Path) -> None:
    import mxnet as mx

    if isinstance(model, mx.gluon.Block):
        _save_block(mx, model, folder)
    elif hasattr(model, "save_params") and hasattr(model, "data_shapes"):
        with replacing(folder / "model-symbol.json") as file:
            model.symbol.save(str(file))
        with replacing(folder / "model-0000.params") as file:
            model.save_params(str(file))
        _save_shapes(folder, {each[0]: each[1] for each in model.data_shapes})
    else:
        raise UserError(
            f"The default save function needs a Module or a Gluon block, not "
            f"{type(model).__name__}. Define save(model, model_dir) in the script, or return None "
            "from train()."
        )


def _save_block(mx: Any, block: Any, folder: Path) -> None:
    shapes = vars(block).get("_mxtrain_shapes", [])
    weights = block.collect_params()
    try:
        symbol = _graph(mx, block, len(shapes) or 1)
    except Exception as error:  # forward() is user code, and the weights must not be lost
        log.warning(
            "The block cannot be traced (%s: %s), so only its weights are saved, as model.params. "
            "Use HybridBlocks for a model that loads without its code.",
            type(error).__name__,
            str(error).partition("\n")[0],
        )
        with replacing(folder / "model.params") as file:
            block.save_parameters(str(file))
        return
    aux_states = symbol.list_auxiliary_states()
    arrays = {
        f"{'aux' if name in aux_states else 'arg'}:{name}": weights[name]._reduce()
        for name in symbol.list_inputs()
        if name in weights
    }
    with replacing(folder / "model-symbol.json") as file:
        symbol.save(str(file))
    with replacing(folder / "model-0000.params") as file:
        (mx.npx.save if mx.npx.is_np_array() else mx.nd.save)(str(file), arrays)
    if shapes:
        _save_shapes(folder, dict(zip(_input_names(block, len(shapes)), shapes, strict=False)))
    else:
        log.warning("Skipping model-shapes.json, because the block's input shape is unknown.")


def _graph(mx: Any, block: Any, inputs: int) -> Any:
    if traced := getattr(block, "_cached_graph", None):
        return traced[1]
    variables = [mx.sym.var(name) for name in _input_names(block, inputs)]
    if mx.npx.is_np_array():
        variables = [each.as_np_ndarray() for each in variables]
    output = block(*variables)
    return output if isinstance(output, mx.sym.Symbol) else mx.sym.Group(list(output))


def _input_names(block: Any, count: int) -> list[str]:
    if traced := getattr(block, "_cached_graph", None):
        return [each.name for each in traced[0]]
    return ["data"] if count == 1 else [f"data{index}" for index in range(count)]


def _save_shapes(folder: Path, shapes: dict[str, Any]) -> None:
    described = [{"name": name, "shape": list(map(int, shape))} for name, shape in shapes.items()]
    write_whole(folder / "model-shapes.json", json_bytes(described))
