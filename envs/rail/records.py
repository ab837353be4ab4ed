"""Inert stand-ins for the objects in a scenario file, and the NumPy values among them."""

import dataclasses
import math
import re
from typing import Any

import numpy as np

from ..options import InputError
from .limits import MAX_FILE_VALUES, MAX_SIDE

_NUMERIC = re.compile(r"[<>|=]([iu][1248]|f[248]|b1)")


@dataclasses.dataclass(eq=False, repr=False)
class Record:
    """Stands in for a class, or for an instance with what it would have been built from."""

    kind: str
    arguments: tuple[Any, ...] | None = None  # None for the class itself
    state: Any = None

    def __repr__(self) -> str:
        return f"<{self.kind}>"


def check_count(values: int) -> None:
    """Refuses a file once this many values of it are too many."""
    if values > MAX_FILE_VALUES:
        raise InputError(f"it holds more than {MAX_FILE_VALUES:,} values")


def scalar(dtype: Any, data: Any) -> Any:
    """A NumPy number with its type, on which Flatland's reading can depend. Else a `Record`."""
    numbers = _numbers(dtype, data, 1)
    return Record("NumPy value", ()) if numbers is None else numbers[0]


def array(record: Record) -> np.ndarray | None:
    """The array that a record stands for, or None if it is no array of a map's size.

    Arrays are built only when they are read, since a saved distance map can take 340 MB.
    """
    match record:
        case Record("_reconstruct", _, (_, shape, dtype, fortran, data)):
            pass
        case Record("_frombuffer", (data, dtype, shape, order)):
            fortran = order == "F"
        case _:
            return None
    if not isinstance(shape, tuple) or len(shape) > 2:
        return None
    if not all(type(side) is int and 0 <= side <= MAX_SIDE**2 for side in shape):
        return None
    count = math.prod(shape)
    if count > MAX_SIDE**2:
        return None
    if isinstance(data, list) and len(data) == count:  # An array of objects, listed row by row.
        return np.fromiter(data, object, count).reshape(shape)
    numbers = _numbers(dtype, data, count)
    if numbers is None:
        return None
    return numbers.reshape(shape, order="F" if fortran else "C")


def _numbers(dtype: Any, data: Any, count: int) -> np.ndarray | None:
    match dtype:
        case Record("dtype", (str(code), *_), (_, str(byte_order), *_)):
            dtype = byte_order[:1] + code[:8]
        case bytes():
            dtype = dtype[:8].decode("latin-1")
    if not isinstance(dtype, str) or not _NUMERIC.fullmatch(dtype):
        return None
    size = count * np.dtype(dtype).itemsize
    match data:
        case Record("encode", (str(text), _)) if len(text) == size:  # bytes, before protocol 3
            data = text.encode("latin-1", "replace")
    if not isinstance(data, bytes | bytearray) or len(data) != size:
        return None
    return np.frombuffer(data, dtype)
