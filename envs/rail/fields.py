"""Checks on single values of a decoded file. Each returns the value, or names what is wrong."""

import math
import reprlib
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ..options import InputError
from .limits import MAX_DENOMINATOR
from .records import Record, array
from .scenario import as_fraction
from .track import Cell
from .types import FAR


class _Brief(reprlib.Repr):
    """Takes constant time, however large or tangled the value."""

    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        return "{...}"

    def repr_ndarray(self, x: np.ndarray, level: int) -> str:
        return "an array"

    def repr_instance(self, x: Any, level: int) -> str:
        return "bytes" if isinstance(x, bytes | bytearray) else super().repr_instance(x, level)


_BRIEF = _Brief()
_BRIEF.maxlevel, _BRIEF.maxlist, _BRIEF.maxtuple = 2, 3, 3
_BRIEF.maxstring, _BRIEF.maxother = 120, 40


def brief(value: Any) -> str:
    """The value as short text, for a message."""
    return _BRIEF.repr(value)


def fault(what: str, expected: str, value: Any) -> InputError:
    return InputError(f"{what} must be {expected}, not {brief(value)}")


def plain(value: Any) -> Any:
    """A NumPy number as Python's, the record of an array as that array, and all else unchanged."""
    if isinstance(value, Record) and (built := array(value)) is not None:
        value = built
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        return value.item()
    return value


def is_number(value: Any) -> bool:
    """Whether it is a real number, infinite ones included."""
    value = plain(value)
    return isinstance(value, int | Fraction) or (isinstance(value, float) and not math.isnan(value))


def whole(value: Any, what: str, low: int, high: int) -> int:
    value = plain(value)
    if not is_number(value) or not low <= value <= high or value != int(value):
        raise fault(what, f"a whole number from {low:,} to {high:,}", value)
    return int(value)


def clipped(value: Any, what: str) -> float:
    """Any number, as far as it can matter. Flatland writes the largest 64-bit one for "never"."""
    if not is_number(value):
        raise fault(what, "a number", value)
    value = max(-FAR, min(plain(value), FAR))
    return int(value) if value == int(value) else float(value)


def speed(value: Any, what: str) -> Fraction:
    value = plain(value)
    if not is_number(value) or not 0 <= value <= 1:
        raise fault(what, "a number from 0 to 1", value)
    exact = as_fraction(value) if isinstance(value, float) else Fraction(value)
    if exact.denominator > MAX_DENOMINATOR:
        raise fault(what, f"a fraction with a denominator of at most {MAX_DENOMINATOR:,}", value)
    return exact


def items(value: Any, what: str, low: int, high: int) -> Sequence[Any]:
    value = plain(value)
    if not isinstance(value, list | tuple | np.ndarray):
        raise fault(what, "a list", value)
    if not low <= len(value) <= high:
        expected = low if low == high else f"{low:,} to {high:,}"
        raise InputError(f"{what} must have {expected} items, not {len(value):,}")
    return list(value) if isinstance(value, np.ndarray) else value


def mapping(value: Any, what: str) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise fault(what, "a dictionary", value)
    return value


def record(value: Any, what: str, kind: str) -> Record:
    if not isinstance(value, Record) or value.kind != kind:
        raise fault(what, f"Flatland's {kind}", value)
    return value


def cell(value: Any, what: str) -> Cell:
    row, column = (whole(x, what, -FAR, FAR) for x in items(value, what, 2, 2))
    return row, column
