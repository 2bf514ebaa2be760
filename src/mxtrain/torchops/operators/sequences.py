"""The fused RNN, and operators on variable-length sequences."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import rnn

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Builder, Kernel, Operator, as_stored

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}
# MXNet's flat weight array is in a different order from cuDNN's, so each call must copy it.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


def _rnn(a: Attributes) -> Kernel:
    a.must_be_off("lstm_state_clip_nan")
    kind, size, depth = a.choice("mode", _GATES), a.integer("state_size"), a.integer("num_layers")
    ways, projected = 1 + a.flag("bidirectional"), a.integer("projection_size")
    gives_states, has_lengths = a.flag("state_outputs"), a.flag("use_sequence_length")
    dropout, gates, width = a.number("p") * a.training, size * _GATES[kind], projected or size

    def layer_weights(flat: Tensor, inputs: int) -> list[Tensor]:
        """Split MXNet's flat array: every layer's matrices, then every layer's two biases."""
        shapes = []
        for index in range(depth * ways):
            shapes += [(gates, inputs if index < ways else width * ways), (gates, width)]
            shapes += [(projected, size)] if projected else []
        parts = flat.split(
            [rows * columns for rows, columns in shapes] + [gates] * 2 * depth * ways
        )
        matrices = iter([part.view(shape) for part, shape in zip(parts, shapes, strict=False)])
        biases, weights = iter(parts[len(shapes) :]), []
        for _ in range(depth * ways):
            weights += [next(matrices), next(matrices), next(biases), next(biases)]
            weights += [next(matrices)] if projected else []
        return weights

    def run(x: Tensor, flat: Tensor, *rest: Tensor) -> Any:
        given = rest[: 1 + (kind == "lstm")]
        states = [state.expand(-1, x.shape[1], -1).contiguous() for state in given]
        # cuDNN saves what a backward pass needs only in training mode.
        trains = a.training or any(each.requires_grad for each in (x, flat, *states))
        options = layer_weights(flat, x.shape[2]), True, depth, dropout, trains, ways == 2
        cell = getattr(torch, kind)
        if not has_lengths:
            y, *states = cell(x, states if kind == "lstm" else states[0], *options, False)
            return (y, *states) if gives_states else y
        packed = rnn.pack_padded_sequence(x, rest[-1].long().cpu(), enforce_sorted=False)
        states = [state[:, packed.sorted_indices] for state in states]
        y, *states = cell(*packed[:2], states if kind == "lstm" else states[0], *options)
        y, _ = rnn.pad_packed_sequence(rnn.PackedSequence(y, *packed[1:]), total_length=len(x))
        return (y, *[state[:, packed.unsorted_indices] for state in states]) if gives_states else y

    return Kernel(run, precision="float32", random=dropout > 0, capturable=False)


def _steps_and_lengths(x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Step indices and lengths, shaped to broadcast over the time-major `x`."""
    ones = (1,) * (x.ndim - 2)
    steps = torch.arange(len(x), device=x.device)
    return steps.reshape(-1, 1, *ones), lengths.detach().long().reshape(1, -1, *ones)


def _mask(a: Attributes) -> Operator:
    a.ignore("use_sequence_length")  # implied by the number of inputs
    axis, value = a.integer("axis"), a.number("value")

    def mask(x: Tensor, lengths: Tensor | None = None) -> Tensor:
        if lengths is None:
            return x
        padding = torch.ge(*_steps_and_lengths(x.transpose(0, axis), lengths)).transpose(0, axis)
        return x.masked_fill(padding, as_stored(value, x.dtype))

    return mask


def _last(a: Attributes) -> Operator:
    a.ignore("use_sequence_length")
    axis = a.integer("axis")

    def last(x: Tensor, lengths: Tensor | None = None) -> Tensor:
        x = x.transpose(0, axis)
        if lengths is None:
            return x[-1]
        ends = (_steps_and_lengths(x, lengths)[1] - 1).clamp(0, len(x) - 1)
        return x.gather(0, ends.expand(1, *x.shape[1:]))[0]

    return last


def _reverse(a: Attributes) -> Operator:
    a.ignore("use_sequence_length")
    a.choice("axis", ("0",), "0")

    def reverse(x: Tensor, lengths: Tensor | None = None) -> Tensor:
        if lengths is None:
            return x.flip(0)
        steps, ends = _steps_and_lengths(x, lengths.clamp_max(len(x)))
        return x.gather(0, torch.where(steps < ends, ends - 1 - steps, steps).expand(x.shape))

    return reverse


OPERATORS: dict[str, Builder] = {
    "RNN": _rnn,
    "SequenceMask": _mask,
    "SequenceLast": _last,
    "SequenceReverse": _reverse,
}
