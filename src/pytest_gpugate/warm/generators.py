"""Keeps the workers' random numbers apart, unless they were seeded."""

from __future__ import annotations

import _random
import contextlib
import random
import sys
import tempfile
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from .faults import Act, Fault
from .spies import Spies

_TWISTER_WORDS = 624
_LAST_WORDS = 8

Unseeded = dict[int, random.Random]  # by id


class _State(NamedTuple):
    seed: object  # changes when the generator is seeded, and not with the next few numbers drawn
    position: object


def _twister_state(words: tuple[int, ...]) -> _State:
    """Takes a Mersenne Twister's words, with its position as the last.

    The words are renewed once they are used up, which would look like seeding. Near that point
    the next ones stand for the seed.
    """
    position = words[-1]
    if position > _TWISTER_WORDS - _LAST_WORDS:
        copy = _random.Random()
        copy.setstate(words)
        copy.getrandbits(32 * _LAST_WORDS)
        words = copy.getstate()
    return _State(words[0], position)


def _global_states(unfinished: Container[str]) -> dict[str, _State]:
    """Leaves out the generators of the `unfinished` modules."""
    states = {"random": _twister_state(random.getstate()[1])}
    with contextlib.suppress(LookupError, AttributeError, ValueError):
        if "numpy.random" not in unfinished:
            _, key, position, *_ = sys.modules["numpy.random"].get_state()
            states["numpy.random"] = _twister_state((*key.tolist(), position))
    with contextlib.suppress(KeyError, AttributeError):
        if "torch" not in unfinished:
            generator = sys.modules["torch"].default_generator
            header = generator.get_state()[:24].tolist()
            states["torch"] = _State(generator.initial_seed(), header)
    return states


def seed_anew(unseeded: Unseeded) -> None:
    """Seeds from the system, as an import does. Python's own generator does so at each fork."""
    with contextlib.suppress(KeyError, AttributeError):
        sys.modules["numpy.random"].seed()
    with contextlib.suppress(KeyError, AttributeError):
        sys.modules["torch"].default_generator.seed()
    for generator in unseeded.values():
        random.Random.seed(generator)


class Generators:
    """Finds the imports that seed or draw, and keeps `unseeded` up to date."""

    def __init__(self, unseeded: Unseeded) -> None:
        self._unseeded = unseeded
        self._own = {key: random.Random.getstate(each) for key, each in unseeded.items()}
        self._global = _global_states(())

    def patches(self, spies: Spies) -> Iterator[AbstractContextManager[None]]:
        yield spies.on(random.Random, "seed", after=self._on_seed)
        yield spies.on(random.Random, "setstate", before=self._forget)

    def _forget(self, generator: random.Random, *_: object, **__: object) -> None:
        self._unseeded.pop(id(generator), None)

    def _on_seed(
        self, _: None, generator: random.Random, a: object = None, version: int = 2
    ) -> None:
        self._forget(generator)
        # tempfile has a generator of its own, which it replaces after a fork.
        if a is None and sys._getframe(4).f_globals is not vars(tempfile):
            self._unseeded[id(generator)] = generator
            self._own[id(generator)] = random.Random.getstate(generator)

    def settle(self, act: Act, unfinished: Container[str]) -> list[Fault]:
        """Lays to `act` what has happened since the last call."""
        own, self._own = (
            self._own,
            {k: random.Random.getstate(g) for k, g in self._unseeded.items()},
        )
        before, self._global = self._global, _global_states(unfinished)
        if not act.imports:
            return []
        drew = not self._own.items() <= own.items()
        for name in before.keys() & self._global.keys():
            if before[name].seed != self._global[name].seed:
                return [act.fault(f"seeds or draws from {name}'s generator")]
            drew = drew or before[name] != self._global[name]
        return [act.fault("draws a random number")] if drew and act.imports[-1].is_local else []
