"""The static half of the tree observation: one map's `Branches`. Runs on the host."""

from typing import Any

import numpy as np

from ..options import InputError
from .limits import MAX_TABLE_ENTRIES
from .track import DIAMOND, Network
from .types import FAR, Branches

_MAX_LINE = MAX_TABLE_ENTRIES // 10  # laid cell by cell, and copied for every environment


def branch_tables(network: Network, target_cells: list[int]) -> Branches:
    line, start, length, fork = _lay_line(network)
    cell = line // 4

    def first(flags: np.ndarray) -> np.ndarray:
        """[configurations] the offset of each branch's first flagged place."""
        places = np.where(flags, np.arange(len(line)), FAR)
        offset = np.minimum.accumulate(places[::-1])[::-1][start] - start
        return np.where(offset < length, offset, FAR).astype(np.int32)

    is_switch = np.array([code.bit_count() > 2 and code != DIAMOND for code in network.codes])
    no_choice = np.array([len(exits) < 2 for exits in network.exits])
    tables: list[Any] = [
        *_exits_and_sides(network),
        start,
        length,
        fork,
        first(np.isin(cell, target_cells)),
        first(is_switch[cell] & no_choice[line]),
        np.stack([first(cell == target) for target in target_cells]),
        _places(line, len(network.cells)),
    ]
    return Branches(*tables)


def _exits_and_sides(network: Network) -> np.ndarray:
    most = max(2, *map(len, network.exits))
    table = np.zeros((2, len(network.exits), most), np.int32)
    for here, exits in enumerate(network.exits):
        for rank, (side, there) in enumerate(exits.items()):
            # A lone exit is the forward child, even on a curve or at a dead end.
            table[:, here, rank] = there, (side - here + 1) % 4 if len(exits) > 1 else 1
    return table


def _lay_line(network: Network) -> tuple[np.ndarray, ...]:
    """The line's configurations, then the start, length and fork of each configuration's branch."""
    onward = {
        here: next(iter(exits.values()))
        for here, exits in enumerate(network.exits)
        if len(exits) == 1 and network.codes[here // 4].bit_count() > 1  # not a dead end
    }
    entered = {there for exits in network.exits for there in exits.values()}
    inner = set(onward.values())
    line = [0]
    start, length, fork = ([0] * len(network.exits) for _ in range(3))
    # Heads go first, so that the branches which begin further along share their slices.
    for head in sorted(entered, key=lambda here: (here in inner, here)):
        if start[head]:
            continue
        walk = {head: 0}
        last = head
        while last in onward and onward[last] not in walk:
            last = onward[last]
            walk[last] = len(walk)
        # A walk round a loop ends on the first configuration that it meets again.
        loop = list(walk)[walk[onward[last]] :] if last in onward else []
        for here, offset in walk.items():
            start[here] = len(line) + offset
            length[here] = max(len(walk) - offset, len(loop)) + bool(loop)
            fork[here] = last if network.exits[last] and not loop else 0
        line += [*walk, *loop]
        if len(line) > _MAX_LINE:
            raise InputError(f"its branches add up to more than {_MAX_LINE:,} cells")
    return tuple(np.array(values, np.int32) for values in (line, start, length, fork))


def _places(line: np.ndarray, num_cells: int) -> np.ndarray:
    """[cells, most] where on the line each cell appears, and with which heading."""
    places = np.flatnonzero(line >= 4)
    places = places[np.argsort(line[places], kind="stable")]
    cell = line[places] // 4
    rank = np.arange(len(cell)) - np.searchsorted(cell, cell)
    most = int(rank.max(initial=0)) + 1
    if num_cells * most > MAX_TABLE_ENTRIES:
        raise InputError(f"{most:,} branches merge into one, which is too many for so much track")
    table = np.zeros((num_cells, most), np.int32)
    table[cell, rank] = 4 * places + line[places] % 4
    return table
