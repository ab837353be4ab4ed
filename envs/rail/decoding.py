"""A scenario file's bytes as inert data: numbers, text, sequences, dicts and `Record`s.

Pickles are interpreted here, opcode by opcode. Even a restricted `pickle.Unpickler` would let a
few bytes ask for gigabytes of memo, or hash a tuple that takes years to walk.
"""

import dataclasses
import pickletools
import re
import reprlib
from fractions import Fraction
from typing import Any

import msgpack.fallback
import numpy as np

from ..options import InputError
from .limits import MAX_FILE_VALUES

_FLATLAND = {
    "core.grid.grid4": "Grid4TransitionsEnum",
    "envs.agent_utils": "Agent",
    "envs.malfunction_generators": "MalfunctionProcessData MalfunctionParameters",
    "envs.rail_env": "RailEnvActions",
    "envs.rail_env_action": "RailEnvActions",
    "envs.rail_trainrun_data_structures": "Waypoint",
    "envs.stations_links": "StationsLinks Station Gate Pin StoppingPoint Link Fibre",
    "envs.step_utils.action_saver": "ActionSaver",
    "envs.step_utils.malfunction_handler": "MalfunctionHandler",
    "envs.step_utils.speed_counter": "SpeedCounter",
    "envs.step_utils.state_machine": "TrainStateMachine",
    "envs.step_utils.states": "TrainState StateTransitionSignals",
    "utils.ordered_set": "OrderedSet",
}
_KNOWN = {
    *(f"flatland.{path}.{name}" for path, names in _FLATLAND.items() for name in names.split()),
    *(
        f"numpy.{core}.{name}"
        for core in ("core", "_core")
        for name in ("multiarray.scalar", "multiarray._reconstruct", "numeric._frombuffer")
    ),
    *("numpy.dtype", "numpy.ndarray", "fractions.Fraction", "builtins.set", "builtins.frozenset"),
}
_LITERAL = re.compile(r"BININT[12]?|LONG1|BINFLOAT|(SHORT_)?BIN(UNICODE|BYTES)8?|BYTEARRAY8")
_LITERALS = {op.name for op in pickletools.opcodes if _LITERAL.fullmatch(op.name)}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
# A pickle's protocol number, or a msgpack map whose first key is text.
_OPENING = re.compile(rb"\x80[\x02-\x05]|([\x81-\x8f]|\xde..)[\xa1-\xbf]", re.DOTALL)
_TOO_MANY = f"it holds more than {MAX_FILE_VALUES:,} values"


@dataclasses.dataclass(eq=False, repr=False)
class Record:
    """Stands in for a class, or for an instance with what it would have been built from."""

    kind: str
    arguments: tuple[Any, ...] | None = None  # None for the class itself
    state: Any = None

    def __repr__(self) -> str:
        return f"<{self.kind}>"


def looks_like_scenario(first_bytes: bytes) -> bool:
    return _OPENING.match(first_bytes) is not None


def decode(data: bytes) -> Any:
    """The content of a pickle or of msgpack data, whatever the file was called."""
    is_pickle = data[0] == 0x80
    try:
        return _Interpreter().run(data) if is_pickle else _unpack(data)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        detail = f" ({str(error)[:100]})" if isinstance(error, ValueError) and str(error) else ""
        kind = "pickle" if is_pickle else "msgpack data"
        raise InputError(f"the {kind} is truncated or damaged{detail}") from None


def _unpack(data: bytes) -> Any:
    values = 0

    def count(container: Any) -> Any:
        nonlocal values
        values += 1 + len(container)
        if values > MAX_FILE_VALUES:
            raise InputError(_TOO_MANY)
        if isinstance(container, dict) and container.get(b"nd") is False:  # msgpack-numpy's scalar
            return _scalar(container[b"type"], container[b"data"])
        return container

    longest = 4096  # Room for a list is taken before its items are read.
    # Importing Flatland replaces `msgpack.unpackb` with one that unpickles object arrays.
    return msgpack.fallback.unpackb(
        data, list_hook=count, object_hook=count, max_array_len=longest, max_map_len=longest
    )


