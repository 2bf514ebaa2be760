"""Scores outputs that are not known to be classes or targets. The labels' shape picks metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.inference.errors import BadInput
from mxtrain.inference.named import numbers


class Comparison:
    """Accumulates the metrics of one output against its labels, sample by sample."""

    def __init__(self) -> None:
        self._samples = 0
        self._values: list[NDArray[Any]] = []
        self._counts: Any = None
        """For each class, the counts of labels, predictions and correct predictions."""
        self._are_masks = False

    def add(self, output: NDArray[Any], given: Any) -> None:
        label = numbers(given)
        if not np.isfinite(label).all():
            raise BadInput("The label contains NaN or infinity.")
        sides, of_label = _sides(output.shape), _sides(label.shape)
        # The class axis comes first in a segmentation output, and last in a sequence of tokens.
        axes = (0, -1) if output.ndim > 2 else (-1, 0)
        by_class = [a for a in axes if sides and _sides(np.delete(output.shape, a)) == of_label]
        if sides == of_label:
            self._values.append(np.stack([label.ravel(), output.ravel()]))
        elif by_class and not (label % 1).any():
            count, truth = output.shape[by_class[0]], label.ravel().astype(np.int64)
            guess = output.argmax(axis=by_class[0]).ravel()
            known = (truth >= 0) & (truth < count)  # others, such as 255, mark what to ignore
            kinds = (truth[known], guess[known], truth[known & (truth == guess)])
            counts = np.stack([np.bincount(each, minlength=count) for each in kinds])
            self._counts = counts if self._counts is None else self._counts + counts
            self._are_masks |= len(of_label) > 1
        else:
            raise BadInput(
                f"The label has the shape {label.shape}, but the output has {output.shape}. Labels "
                "must have the output's shape, or be class indices without its class axis."
            )
        self._samples += 1

    def metrics(self) -> dict[str, Any]:
        results: dict[str, Any] = {"samples": self._samples}
        if self._counts is not None:
            of_truth, of_guess, right = self._counts
            union = of_truth + of_guess - right
            results["accuracy"] = float(right.sum() / of_truth.sum()) if union.any() else None
            if self._are_masks and union.any():
                results["mean_iou"] = float(np.mean(right[union > 0] / union[union > 0]))
        if self._values:
            from sklearn import metrics

            truth, found = np.concatenate(self._values, axis=1).astype(np.float64)
            is_binary = np.array_equal(np.unique(truth), (0, 1))
            if is_binary:  # AUC is the same for probabilities and for their logits
                results["auc"] = float(metrics.roc_auc_score(truth, found))
            if not is_binary or (found.min() >= 0 and found.max() <= 1):
                results["rmse"] = float(np.sqrt(np.mean(np.square(found - truth))))
                results["mae"] = float(np.mean(np.abs(found - truth)))
        return results


def _sides(shape: Sequence[int] | NDArray[Any]) -> list[int]:
    return [int(size) for size in shape if size != 1]
