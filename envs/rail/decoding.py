"""A scenario file's bytes as inert data: numbers, text, sequences, dicts and `Record`s."""

import re
from typing import Any

import msgpack.fallback

from ..options import InputError
from .pickles import as_key, interpret
from .records import Record, check_count, scalar

# A protocol number, or how the two protocols without one open a dictionary or name its class.
_PICKLE = re.compile(rb"\x80|\(d|\}[q(X]|ccol")
# A map whose first key is text or bytes.
_MSGPACK = re.compile(rb"([\x81-\x8f]|\xde..|\xdf....)[\xa0-\xbf\xc4-\xc6\xd9-\xdb]", re.DOTALL)
_MSGPACK_ARRAYS = {*range(0x90, 0xA0), 0xDC, 0xDD}
_MSGPACK_MAPS = {*range(0x80, 0x90), 0xDE, 0xDF}
OPENING_BYTES = 6


def looks_like_scenario(first_bytes: bytes) -> bool:
    return bool(_PICKLE.match(first_bytes) or _MSGPACK.match(first_bytes))


def decode(data: bytes) -> Any:
    """The content of a pickle or of msgpack data, whatever the file was called."""
    is_pickle = _PICKLE.match(data)
    try:
        return interpret(data) if is_pickle else _unpack(data)
    except InputError:
        raise
    except (
        *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
        *(RecursionError, msgpack.UnpackException),
    ) as error:
        detail = f" ({str(error)[:100]})" if isinstance(error, ValueError) and str(error) else ""
        kind = "pickle" if is_pickle else "msgpack data"
        raise InputError(f"the {kind} is truncated or damaged{detail}") from None


def _unpack(data: bytes) -> Any:
    """Reads msgpack data, and counts the items of each container before it reads them."""
    # Importing Flatland replaces `msgpack.Unpacker` with one that unpickles object arrays.
    unpacker = msgpack.fallback.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    values = 0

    def counted(length: int) -> range:
        nonlocal values
        values += 1 + length
        check_count(values)
        return range(length)

    def read() -> Any:
        tag = data[unpacker.tell()]
        if tag in _MSGPACK_ARRAYS:
            return tuple([read() for _ in counted(unpacker.read_array_header())])
        if tag in _MSGPACK_MAPS:
            return _numpy({as_key(read()): read() for _ in counted(unpacker.read_map_header())})
        return unpacker.unpack()

    content = read()
    if unpacker.tell() != len(data):
        raise ValueError("there is more data after its end")
    return content


def _numpy(entries: dict[Any, Any]) -> Any:
    """The array or number that msgpack-numpy wrote as these entries, or else the entries."""
    match entries:
        case {b"nd": True, b"type": dtype, b"shape": shape, b"data": bytes(data)}:
            return Record("_frombuffer", (data, dtype, shape, "C"))
        case {b"nd": False, b"type": dtype, b"data": data}:
            return scalar(dtype, data)
    return entries
