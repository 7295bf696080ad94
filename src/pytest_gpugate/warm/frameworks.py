"""State that well-known libraries keep where no general check would find it."""

from __future__ import annotations

import contextlib
import sys
from typing import Any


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
