"""Rejects data that the network or the augmentation would silently misinterpret."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.dataset import Dataset
from mxtrain.data.loading.companions import image_sides
from mxtrain.data.shapes import chunks
from mxtrain.engines.protocol import Arrays
from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.networks.heads import HEADS
from mxtrain.networks.ids import IdCheck
from mxtrain.networks.losses import OwnLoss
from mxtrain.networks.network import Network
from mxtrain.settings.config import Config
from mxtrain.tasks.registry import TASKS
from mxtrain.tasks.supervised.initial_model import InitialModel


def check_ids(network: Network, data: Dataset, names: Mapping[str, str], weights: Arrays) -> None:
    """Check that inputs used as ids are valid.

    `names` are the user's names for the inputs, and `weights` are those the network came with.
    """
    frozen = network.multipliers("lr_mult")
    constants = {name: array for name, array in weights.items() if frozen.get(name) == 0}
    types = {name: each.graph_dtype for name, each in data.inputs.items()}
    ids = IdCheck(network, types, names, constants)

    def check(name: str, inputs: Arrays) -> None:
        if problem := ids.problem(inputs):
            raise UserError(f"In the {name} data, the {problem}")

    feeds = {"training": data.feed, "validation": data.validation.feed}
    feeds |= {"test": data.test.feed} if data.test else {}
    for name, feed in feeds.items() if ids.inputs else ():
        # Check the test set lazily, so that a bad one does not fail the job.
        feed.check_inputs(ids.inputs, functools.partial(check, name), at_once=name != "test")


def check_class_indices(own: OwnLoss, network: Network, data: Dataset) -> None:
    """Reject class indices that are out of range, which Gluon's cross-entropy silently clips."""
    outputs = network.infer(data.input.shape)[1]
    for (label, output, axis), feed in itertools.product(
        own.class_axes, (data.feed, data.validation.feed)
    ):
        if not len(feed.positions):
            continue
        labels, count = list(feed.targets.values())[label], outputs[output][axis]
        for part in chunks(labels):
            rows = labels[positions := feed.positions[part]]
            is_wrong = (rows < 0) | (rows >= count)
            if is_wrong.any():
                raise UserError(
                    f"{feed.samples.where(int(positions[is_wrong.nonzero()[0][0]]))} has the "
                    f"class {rows[is_wrong][0]:g}, but its output has the classes 0 to "
                    f"{count - 1}. Number the classes from 0 or, to ignore such labels, weight "
                    "them by 0 in your loss."
                )


def check_has_no_head(own: OwnLoss) -> None:
    """Reject loss heads: they ignore the weights that average the batch and mask its padding."""
    nodes = [] if own.includes_network else Network.of("", own.symbol).nodes
    if head := next((node["op"] for node in nodes if node["op"] in HEADS), None):
        raise UserError(
            f"{own.name} uses {head}, which defines its own gradient and cannot be averaged over "
            "the batch. Return each sample's loss without using it."
        )


def check_labels_can_follow(config: Config, data: Dataset, initial: InitialModel) -> None:
    """Reject geometric augmentation that would invalidate the labels.

    Masks move with their image, and classes are unaffected. Any other label may be a position.
    """
    feed, own, learns = data.feed, initial.own_loss, TASKS[config.algorithm].learns
    if (own and not own.takes_label) or not data.input.is_image:
        return
    if config.facts.is_old:
        if config.data.moves and learns == "outputs":
            log.warning(
                "This job began under release 0.1.0, so its images are flipped, cropped or warped "
                "without their labels. If those are masks, start again with fresh=True."
            )
        return
    sides = image_sides(feed.samples) if own and config.data.moves else None
    if sides and any(each.shape[1:] == (math.prod(sides),) for each in feed.targets.values()):
        raise UserError(
            "A label has one value per pixel but is flattened, so it cannot be flipped, cropped "
            f"or warped with its image. Reshape it to {sides}, or remove those settings."
        )
    if learns == "classes":
        return
    # Regression targets are allowed if they come from files, or the network and loss are built in.
    is_programs_own = initial.sample_axes is not None and (own or initial.network)
    are_quantities = learns == "quantities" and not (is_programs_own or feed.samples.labels.arrays)
    are_texts = own and any(node["op"] == "CTCLoss" for node in Network.of("", own.symbol).nodes)
    for name, labels in feed.targets.items():
        if name in feed.companions.moving:
            if labels.shape[1:-2] == (2,) and not _are_probabilities(labels):
                raise UserError(
                    f"A label of shape {labels.shape[1:]} looks like a flow field, whose values "
                    "would have to rotate and scale with the image. Remove the flips, crops, "
                    "warps and resizing or, if it is not a flow field, pass its channels as two "
                    "separate labels."
                )
        elif config.data.moves and not (are_quantities or are_texts or _is_of_whole_image(labels)):
            raise UserError(
                f"A label of shape {labels.shape[1:]} cannot be flipped, cropped or warped with "
                "its image, so boxes or keypoints would be wrong. Only a mask of the image's size "
                "is transformed. Remove those settings; colour changes are fine. If the label "
                "contains no positions, augment the images in a Dataset's transform_first instead."
            )


def _are_probabilities(labels: NDArray[Any]) -> bool:
    return not any(((labels[rows] < 0) | (labels[rows] > 1)).any() for rows in chunks(labels))


def _is_of_whole_image(labels: NDArray[Any]) -> bool:
    """Whether each label is one number, a flag for each class, or the classes' probabilities."""
    if math.prod(labels.shape[1:]) == 1:
        return True
    if labels.ndim > 2 or not _are_probabilities(labels):
        return False
    rows = labels[np.isfinite(labels).all(axis=1)]
    return bool(np.isin(rows, (0, 1)).all() or np.allclose(rows.sum(axis=1), 1, atol=1e-3))
