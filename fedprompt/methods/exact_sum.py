"""A weighted sum whose bytes do not depend on the order of its terms.

Floating-point addition rounds, so its result does. Here each term is cut to fixed point, with a
unit that only its own size decides, and the terms of one unit are added as integers. A term
keeps at least 48 bits below its largest value, which is about what a float64 sum keeps.
"""

import math

import numpy as np

_TERM_BITS = 56
_UNIT_STEP_BITS = 8  # so that terms of similar size share a unit
_SMALLEST_UNIT_BITS = -64  # which bounds the number of units, and so the memory
_TERMS_PER_CARRY = 2 ** (63 - _TERM_BITS) - 1
_LOW_BITS = 32
_BLOCK = 2**16  # values, few enough to stay in the processor's cache


class _FixedPointSum:
    """Multiples of 2**`unit_bits`, each held in two int64 words."""

    def __init__(self, size: int, unit_bits: int) -> None:
        self._unit_bits = unit_bits
        self._low = np.zeros(size, np.int64)
        self._high = np.zeros(size, np.int64)
        self._terms = 0

    def add(self, values: np.ndarray, weight: int) -> None:
        scale = math.ldexp(weight, -self._unit_bits)
        scratch = np.empty(min(_BLOCK, values.size), np.int64)
        for first in range(0, values.size, _BLOCK):
            block = values[first : first + _BLOCK]
            term = scratch[: block.size]
            np.multiply(block, scale, out=term, dtype=np.float64, casting="unsafe")
            self._low[first : first + _BLOCK] += term
        self._terms += 1
        if self._terms % _TERMS_PER_CARRY == 0:
            self._carry()

    def total(self) -> np.ndarray:
        self._carry()  # after which equal sums have equal words
        return (self._high * 2.0**_LOW_BITS + self._low) * 2.0**self._unit_bits

    def _carry(self) -> None:
        self._high += self._low >> _LOW_BITS
        self._low &= 2**_LOW_BITS - 1


class ExactSum:
    """The weighted sum of tensors of one shape, added in any order."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._by_unit: dict[int, _FixedPointSum] = {}
        self._not_finite: np.ndarray | float = 0.0  # of a diverged run, whose result must show it

    def add(self, tensor: np.ndarray, weight: int) -> None:
        values = tensor.ravel()
        largest = float(max(values.max(initial=0), -values.min(initial=0)))
        if not math.isfinite(largest):
            is_finite = np.isfinite(values)
            with np.errstate(invalid="ignore"):
                self._not_finite = self._not_finite + np.where(is_finite, 0, values)
            self.add(np.where(is_finite, values, 0), weight)
        elif largest:
            unit_bits = _unit_bits(largest * weight)
            if unit_bits not in self._by_unit:
                self._by_unit[unit_bits] = _FixedPointSum(values.size, unit_bits)
            self._by_unit[unit_bits].add(values, weight)

    def total(self) -> np.ndarray:
        """In float64."""
        total = np.zeros(math.prod(self._shape)) + self._not_finite
        for unit_bits in sorted(self._by_unit):
            total += self._by_unit[unit_bits].total()
        return total.reshape(self._shape)


def _unit_bits(largest: float) -> int:
    """Of the finest unit in which `largest` has no more than `_TERM_BITS` bits."""
    _, bits = math.frexp(largest)
    steps = math.ceil((bits - _TERM_BITS) / _UNIT_STEP_BITS)
    return max(steps * _UNIT_STEP_BITS, _SMALLEST_UNIT_BITS)