def _scalar(dtype: str | bytes, data: bytes) -> Any:
    dtype = dtype.decode() if isinstance(dtype, bytes) else dtype
    if not re.fullmatch(r"[<>|=]([iu][1248]|f[248]|b1)", dtype):
        raise InputError(f"it holds a NumPy value of type {reprlib.repr(dtype)}, not a number")
    return np.frombuffer(data, dtype).item()


class _Interpreter:
    """Pickle's stack machine, for protocols 3 to 5. Sets become lists, so nothing is hashed."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.below_marks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def run(self, data: bytes) -> Any:
        for count, (opcode, argument, position) in enumerate(pickletools.genops(data)):
            if count > MAX_FILE_VALUES:
                raise InputError(_TOO_MANY)
            if opcode.name in _LITERALS:
                self.stack.append(argument)
            elif opcode.name == "STOP":
                if position != len(data) - 1:
                    raise InputError("there is more data after the end of the pickle")
            else:
                self._execute(opcode.name, argument)
        (content,) = self.stack
        return content

    def _since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.below_marks.pop()
        return items

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _execute(self, name: str, argument: Any) -> None:
        match name:
            case "PROTO":
                if not 3 <= argument <= 5:
                    raise InputError(f"it uses pickle protocol {argument}; Flatland writes 3 to 5")
            case "FRAME":
                pass
            case "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            case "BINPUT" | "LONG_BINPUT":
                self.memo[argument] = self.stack[-1]
            case "MARK":
                self.below_marks.append(self.stack)
                self.stack = []
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._take(1) if name == "APPEND" else self._since_mark()
                self.stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2) if name == "SETITEM" else self._since_mark()
                _set_items(self.stack[-1], items)
            case "BUILD":
                state = self.stack.pop()
                self.stack[-1].state = state
            case _:
                value = self._value(name, argument)  # May replace the stack.
                self.stack.append(value)

    def _value(self, name: str, argument: Any) -> Any:
        match name:
            case "BINGET" | "LONG_BINGET":
                return self.memo[argument]
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "TUPLE" | "FROZENSET":
                return tuple(self._since_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._take(int(name[-1])))
            case "GLOBAL":
                return _known_class(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                return _known_class(".".join(part[:200] for part in self._take(2)))
            case "REDUCE" | "NEWOBJ":
                return _instance(*self._take(2))
            case _ if name in _CONSTANTS:
                return _CONSTANTS[name]
        raise InputError(f"it uses the pickle instruction {name}, which no scenario needs")


def _known_class(name: str) -> Record:
    if name not in _KNOWN:
        raise InputError(f"it names {name[:200]!r}, which is no part of a Flatland 3 or 4 scenario")
    return Record(name.rpartition(".")[2])


def _set_items(target: Any, items: list[Any]) -> None:
    if isinstance(target, Record) and target.kind == "OrderedSet":
        return  # Cells that an observation looked at, kept by Flatland for drawing.
    if not isinstance(target, dict):
        raise TypeError
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not (isinstance(key, str) or (isinstance(key, int) and abs(key) < 2**63)):
            raise InputError("it has a dictionary whose keys are neither text nor whole numbers")
        target[key] = value


def _instance(cls: Record, arguments: tuple[Any, ...]) -> Any:
    if cls.arguments is not None or not isinstance(arguments, tuple):
        raise TypeError
    match cls.kind, arguments:
        case "scalar", (Record(kind="dtype", arguments=(str(code), _, _)) as dtype, bytes(data)):
            return _scalar(dtype.state[1][:1] + code[:8], data)
        case "Fraction", (int(numerator), int(denominator)):
            return Fraction(numerator, denominator)
        case "Fraction", (str(text),) if re.fullmatch(r"-?\d{1,20}(/\d{1,20})?", text):
            return Fraction(text)
        case "Grid4TransitionsEnum" | "TrainState" | "set" | "frozenset", (value,):
            return value
    return Record(cls.kind, arguments)
