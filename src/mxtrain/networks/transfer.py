"""Fits another model's weights into a network."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.errors import UserError, some_of
from mxtrain.job.logs import log
from mxtrain.model.input import CONSTANTS, OUTPUT_CONSTANTS
from mxtrain.networks import transformers
from mxtrain.networks.network import Network, Shapes
from mxtrain.networks.sources import SavedModel
from mxtrain.settings.network import TIMM_MODELS

Arrays = dict[str, NDArray[Any]]
_TIMM_NORM = re.compile(r"(.*(?:bn\d|downsample\.1))\.(weight|bias)")
_NEW_HEAD_SCALE = 0.1
_OLD_POOLING = ' A symbol this old may need "pooling_convention": "full" in its Pooling nodes.'
_BODY_INDICES = {"conv1": 0, "bn1": 1, "conv2": 3, "bn2": 4}


@dataclass(frozen=True)
class Transfer:
    whole: Arrays
    head_rows: dict[str, dict[int, NDArray[Any]]]
    """The rows of the old head that the new head keeps, for classes that both models have."""
    new_head: bool

    def onto(self, fresh: Arrays) -> Arrays:
        for name, rows in self.head_rows.items():
            # A new head starts with small weights, or its first gradients would damage the body.
            fresh[name] *= _NEW_HEAD_SCALE
            for index, row in rows.items():
                fresh[name][index] = row
        return fresh | self.whole


def plan_transfer(
    source: SavedModel,
    network: Network,
    shapes: Shapes,
    classes: Sequence[str],
    *,
    partial: bool,
    numbered: bool = False,
) -> Transfer:
    """`numbered` says that the labels are class indices, which `classes` merely names."""
    arrays = _renamed(source, network, shapes)
    head = network.head_weights()
    of_classes = {*head, *network.weights_after_head()}
    misfits = [
        f"{name} ({f'{arrays[name].shape} instead of {shape}' if name in arrays else 'missing'})"
        for name, shape in shapes.items()
        if name not in of_classes and (name not in arrays or arrays[name].shape != shape)
    ]
    if misfits:
        log.warning("Weights that %s does not supply: %s", source.name, ", ".join(misfits))
        if not partial or len(misfits) == len(shapes) - len(of_classes):
            hint = _OLD_POOLING * network.has_unstated_rounding
            raise UserError(
                f"{source.name} does not fit {network.name}. Choose its network and image_shape, "
                f"or set allow_missing_weights=true to initialise these weights from scratch: "
                f"{some_of(misfits)}.{hint}"
            )
    if unused := sorted(arrays.keys() - shapes.keys() - {*CONSTANTS, *OUTPUT_CONSTANTS}):
        log.warning("Weights of %s that are not used: %s", source.name, ", ".join(unused))
        if not partial and network.is_built_in:
            raise UserError(
                f"{source.name} is from a larger network than {network.name}. Choose its network, "
                f"or set allow_missing_weights=true to leave these out: {some_of(unused)}."
            )

    whole = {n: arrays[n] for n in shapes if n in arrays and arrays[n].shape == shapes[n]}
    known = list(source.card.column_names) if source.card else None
    if numbered and known and known == list(map(str, range(len(known)))):
        known[: len(classes)] = classes[: len(known)]  # it was trained on the same numbers
    if all(name in whole for name in head) and (not known or known == list(classes)):
        log.info("Starting from %s, head included", source.name)
        return Transfer(whole, {}, new_head=False)
    old_index = {name: index for index, name in enumerate(known or ())}
    kept = {index: old_index[name] for index, name in enumerate(classes) if name in old_index}
    has_rows = all(shapes[name][0] == len(classes) for name in head)  # one logit has none
    if not has_rows or any(
        np.shape(arrays.get(n, ())) != (len(old_index), *shapes[n][1:]) for n in head
    ):
        kept = {}
    note = f"; {len(kept)} of {len(classes)} classes keep their weights" if kept else ""
    log.info("Starting from %s with a new head (%s)%s", source.name, ", ".join(head), note)
    return Transfer(
        {name: array for name, array in whole.items() if name not in head},
        {name: {new: arrays[name][old] for new, old in kept.items()} for name in head},
        new_head=len(kept) < len(classes),
    )


def backbone_weights(source: SavedModel, backbone: Network, shape: tuple[int, ...]) -> Arrays:
    """All the weights of a network that has no head, for samples of this shape."""
    shapes, _ = backbone.shapes(shape)
    arrays = _renamed(source, backbone, shapes)
    if misfits := [n for n in shapes if n not in arrays or arrays[n].shape != shapes[n]]:
        raise UserError(
            f"{source.name} does not fit {backbone.name}: it has no matching {some_of(misfits)}. "
            "Use that network's weights, and images with 3 channels."
        )
    return {name: arrays[name] for name in shapes}


def _renamed(source: SavedModel, network: Network, shapes: Shapes) -> Arrays:
    arrays = source.arrays
    owner = transformers.published_as(arrays)
    if owner not in (None, network.name):
        raise UserError(
            f"{source.name} has weights for {owner}, not for {network.name}. Set network={owner}."
        )
    if network.name in transformers.TRANSFORMERS:
        arrays = transformers.from_published(arrays) if owner else dict(arrays)
        if (name := transformers.POSITIONS) in arrays and name in shapes:
            arrays[name] = transformers.resized_positions(arrays[name], shapes[name][2:])
        if (name := "patches_weight") in arrays and shapes.get(name, ())[1:2] == (1,):
            arrays[name] = arrays[name].sum(axis=1, keepdims=True)  # grey is all three colours
    elif source.from_pytorch:
        if network.name not in TIMM_MODELS:
            raise UserError(
                f"timm's ResNet weights fit {', '.join(TIMM_MODELS)}, not {network.name}. "
                "(resnet50_v1 has the same shapes but other strides: use resnet50_v1b.)"
            )
        arrays = {
            _from_timm(name, gluon=bool(network.other_names)): array
            for name, array in arrays.items()
            if not name.endswith("num_batches_tracked")
        }
    prefix = os.path.commonprefix(list(arrays)).rpartition("_")[0] + "_"  # noqa: RUF071

    def ours(name: str) -> str:
        flat = name.replace(".", "_").replace("_running_", "_moving_")
        spellings = (name, network.other_names.get(name), flat, name.removeprefix(prefix))
        return next((each for each in spellings if each and each in shapes), name)

    return {ours(name): array for name, array in arrays.items()}


def _from_timm(name: str, *, gluon: bool) -> str:
    """Converts a timm weight name to GluonCV's or, with `gluon`, to that of Gluon's ResNet v1."""
    if norm := _TIMM_NORM.fullmatch(name):
        name = f"{norm[1]}.{'gamma' if norm[2] == 'weight' else 'beta'}"
    if not gluon:
        return name
    if block := re.fullmatch(r"layer(\d)\.(\d+)\.(\w+)\.(.*)", name):
        part = f"body.{_BODY_INDICES[block[3]]}" if block[3] in _BODY_INDICES else block[3]
        return f"features.{int(block[1]) + 3}.{block[2]}.{part}.{block[4]}"
    layer, _, kind = name.partition(".")
    stem = {"conv1": "features.0", "bn1": "features.1", "fc": "output"}
    return f"{stem.get(layer, layer)}.{kind}"
