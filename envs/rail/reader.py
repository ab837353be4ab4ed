"""Reads Flatland's scenario files, without Flatland and without running anything in them."""

import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..options import InputError
from . import fields
from .agents import MID_EPISODE, read_agent, read_static_agent
from .decoding import Record, decode, looks_like_scenario
from .limits import (
    MAX_BREAKDOWN,
    MAX_FILE_BYTES,
    MAX_MAPS,
    MAX_NESTING,
    MAX_RAIL_CELLS,
    MAX_SIDE,
    MAX_STEPS,
    MAX_TRAINS,
)
from .scenario import Breakdowns, Scenario, Train
from .track import LEGAL_CODES

_SUFFIXES = (".pkl", ".mpk")
_OLD_STEP_LIMIT = 100  # what Flatland gives a file that has none
_READ = {
    *("grid", "agents", "agents_static", "max_episode_steps", "level_free_positions"),
    *("malfunction", "effects_generator", "elapsed_steps"),
}
# Random generators' states, what Flatland recomputes on loading, and notes for its viewer.
_NO_BEARING = {
    *("random_seed", "seed_history", "np_random_state", "malfunction_rand_idx"),
    *("malfunction_cached_rand", "malfunction_cached_random_state", "distance_map", "dones"),
    *("dev_obs_dict", "dev_pred_dict", "stations_links", "episode", "actions", "shape"),
}
_MALFUNCTION_KEYS = ("malfunction_rate", "min_duration", "max_duration")


class ScenarioWarning(UserWarning):
    """A file plays as it does in Flatland, but hardly as its author meant."""


def find_files(paths: Iterable[str]) -> list[Path]:
    """Files as given, and for a folder each .pkl and .mpk below it, Level_2 before Level_10."""
    files: list[Path] = []
    for path in map(Path, paths):
        if os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long.)
            found = list(itertools.islice(_walk(path), MAX_MAPS + 1))
            if not found:
                raise InputError(f"{path}: the folder holds no .pkl or .mpk file")
            files += sorted(found, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), str(f)))
        else:
            files.append(path)
        if len(files) > MAX_MAPS:
            raise InputError(f"{path}: this makes more than {MAX_MAPS:,} scenario files")
    return files


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    for parent, _, names in os.walk(folder, onerror=refuse):
        yield from (Path(parent, name) for name in names if name.lower().endswith(_SUFFIXES))


