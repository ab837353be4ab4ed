"""Reads Flatland's scenario files, without Flatland and without running anything in them."""

import itertools
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..options import InputError
from . import fields
from .agents import MID_EPISODE, read_agent, read_static_agent, read_waypoints
from .decoding import OPENING_BYTES, decode, looks_like_scenario
from .effects import read_breakdowns
from .limits import MAX_FILE_BYTES, MAX_MAPS, MAX_RAIL_CELLS, MAX_SIDE, MAX_STEPS, MAX_TRAINS
from .places import Warn
from .records import Record
from .scenario import Scenario, Train
from .track import Cell, can_turn_back_at_switch, code_at
from .types import AT_WAYPOINT

_SUFFIXES = (".pkl", ".mpk")
_INDICES = frozenset(range(MAX_SIDE))  # of rows and columns; 2.0 is among them, as in Flatland
_OLD_STEP_LIMIT = 100  # what Flatland's reset() gives a file that has none


class ScenarioWarning(UserWarning):
    """A file plays as it does in Flatland, but hardly as its author meant."""


def find_files(paths: Iterable[str]) -> list[Path]:
    """Files as given, and each visible .pkl and .mpk below a folder, Level_2 before Level_10."""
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

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = itertools.filterfalse(_is_litter, folders)
        for name in itertools.filterfalse(_is_litter, names):
            if name.lower().endswith(_SUFFIXES):
                yield Path(parent, name)


def _is_litter(name: str) -> bool:
    """Whether it is what systems and editors leave beside files: metadata, backups and locks."""
    return name.startswith(".") or name == "__MACOSX"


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
        first = file.read(OPENING_BYTES)
        if not first:
            raise InputError("the file is empty")
        if not looks_like_scenario(first):
            raise InputError("it is not a Flatland scenario: neither a pickle nor msgpack data")
        file.seek(0)
        return file.read(size)


def _scenario(name: str, content: Any) -> Scenario:
    """Reads the entries that bear on Flatland's play, and like Flatland looks at no other."""

    def warn(note: str) -> None:
        warnings.warn(f"{name}: {note}", ScenarioWarning, stacklevel=1)

    if not isinstance(content, dict) or "grid" not in content:
        raise InputError("it is not a Flatland scenario: it has no grid")
    if content.get("elapsed_steps"):
        raise InputError(MID_EPISODE)
    grid = _grid(content["grid"])
    old = "agents_static" in content  # Then `agents` only repeats it.
    agents = content.get("agents_static" if old else "agents", [])
    agents = fields.items(agents, "the list of trains", 1, MAX_TRAINS)
    trains = _trains(agents, old, grid, warn)
    breakdowns, hazards = read_breakdowns(content, warn)
    waypoints = []
    if any(hazard.where == AT_WAYPOINT for hazard in hazards):
        for agent, train in zip(agents, trains, strict=True):
            start = ((train.start, train.heading),)
            waypoints.append(start if old else read_waypoints(agent, train, grid))
    return Scenario(
        name=name,
        grid=grid,
        trains=trains,
        step_limit=_step_limit(content, old, warn),
        breakdowns=breakdowns,
        level_free=_crossings(content.get("level_free_positions"), grid, warn),
        hazards=hazards,
        waypoints=tuple(waypoints),
    )


def _grid(value: Any) -> np.ndarray:
    rows = fields.items(value, "the grid", 1, MAX_SIDE)
    width = len(fields.items(rows[0], "row 0 of the grid", 1, MAX_SIDE))
    grid = np.zeros((len(rows), width), np.uint16)
    for row, codes in enumerate(rows):
        for column, code in enumerate(fields.items(codes, f"row {row} of the grid", width, width)):
            if type(code) is int and code == 0:  # Most cells are empty.
                continue
            what = f"the track at row {row}, column {column}"
            grid[row, column] = code = fields.whole(code, what, 0, 0xFFFF)
            if can_turn_back_at_switch(code):
                raise InputError(
                    f"{what}, {code:#06x}, is a switch with a U-turn, which is not supported"
                )
    if np.count_nonzero(grid) > MAX_RAIL_CELLS:
        raise InputError(f"it has more than {MAX_RAIL_CELLS:,} rail cells")
    return grid


def _trains(agents: Sequence[Any], old: bool, grid: np.ndarray, warn: Warn) -> tuple[Train, ...]:
    read = read_static_agent if old else read_agent
    trains = []
    for index, agent in enumerate(agents):
        notes: list[str] = []
        try:
            trains.append(read(agent, index, grid, notes.append))
        except InputError as error:
            raise InputError(f"train {index}: {error}") from None
        for note in notes:
            warn(f"train {index}: {note}")
    return tuple(trains)


def _step_limit(content: dict[Any, Any], old: bool, warn: Warn) -> int:
    # Old files play only after Flatland's reset(), which fills in a limit that is absent or 0.
    limit = fields.plain(content.get("max_episode_steps", 0 if old else None))
    if limit is None or (isinstance(limit, float) and limit == math.inf):
        warn(f"it has no step limit, so an episode can last {MAX_STEPS:,} steps. Set step_limit")
        return MAX_STEPS
    steps = fields.clipped(limit, "max_episode_steps")
    if steps > MAX_STEPS:
        raise fields.fault("max_episode_steps", f"at most {MAX_STEPS:,}", limit)
    if old and steps == 0:
        return _OLD_STEP_LIMIT
    if steps <= 0:
        warn(f"its step limit is {steps}, so an episode ends with its first step. Set step_limit")
    return max(1, math.ceil(steps))


def _crossings(value: Any, grid: np.ndarray, warn: Warn) -> frozenset[Cell]:
    """The level-free crossings. Flatland only asks whether a cell's tuple is among them."""
    if value is None:
        return frozenset()
    if isinstance(value, dict):
        value = [key.arguments[0] for key in value if isinstance(key, Record) and key.arguments]
    if isinstance(value, Record):  # In an array, Flatland's test would match half a cell.
        raise fields.fault("level_free_positions", "a set or list of cells", fields.plain(value))
    entries = fields.items(value, "level_free_positions", 0, MAX_SIDE**2)
    pairs = [entry for entry in entries if isinstance(entry, tuple) and len(entry) == 2]
    cells = [
        (int(row), int(column)) for row, column in pairs if _is_index(row) and _is_index(column)
    ]
    cells = [cell for cell in cells if code_at(grid, cell)]
    if len(cells) < len(entries):
        warn("as in Flatland, a level-free crossing counts only as the tuple of a rail cell")
    return frozenset(cells)


def _is_index(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and fields.plain(value) in _INDICES
