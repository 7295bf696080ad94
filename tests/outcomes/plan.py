"""Turns a seed into a plan: the tests, the cards, the workers and the foreign spikes.

The same seed always gives the same plan, until the kinds or the draws change.
"""

from __future__ import annotations

import dataclasses

from draw import LARGEST_CARD, Draw
from kinds import KINDS, Body, growth
from sources import ctest_files, pytest_files, source_of

LAYOUTS = [
    [LARGEST_CARD],
    [LARGEST_CARD],
    [LARGEST_CARD],
    [LARGEST_CARD, LARGEST_CARD],
    [LARGEST_CARD, 12],
    [12, LARGEST_CARD],
    [LARGEST_CARD, 16],
]


@dataclasses.dataclass
class Case:
    """One generated test."""

    name: str
    kind: str
    body: Body

    @property
    def source(self):
        return source_of(self)


@dataclasses.dataclass
class Spike:
    card: int
    after: float  # seconds since the first test began, or since the previous spike ended
    lasts: float
    percent: int  # of what is free at that moment


@dataclasses.dataclass
class Plan:
    seed: int
    runner: str  # "pytest" or "ctest"
    cases: list[Case]
    files: dict[str, str]
    cards: list[int]  # GiB
    free_lag: float
    workers: int
    spikes: list[Spike]

    def describe(self):
        return (
            f"seed {self.seed}: {self.runner} with {self.workers} workers, cards of {self.cards}"
            f" GiB, free_lag {self.free_lag} s, spikes {self.spikes}"
        )


def draw_cases(draw, runner):
    """Kinds come in twos and threes too, since a kind's worst neighbour is often its like."""
    count = draw.between(6, 9)
    kinds = [growth]
    while len(kinds) < count:
        kinds += [draw.one_of(KINDS[runner])] * draw.one_of([1, 1, 2, 3])
    del kinds[count:]
    draw.shuffle(kinds)
    return [
        Case(f"test_{number}_{kind.__name__}", kind.__name__, kind(draw))
        for number, kind in enumerate(kinds)
    ]


def draw_spike(draw, cards):
    return Spike(
        card=draw.between(0, len(cards) - 1),
        after=draw.seconds(0.1, 1.5),
        lasts=draw.seconds(0.2, 0.8),
        percent=draw.one_of([50, 80, 100]),
    )


def generate(seed):
    draw = Draw(seed)
    runner = "ctest" if draw.one_in(3) else "pytest"
    cases = draw_cases(draw, runner)
    cards = draw.one_of(LAYOUTS)
    return Plan(
        seed=seed,
        runner=runner,
        cases=cases,
        files=ctest_files(cases) if runner == "ctest" else pytest_files(cases, draw),
        cards=cards,
        free_lag=draw.one_of([0, 0, 0, 0.05, 0.2]),
        workers=draw.between(2, 5) if runner == "ctest" else draw.between(1, 4),
        spikes=[draw_spike(draw, cards) for _ in range(draw.one_of([0, 0, 1, 2]))],
    )