def read_scenario(path: Path) -> Scenario:
    """Any fault raises an `InputError` that names the file."""
    try:
        return _scenario(str(path), decode(_read_bytes(path)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _read_bytes(path: Path) -> bytes:
    size = path.stat().st_size
    if not path.is_file():
        raise InputError("it is not a regular file")
    if size > MAX_FILE_BYTES:
        raise InputError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    with path.open("rb") as file:
        first = file.read(4)
        if not first:
            raise InputError("the file is empty")
        if not looks_like_scenario(first):
            raise InputError("it is not a Flatland scenario: neither a pickle nor msgpack data")
        file.seek(0)
        return file.read(size)


def _scenario(name: str, content: Any) -> Scenario:
    if not isinstance(content, dict) or "grid" not in content:
        raise InputError("it is not a Flatland scenario: it has no grid")
    fields.mapping(content, "it", _READ | _NO_BEARING)
    if content.get("elapsed_steps"):
        raise InputError(MID_EPISODE)
    grid = _grid(content["grid"])
    crossings = content.get("level_free_positions")
    crossings = [] if crossings is None else crossings
    limit = content.get("max_episode_steps")
    limit = _OLD_STEP_LIMIT if limit is None or limit == 0 else limit
    return Scenario(
        name=name,
        grid=grid,
        trains=_trains(name, content, grid),
        step_limit=fields.whole(limit, "max_episode_steps", 1, MAX_STEPS),
        breakdowns=_breakdowns(content),
        level_free=frozenset(
            fields.rail_cell(cell, "a level-free crossing", grid)
            for cell in fields.items(crossings, "level_free_positions", 0, MAX_RAIL_CELLS)
        ),
    )


def _grid(value: Any) -> np.ndarray:
    rows = fields.items(value, "the grid", 1, MAX_SIDE)
    width = len(fields.items(rows[0], "row 0 of the grid", 1, MAX_SIDE))
    for row, codes in enumerate(rows):
        for column, code in enumerate(fields.items(codes, f"row {row} of the grid", width, width)):
            if not isinstance(code, int) or code not in LEGAL_CODES:
                where = f"row {row}, column {column}"
                code = fields.whole(code, f"the track at {where}", 0, 0xFFFF)
                if code not in LEGAL_CODES:
                    raise InputError(f"illegal track at {where}: {code:#06x} is no type of cell")
    grid = np.array(rows, np.uint16)
    if np.count_nonzero(grid) > MAX_RAIL_CELLS:
        raise InputError(f"it has more than {MAX_RAIL_CELLS:,} rail cells")
    return grid


def _trains(name: str, content: dict[str, Any], grid: np.ndarray) -> tuple[Train, ...]:
    old = "agents_static" in content  # Then `agents` only repeats it.
    agents = content.get("agents_static" if old else "agents", [])
    read = read_static_agent if old else read_agent
    trains = []
    for index, agent in enumerate(fields.items(agents, "the list of trains", 1, MAX_TRAINS)):
        notes: list[str] = []
        try:
            trains.append(read(agent, index, grid, notes.append))
        except InputError as error:
            raise InputError(f"train {index}: {error}") from None
        for note in notes:
            warnings.warn(f"{name}: train {index}: {note}", ScenarioWarning, stacklevel=1)
    return tuple(trains)


def _breakdowns(content: dict[str, Any]) -> Breakdowns:
    """As in Flatland, the effects generator overrules the `malfunction` entry."""
    if content.get("effects_generator") is not None:
        found = [each for each in _effects(content["effects_generator"]) if each != Breakdowns()]
        if sum(each.rate > 0 for each in found) > 1:
            raise InputError("it has several malfunction generators, and we play only one")
        return max(found, default=Breakdowns())
    values = content.get("malfunction")
    if values is None:
        return Breakdowns()
    return _parameters(values.arguments if isinstance(values, Record) else values)


def _parameters(values: Any) -> Breakdowns:
    rate, shortest, longest = fields.items(values, "the malfunction parameters", 3, 3)
    shortest = fields.whole(shortest, "the shortest malfunction", 0, MAX_BREAKDOWN)
    longest = fields.whole(longest, "the longest malfunction", shortest, MAX_BREAKDOWN)
    return Breakdowns(float(fields.number(rate, "the malfunction rate", 10**9)), shortest, longest)


def _effects(root: Any) -> Iterator[Breakdowns]:
    """The breakdowns of an effects generator. Any other effect would change the rules."""
    pending = [root]
    for _ in range(MAX_NESTING):
        effect = fields.mapping(pending.pop(), "an effects generator", {"cls", "specs"})
        specs = fields.mapping(effect.get("specs", {}), "an effects generator", {"args", "kwargs"})
        match effect.get("cls"):
            case "flatland.core.effects_generator.MultiEffectsGeneratorWrapped":
                pending += fields.items(specs.get("args", []), "the effects", 0, MAX_NESTING)
            case "flatland.envs.malfunction_effects_generators.MalfunctionEffectsGenerator":
                what, key = "the malfunction generator", "param_malfunction_gen"
                given = fields.mapping(specs.get("kwargs", {}), what, {key, *_NO_BEARING}).get(key)
                if given is None:
                    raise InputError("its malfunction generator was saved without its parameters")
                given = fields.mapping(given, what, set(_MALFUNCTION_KEYS))
                yield _parameters([given.get(name) for name in _MALFUNCTION_KEYS])
            case (
                "flatland.core.effects_generator.EffectsGenerator"
                | "flatland.envs.record_steps_effects_generator.RecordStepsEffectsGenerator"
            ):
                pass
            case other:
                raise fields.fault("an effects generator", "Flatland's plain malfunctions", other)
        if not pending:
            return
    raise InputError(f"it has more than {MAX_NESTING} effects generators")
