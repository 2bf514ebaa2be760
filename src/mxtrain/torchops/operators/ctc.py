"""The CTC loss, by the forward algorithm.

PyTorch's own CTC loss reads the label lengths back from the device, which a CUDA graph cannot do.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Operator, marked

_NEVER = -1e30  # minus infinity would make the gradient NaN


def _ctc_loss(a: Attributes) -> Operator:
    has_durations, has_lengths = a.flag("use_data_lengths"), a.flag("use_label_lengths")
    blank_is_last = a.choice("blank_label", ("first", "last"), "first") == "last"

    def loss(scores: Tensor, labels: Tensor, *lengths: Tensor) -> Tensor:
        """`scores` are (time, rows, alphabet), and `labels` are padded at their ends."""
        blank, padding = (scores.shape[2] - 1, -1) if blank_is_last else (0, 0)
        if has_durations:  # the padding after a row's end may be NaN
            times = torch.arange(len(scores), device=scores.device)[:, None]
            scores = scores.masked_fill((times >= lengths[0])[..., None], 0)
        given = (labels == padding).cumsum(1) == 0
        if has_lengths:
            given = torch.arange(labels.shape[1], device=labels.device) < lengths[-1][:, None]
        tokens = torch.where(given, labels.detach().long(), blank).clamp(0, scores.shape[2] - 1)
        # The states are the tokens, with a blank before, between and after them.
        states = torch.stack([torch.full_like(tokens, blank), tokens], 2).flatten(1)
        states = functional.pad(states, (0, 1), value=blank)
        can_skip = states != _shifted(states, 2, blank)
        first, *later = scores.log_softmax(2).gather(2, states.expand(len(scores), -1, -1))
        positions = torch.arange(states.shape[1], device=scores.device)
        paths = torch.where(positions < 2, first, _NEVER)
        for time, emitted in enumerate(later, 1):
            skipping = torch.where(can_skip, _shifted(paths, 2, _NEVER), _NEVER)
            ways = torch.stack([paths, _shifted(paths, 1, _NEVER), skipping])
            longer = emitted + ways.logsumexp(0)
            paths = (
                torch.where(time < lengths[0][:, None], longer, paths) if has_durations else longer
            )
        last = 2 * given.sum(1, keepdim=True)
        total = torch.where((positions == last) | (positions == last - 1), paths, _NEVER).logsumexp(
            1
        )
        return torch.where(total > _NEVER / 2, -total, 0)  # as in MXNet, 0 if a label is too long

    return loss


def _shifted(rows: Tensor, by: int, value: float) -> Tensor:
    return functional.pad(rows, (by, 0), value=value)[:, :-by]


OPERATORS = marked({"CTCLoss": _ctc_loss}, precision="float32")
