"""Gives back the GPU memory that a finished test no longer needs."""

from __future__ import annotations

import contextlib
import gc
import sys

from .library import Library

# Less than this is not worth a garbage collection, which takes 0.1 s once PyTorch is imported.
_COLLECT_ABOVE_BYTES = 8 << 20


def _empty_framework_caches() -> None:
    """Touches only what the suite has imported and started. A poisoned context makes these fail."""
    torch = sys.modules.get("torch")
    cupy = sys.modules.get("cupy")
    with contextlib.suppress(Exception):
        if torch is not None and torch.cuda.is_initialized():
            torch.cuda.empty_cache()
    with contextlib.suppress(Exception):
        if cupy is not None:
            cupy.get_default_memory_pool().free_all_blocks()


def drop_last_failure() -> None:
    """pytest keeps the latest traceback, and with it the test's locals, for post-mortem use."""
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        if hasattr(sys, name):
            delattr(sys, name)


def release(library: Library, floor_bytes: int) -> None:
    """Collects garbage too, young first, while more is held than `floor_bytes`."""
    if not library.held_bytes():
        return
    _empty_framework_caches()
    for generation in (1, 2):
        if library.held_bytes() - floor_bytes <= _COLLECT_ABOVE_BYTES:
            return
        gc.collect(generation)
        _empty_framework_caches()
