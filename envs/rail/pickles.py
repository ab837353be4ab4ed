"""Interprets a pickle opcode by opcode, building only plain data and `Record`s.

Even a restricted `pickle.Unpickler` would let a few bytes ask for gigabytes of memo, or hash a
tuple that takes years to walk. No class is refused here, since none is looked up or called.
"""

import pickletools
import re
from fractions import Fraction
from typing import Any

from ..options import InputError
from .records import Record, check_count, scalar

_LITERAL = re.compile(
    r"(BIN)?INT[12]?|LONG[14]?|(BIN)?FLOAT|(SHORT_)?(BIN)?(UNICODE|BYTES|STRING)8?|BYTEARRAY8"
)
_LITERALS = {op.name for op in pickletools.opcodes if _LITERAL.fullmatch(op.name)}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
# Their classes go by the last part of their name, since some have moved between modules.
_PACKAGES = {
    *("flatland", "numpy", "fractions", "decimal", "collections", "_codecs"),
    *("builtins", "__builtin__", "copyreg", "copy_reg"),
}
_ENUMS = {
    "Grid4TransitionsEnum": ("NORTH", "EAST", "SOUTH", "WEST"),
    "TrainState": (
        *("WAITING", "READY_TO_DEPART", "MALFUNCTION_OFF_MAP"),
        *("MOVING", "STOPPED", "MALFUNCTION", "DONE"),
    ),
}
_RATIONAL = re.compile(r"-?\d{1,20}([/.]\d{1,20})?")
_LONGEST_NAME = 200
_MOST_BITS = 2048  # Arithmetic on longer numbers takes quadratic time.


def interpret(data: bytes) -> Any:
    """The content of a pickle of any protocol. Sets become lists, so that nothing is hashed."""
    machine = _Machine()
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        check_count(count)
        machine.execute(opcode.name, argument)
    return machine.stack[-1]


def as_key(value: Any) -> Any:
    """The value if it is quick to hash and compare, and else a `Record` that holds it."""
    if isinstance(value, str | bytes) and len(value) <= _LONGEST_NAME:
        return value
    if isinstance(value, int) and abs(value) < 2**63:
        return value
    return Record("key", (value,))


class _Machine:
    """Pickle's stack machine."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.below_marks: list[list[Any]] = []
        self.memo: dict[Any, Any] = {}

    def _since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.below_marks.pop()
        return items

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def execute(self, name: str, argument: Any) -> None:
        if name in _LITERALS:
            too_long = isinstance(argument, int) and argument.bit_length() > _MOST_BITS
            self.stack.append(Record("huge number", ()) if too_long else argument)
            return
        match name:
            case "PROTO":
                if argument > 5:
                    raise InputError(f"it uses pickle protocol {argument}; we read 0 to 5")
            case "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self.memo[as_key(argument)] = self.stack[-1]
            case "MARK":
                self.below_marks.append(self.stack)
                self.stack = []
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self._since_mark()
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._take(1) if name == "APPEND" else self._since_mark()
                if not isinstance(self.stack[-1], Record):
                    self.stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2) if name == "SETITEM" else self._since_mark()
                if not isinstance(self.stack[-1], Record):
                    self.stack[-1].update(_dictionary(items))
            case "BUILD":
                state = self.stack.pop()
                if isinstance(self.stack[-1], Record):
                    self.stack[-1].state = state
            case _:
                value = self._value(name, argument)  # May replace the stack.
                self.stack.append(value)

    def _value(self, name: str, argument: Any) -> Any:
        match name:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self.memo[argument]
            case "DUP":
                return self.stack[-1]
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "LIST":
                return self._since_mark()
            case "EMPTY_DICT":
                return {}
            case "DICT":
                return _dictionary(self._since_mark())
            case "TUPLE" | "FROZENSET":
                return tuple(self._since_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._take(int(name[-1])))
            case "GLOBAL":
                return _class(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return _class(*self._take(2))
            case "REDUCE" | "NEWOBJ":
                return _instance(*self._take(2))
            case "NEWOBJ_EX":
                cls, arguments, _ = self._take(3)
                return _instance(cls, arguments)
            case "INST":
                return _instance(_class(*argument.split(" ", 1)), tuple(self._since_mark()))
            case "OBJ":
                cls, *arguments = self._since_mark()
                return _instance(cls, tuple(arguments))
            case _ if name in _CONSTANTS:
                return _CONSTANTS[name]
        raise InputError(f"it uses the pickle instruction {name}, which needs data from elsewhere")


def _dictionary(items: list[Any]) -> dict[Any, Any]:
    return dict(zip(map(as_key, items[::2]), items[1::2], strict=True))


def _class(module: Any, name: Any) -> Record:
    if not isinstance(module, str) or not isinstance(name, str):
        raise TypeError
    module, name = module[:_LONGEST_NAME], name[:_LONGEST_NAME]
    known = module.partition(".")[0] in _PACKAGES
    return Record(name if known else f"{module}.{name}"[:_LONGEST_NAME])


def _instance(cls: Record, arguments: Any) -> Any:
    if not isinstance(arguments, tuple):
        raise TypeError
    match cls.kind, arguments:
        case "scalar", (dtype, data):
            return scalar(dtype, data)
        case "Fraction", (int(numerator), int(denominator)):
            return Fraction(numerator, denominator)
        case "Fraction" | "Decimal", (str(text),) if _RATIONAL.fullmatch(text):
            return Fraction(text)
        case "Grid4TransitionsEnum" | "TrainState" | "set" | "frozenset", (value,):
            return value
        # Some releases of Python pickle the members of an enumeration by name.
        case "getattr", (Record(kind), str(member)) if member in _ENUMS.get(kind, ()):
            return _ENUMS[kind].index(member)
        case "OrderedDict" | "OrderedSet" | "defaultdict", _:
            return {}
        case "deque", _:
            return []
        # Protocols 0 and 1 build every object this way.
        case "_reconstructor", (Record(kind), _, content):
            return Record(kind, content if isinstance(content, tuple) else ())
    return Record(cls.kind, arguments)
