"""The breakdowns of a decoded file, from its effects generators or its `malfunction` entry."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from ..options import InputError
from . import fields
from .limits import MAX_BREAKDOWN, MAX_NESTING
from .places import Warn
from .records import Record
from .scenario import Breakdowns, Hazard
from .types import ANYWHERE, AT_WAYPOINT, FAR, ON_MAP

_PARAMETERS = ("malfunction_rate", "min_duration", "max_duration")
_CONDITIONAL = (
    *_PARAMETERS,
    *("earliest_malfunction", "max_num_malfunctions"),
    *("condition", "condition_pkg", "condition_cls"),
)


def read_breakdowns(content: dict[Any, Any], warn: Warn) -> tuple[Breakdowns, tuple[Hazard, ...]]:
    """The plain breakdowns, and the hazards that strike before them.

    As in Flatland, the effects generator overrules the `malfunction` entry.
    """
    if content.get("effects_generator") is None:
        return _malfunction_entry(content.get("malfunction"), warn), ()
    found = list(_hazards(content["effects_generator"], warn))
    active = [each for each in found if each.breakdowns.rate]
    if not active:  # Its durations still serve the option malfunction_rate.
        return max((each.breakdowns for each in found), default=Breakdowns()), ()
    *earlier, last = active
    if last == Hazard(last.breakdowns):
        return last.breakdowns, tuple(earlier)
    return Breakdowns(), tuple(active)


def _malfunction_entry(entry: Any, warn: Warn) -> Breakdowns:
    if entry is None:
        return Breakdowns()
    if not isinstance(entry, Record):
        return _parameters(entry)
    values = entry.arguments or _named(fields.mapping(entry.state, "the malfunction entry"))
    rate, shortest, longest = fields.items(values, "the malfunction parameters", 3, 3)
    # Flatland's own test. NumPy's float64 passes it, and its other numbers do not.
    if isinstance(rate, float) and isinstance(shortest, int) and isinstance(longest, int):
        return _parameters(values)
    if not fields.is_number(rate):
        return Breakdowns()
    if fields.plain(rate) <= 0:
        return _parameters(values)
    warn(
        "as in Flatland, it has no breakdowns, since its malfunction entry is not a Python float "
        "and two Python integers. Set malfunction_rate"
    )
    return Breakdowns()


def _named(given: dict[Any, Any]) -> list[Any]:
    return [given.get(name) for name in _PARAMETERS]


def _parameters(values: Any) -> Breakdowns:
    rate, *durations = fields.items(values, "the malfunction parameters", 3, 3)
    rate = fields.plain(rate)
    rate = 0 if isinstance(rate, float) and math.isnan(rate) else rate
    rate = float(fields.clipped(rate, "the malfunction rate"))
    if rate > 0:
        return Breakdowns(rate, *_durations(*durations))
    with contextlib.suppress(InputError):  # Flatland never draws them, so they can be anything.
        return Breakdowns(0.0, *_durations(*durations))
    return Breakdowns()


def _durations(shortest: Any, longest: Any) -> tuple[int, int]:
    def steps(value: Any, what: str, low: int) -> int:
        return fields.whole(int(fields.clipped(value, what)), what, low, MAX_BREAKDOWN)

    shortest = steps(shortest, "the shortest malfunction", -MAX_BREAKDOWN)
    return shortest, steps(longest, "the longest malfunction", shortest)


def _hazards(root: Any, warn: Warn) -> Iterator[Hazard]:
    """The breakdowns of an effects generator, in the order in which they strike."""
    what, pending = "an effects generator", [root]
    for _ in range(MAX_NESTING):
        effect = fields.mapping(pending.pop(), what)
        specs = fields.mapping(effect.get("specs", {}), what)
        arguments = fields.items(specs.get("args", ()), "the effects", 0, MAX_NESTING)
        cls = effect.get("cls")
        match _own_name(cls):
            case "MultiEffectsGeneratorWrapped":
                pending += reversed(arguments)
            case "MalfunctionEffectsGenerator":
                given = {"malfunction_generator": arguments[0]} if arguments else {}
                yield Hazard(_plain(given | fields.mapping(specs.get("kwargs", {}), what), warn))
            case "ConditionalMalfunctionEffectsGenerator":
                given = dict(zip(_CONDITIONAL, arguments, strict=False))
                yield _conditional(given | fields.mapping(specs.get("kwargs", {}), what))
            case "IntermediateStopMalfunctionEffectsGenerator":
                given = dict.fromkeys(_PARAMETERS, 0)
                given |= zip(_CONDITIONAL, arguments, strict=False)
                hazard = _conditional(given | fields.mapping(specs.get("kwargs", {}), what))
                yield hazard._replace(where=AT_WAYPOINT)
            case "EffectsGenerator" | "RecordStepsEffectsGenerator":
                pass
            case _:
                raise fields.fault(what, "one of Flatland's own", cls)
        if not pending:
            return
    raise InputError(f"it has more than {MAX_NESTING} effects generators")


def _own_name(cls: Any) -> str | None:
    """The name of a class of Flatland's without its module, or None for any other."""
    if isinstance(cls, str) and cls.startswith("flatland."):
        return cls.rpartition(".")[2]
    return None


def _plain(given: dict[Any, Any], warn: Warn) -> Breakdowns:
    generator, values = given.get("malfunction_generator"), given.get("param_malfunction_gen")
    match generator:
        case Record("ParamMalfunctionGen" | "NoMalfunctionGen", _, {"MFP": own}):
            values = own
        case _ if generator is not None and values is None:
            raise fields.fault("its malfunction generator", "one of Flatland's own", generator)
    if values is None:
        warn("its malfunction generator was saved without parameters, so it breaks no train")
        return Breakdowns()
    if isinstance(values, Record):
        return _parameters(values.arguments)
    return _parameters(_named(fields.mapping(values, "the malfunction parameters")))


def _conditional(given: dict[Any, Any]) -> Hazard:
    breakdowns = _parameters(_named(given))
    if not breakdowns.rate:
        return Hazard(Breakdowns())
    earliest = _count(given, "earliest_malfunction", 0)
    most = _count(given, "max_num_malfunctions", FAR)
    condition = given.get("condition")
    match given:
        case {"condition_pkg": str(module), "condition_cls": str(name)} if condition is None:
            condition = f"{module}.{name}"
    if condition is not None and _own_name(condition) != "on_map_state_condition":
        raise fields.fault("the condition of its breakdowns", "one of Flatland's own", condition)
    return Hazard(breakdowns, earliest, ANYWHERE if condition is None else ON_MAP, most)


def _count(given: dict[Any, Any], name: str, default: int) -> int:
    value = given.get(name)
    return default if value is None else max(0, int(fields.clipped(value, name)))
