"""State that well-known libraries keep where no general check would find it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Container
from typing import Any


def settings(unfinished: Container[str] = ()) -> dict[str, object]:
    """By package, the settings that decide what the constants of a library on top of it are."""
    found = {}
    with contextlib.suppress(KeyError, AttributeError):
        if "torch" not in unfinished:
            found["torch"] = sys.modules["torch"].get_default_dtype()
    with contextlib.suppress(KeyError, AttributeError):
        if "jax" not in unfinished:
            found["jax"] = sys.modules["jax"].config.jax_enable_x64
    return found


def switches(unfinished: Container[str]) -> dict[str, object]:
    """Also those settings that decide only what later calls do."""
    found = {f"a default of {name}": value for name, value in settings(unfinished).items()}
    with contextlib.suppress(KeyError, AttributeError, RuntimeError):
        if "torch" not in unfinished:
            torch = sys.modules["torch"]
            matmul = torch.backends.cuda.matmul
            found["a switch of torch"] = (
                getattr(matmul, "fp32_precision", None) or matmul.allow_tf32,
                torch.are_deterministic_algorithms_enabled(),
                torch.is_grad_enabled(),
            )
    return found


def running_coverage() -> Any:
    with contextlib.suppress(KeyError, AttributeError):
        return sys.modules["coverage"].Coverage.current()
    return None
