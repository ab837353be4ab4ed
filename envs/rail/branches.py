"""The static half of the tree observation: one map's `Branches`. Runs on the host."""

from typing import Any

import numpy as np

from ..options import InputError
from .limits import MAX_TABLE_ENTRIES
from .track import DIAMOND, Network, opposite
from .types import FAR, Branch, Branches

_MAX_LINE = MAX_TABLE_ENTRIES // 5  # laid cell by cell, and copied for every environment


def branch_tables(network: Network, target_cells: list[int], distances: np.ndarray) -> Branches:
    """One branch begins at each configuration that an exit leads to.

    A target of several cells counts as the own target only at the one in `target_cells`.
    """
    heads = sorted({0} | {there for exits in network.exits for there in exits.values()})
    line, *by_configuration = _lay_line(network, heads[1:])
    start, full_length, full_fork = (each[heads] for each in by_configuration)
    cell, roots = line // 4, _children(network, heads, at_root=True)
    children = _children(network, heads, at_root=False)
    last = line[np.maximum(start + full_length - 1, 0)]
    goals = np.flatnonzero((distances == 0).any(0)) // 4

    def first(flags: np.ndarray) -> np.ndarray:
        """[branches] how far along the line the first flagged place lies."""
        places = np.where(flags, np.arange(len(line)), FAR)
        return np.minimum.accumulate(places[::-1])[::-1][start] - start

    is_switch = np.array([code.bit_count() > 2 and code != DIAMOND for code in network.codes])
    no_choice = np.array([len(exits) < 2 for exits in network.exits])
    any_target, trailing = (
        first(np.isin(cell, goals)),
        first(is_switch[cell] & no_choice[line]),
    )
    table = np.zeros(
        (len(target_cells), len(heads), len(Branch._fields) - 1 + roots.shape[1]), np.int32
    )
    for rows, target, distance in zip(table, target_cells, distances, strict=True):
        own = first(cell == target)
        arrives, before = own < full_length, np.minimum(own, full_length)
        length, fork = before + arrives, np.where(arrives, 0, full_fork)
        columns: dict[str, Any] = {
            "start": start,
            "length": length,
            "own_target": np.where(arrives, own, -1),
            "other_target": np.where(any_target < before, any_target, -1),
            "trailing_switch": np.where(trailing < before, trailing, -1),
            "end": np.where(arrives | (fork > 0), length - 1, -1),
            "distance": np.where(arrives, 0, np.where(distance[last] < FAR, distance[last], -1)),
            "children": children[fork],
        }
        rows[:] = np.column_stack(Branch(**columns))
    if table.max() < 2**15:  # Halves the pool's largest table, for all but huge maps.
        table = table.astype(np.int16)
    return Branches._make([roots, table, _places(line, len(network.cells))])


def _children(network: Network, heads: list[int], at_root: bool) -> np.ndarray:
    numbers = {head: number for number, head in enumerate(heads)}
    table = np.zeros((len(network.exits), max(2, *map(len, network.exits))), np.int32)
    for here, exits in enumerate(network.exits):
        for rank, (heading, there) in enumerate(exits.items()):
            # A lone exit is the forward child, even on a curve or at a dead end.
            side = (heading - here + 1) % 4 if len(exits) > 1 else 1
            if not at_root and network.codes[here // 4].bit_count() == 1:
                # Flatland takes any one-way cell for a dead end, and so turns its exit round.
                side = (opposite(heading) - here + 1) % 4
            table[here, rank] = 4 * numbers[there] + side
    return table


def _lay_line(network: Network, heads: list[int]) -> tuple[np.ndarray, ...]:
    """The line, then by configuration: the start, length and last configuration of its branch.

    The last is 0 for a branch that loops or breaks off, and so has no children.
    """
    onward = {
        here: next(iter(exits.values()))
        for here, exits in enumerate(network.exits)
        if len(exits) == 1 and network.codes[here // 4].bit_count() > 1  # not a dead end
    }
    inner = set(onward.values())
    line = [0]
    start, length, fork = ([0] * len(network.exits) for _ in range(3))
    # The longest go first, so that branches which begin further along share their slices.
    for head in sorted(heads, key=inner.__contains__):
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
