"""Chooses cells, each one value of every axis, so that few of them hold every pair of values."""

import itertools
import random
from collections import defaultdict

_TRIES = 5


def pairs_of(cell):
    return set(map(frozenset, itertools.combinations(cell, 2)))


def all_pairs(axes):
    """In a fixed order."""
    return [
        pair for first, second in itertools.combinations(axes, 2) for pair in itertools.product(first, second)
    ]


def partners(pairs):
    """For each value, those that it is paired with."""
    found = defaultdict(set)
    for first, second in pairs:
        found[first].add(second)
        found[second].add(first)
    return found


def complete(axes, pair, rivals, rank):
    """A cell with this pair and no other two `rivals`, or None if there is none.

    Of an axis's values, the one with the highest `rank(value, chosen)` is tried first.
    """

    def extend(chosen):
        barred = set().union(*(rivals[value] for value in chosen))
        choices = [
            [value for value in axis if value not in barred] for axis in axes if chosen.isdisjoint(axis)
        ]
        if not choices:
            return tuple(value for axis in axes for value in axis if value in chosen)
        # Dropping the values that would empty another axis shows dead ends before they are searched.
        choices = [[v for v in own if not any(map(rivals[v].issuperset, choices))] for own in choices]
        values = max(choices, key=len) if all(choices) else []
        ranked = sorted(values, key=lambda value: rank(value, chosen), reverse=True)
        return next(filter(None, (extend(chosen | {value}) for value in ranked)), None)

    return extend(set(pair))


def covering_cells(axes, clashes, seed, cheap=()):
    """Cells without a clash that hold every pair that such a cell can. Among equals, they take `cheap` values."""
    rng, rivals = random.Random(seed), partners(clashes)
    wanted = [(first, second) for first, second in all_pairs(axes) if second not in rivals[first]]
    missing, cells = partners(wanted), []

    def gain(value, chosen):
        return len(missing[value] & chosen), value in cheap, len(missing[value]), rng.random()

    def new_pairs(cell):
        return sum(len(missing[value].intersection(cell)) for value in cell)

    # The largest axes set the number of cells, so their pairs go first.
    sizes = {value: len(axis) for axis in axes for value in axis}
    for first, second in sorted(rng.sample(wanted, len(wanted)), key=lambda p: -sizes[p[0]] * sizes[p[1]]):
        if second not in missing[first]:
            continue
        tries = [complete(axes, (first, second), rivals, gain) for _ in range(_TRIES)]
        if cell := max(filter(None, tries), key=new_pairs, default=None):
            cells.append(cell)
            for value in cell:
                missing[value].difference_update(cell)
    return cells
