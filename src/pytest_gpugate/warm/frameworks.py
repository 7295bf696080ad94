"""State that well-known libraries keep where no general check would find it."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Container
from typing import Any, NamedTuple


class GeneratorState(NamedTuple):
    seed: object  # changes when the generator is seeded, and not with the next few numbers drawn
    position: object


def generator_states(unfinished: Container[str]) -> dict[str, GeneratorState]:
    """The global random number generators, apart from those of the `unfinished` modules."""
    words = random.getstate()[1]
    states = {"random": GeneratorState(words[0], words[-1])}
    with contextlib.suppress(KeyError, AttributeError, ValueError):
        if "numpy.random" not in unfinished:
            _, key, position, *_ = sys.modules["numpy.random"].get_state()
            states["numpy.random"] = GeneratorState(int(key[0]), position)
    with contextlib.suppress(KeyError, AttributeError):
        if "torch" not in unfinished:
            generator = sys.modules["torch"].default_generator
            header = generator.get_state()[:24].tolist()
            states["torch"] = GeneratorState(generator.initial_seed(), header)
    return states


def seed_generators() -> None:
    """Seeds from the system, as an import does. Python's own generator does so at each fork."""
    with contextlib.suppress(KeyError, AttributeError):
        sys.modules["numpy.random"].seed()
    with contextlib.suppress(KeyError, AttributeError):
        sys.modules["torch"].default_generator.seed()


def settings() -> dict[str, object]:
    """By package, the settings that decide what the constants of a library on top of it are."""
    found = {}
    with contextlib.suppress(KeyError, AttributeError):
        found["torch"] = sys.modules["torch"].get_default_dtype()
    with contextlib.suppress(KeyError, AttributeError):
        found["jax"] = sys.modules["jax"].config.jax_enable_x64
    return found


def running_coverage() -> Any:
    with contextlib.suppress(KeyError, AttributeError):
        return sys.modules["coverage"].Coverage.current()
    return None
