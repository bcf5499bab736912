"""An update as tensors that add up, and the way back from their sum. Secure rounds mask these."""

from dataclasses import dataclass, replace

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import PROTOTYPE_CLASSES, Prompts, Update, tensor_bytes
from fedprompt.formats.tensorfile import Tensors, prefixed, under
from fedprompt.methods import method_of, options_of
from fedprompt.methods.averaging import Contribution
from fedprompt.protocol.secure.fixed_point import Field, Layout

_CHANGE = "change/"  # a prefix: the contribution less that of no tuning, times its weight
_TOTAL = "total/"  # a prefix: what `Method.totalled` gives
_TALLY = "tally"  # rows of two 16-bit digits: 1, the weight, whether there is a loss, the loss
_DIGIT = 2**16
_LOSS_UNIT = 2.0**-16
_LOSS_OFFSET = 2**31  # which makes it positive
_BYTES_ALLOWED = 1.4  # times those of fp32, beyond which symmetric matrices get 16 bits, not 24


@dataclass(frozen=True, kw_only=True)
class Summed:
    """All that a secure round gives the aggregator."""

    averaged: Tensors  # the weighted mean of the contributions
    totals: Tensors
    weight: int
    loss: float | None  # the mean of those that were sent


class Summands:
    """For the round that begins at `start`."""

    def __init__(self, bundle: Bundle, start: Prompts) -> None:
        self._spec = bundle.spec
        self._start = start
        self._method = method_of(bundle)
        self._options = options_of(bundle, start)
        shapes = bundle.spec.update_shapes
        self._averaged_names = sorted(start.tensors.keys() & shapes.keys())
        self._unchanged = self._contribution(start.tensors, samples=1).tensors
        blank = {
            name: np.zeros(shape, np.int32 if name == PROTOTYPE_CLASSES else np.float32)
            for name, shape in shapes.items()
        }
        self.layout = self._layout_of(self.of(Update.create(start, blank, sender="", samples=1)))

    def of(self, update: Update) -> Tensors:
        tensors = update.expanded(self._start).tensors
        weight, contributed = self._contribution(tensors, update.header.samples)
        changes = {}
        for name, tensor in contributed.items():
            change = weight * (tensor.astype(np.float64) - self._unchanged[name])
            is_symmetric = name in self._method.symmetric
            changes[name] = change[np.triu_indices(len(change))] if is_symmetric else change
        return (
            prefixed(_CHANGE, changes)
            | prefixed(_TOTAL, self._method.totalled(self._spec, tensors))
            | {_TALLY: _tally(weight, update.header.loss)}
        )

    def summed(self, sums: Tensors, count: int) -> Summed:
        """From the sum of `count` devices' summands."""
        devices, weight, losses, loss_sum = (int(low + _DIGIT * high) for low, high in sums[_TALLY])
        if devices != count or weight < count or not 0 <= losses <= count:
            raise FedPromptError("The masks did not cancel, so a device sent wrong data.")
        averaged = {}
        for name, change in under(_CHANGE, sums).items():
            unchanged = self._unchanged[name]
            if name in self._method.symmetric:
                change = _mirrored(change, len(unchanged))
            averaged[name] = (unchanged + change / weight).astype(np.float32)
        return Summed(
            averaged=averaged,
            totals=under(_TOTAL, sums),
            weight=weight,
            loss=(loss_sum / losses - _LOSS_OFFSET) * _LOSS_UNIT if losses else None,
        )

    def _contribution(self, tensors: Tensors, samples: int) -> Contribution:
        averaged = {name: tensors[name] for name in self._averaged_names}
        return self._method.contribution(self._options, averaged, samples)

    def _layout_of(self, example: Tensors) -> Layout:
        fields = [
            Field(name=name, shape=tensor.shape, is_whole=tensor.dtype.kind == "i")
            for name, tensor in sorted(example.items())
        ]
        allowed = _BYTES_ALLOWED * tensor_bytes(self._spec.update_shapes)
        if Layout(tuple(fields)).packed_bytes > allowed:
            narrow = {_CHANGE + name for name in self._method.symmetric}
            fields = [replace(own, width=2) if own.name in narrow else own for own in fields]
        return Layout(tuple(fields))


def _tally(weight: int, loss: float | None) -> np.ndarray:
    steps = 0 if loss is None else round(loss / _LOSS_UNIT) + _LOSS_OFFSET
    counts = np.array([1, weight, loss is not None, steps], np.int64).clip(0, _DIGIT**2 - 1)
    return np.stack([counts % _DIGIT, counts // _DIGIT], axis=1)


def _mirrored(upper: np.ndarray, width: int) -> np.ndarray:
    matrix = np.empty((width, width))
    rows, columns = np.triu_indices(width)
    matrix[rows, columns] = upper
    matrix[columns, rows] = upper
    return matrix
