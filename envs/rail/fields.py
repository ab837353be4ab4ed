"""Checks on single values of a decoded file. Each returns the value, or names what is wrong."""

import reprlib
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ..options import InputError
from .decoding import Record
from .limits import MAX_DENOMINATOR
from .scenario import as_fraction
from .track import Cell
from .types import FAR


class _Brief(reprlib.Repr):
    """Takes constant time, however large or tangled the value."""

    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        return "{...}"

    def repr_instance(self, x: Any, level: int) -> str:
        return "bytes" if isinstance(x, bytes | bytearray) else super().repr_instance(x, level)


_BRIEF = _Brief()
_BRIEF.maxlevel, _BRIEF.maxlist, _BRIEF.maxtuple, _BRIEF.maxstring = 2, 3, 3, 120


def fault(what: str, expected: str, value: Any) -> InputError:
    return InputError(f"{what} must be {expected}, not {_BRIEF.repr(value)}")


def whole(value: Any, what: str, low: int, high: int) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int) or not low <= value <= high:
        raise fault(what, f"a whole number from {low:,} to {high:,}", value)
    return int(value)


def number(value: Any, what: str, high: float) -> float | Fraction:
    if not isinstance(value, int | float | Fraction) or not 0 <= value <= high:
        raise fault(what, f"a number from 0 to {high:,}", value)
    return value


def time(value: Any, what: str) -> int:
    """Flatland writes the largest 64-bit number for "never"."""
    return min(whole(value, what, 0, 2**63), FAR)


def speed(value: Any, what: str) -> Fraction:
    value = number(value, what, 1)
    exact = as_fraction(value) if isinstance(value, float) else Fraction(value)
    if exact.denominator > MAX_DENOMINATOR:
        raise fault(what, f"a fraction with a denominator of at most {MAX_DENOMINATOR:,}", value)
    return exact


def items(value: Any, what: str, low: int, high: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise fault(what, "a list", value)
    if not low <= len(value) <= high:
        expected = low if low == high else f"{low:,} to {high:,}"
        raise InputError(f"{what} must have {expected} items, not {len(value):,}")
    return value


def mapping(value: Any, what: str, known: set[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise fault(what, "a dictionary", value)
    for key in value:
        if key not in known:
            raise InputError(f"{what} has an entry that we do not know: {_BRIEF.repr(key)}")
    return value


def record(value: Any, what: str, kind: str) -> Record:
    if not isinstance(value, Record) or value.kind != kind:
        raise fault(what, f"Flatland's {kind}", value)
    return value


def rail_cell(value: Any, what: str, grid: np.ndarray) -> Cell:
    row, column = (whole(x, what, -FAR, FAR) for x in items(value, what, 2, 2))
    if not (0 <= row < grid.shape[0] and 0 <= column < grid.shape[1] and grid[row, column]):
        raise InputError(f"{what}, row {row} and column {column}, is off the rails")
    return row, column
