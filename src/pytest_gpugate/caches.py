"""Gives back the GPU memory that a finished test no longer needs."""

from __future__ import annotations

import contextlib
import gc
import inspect
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from .libgpugate import Library

# Less than this is not worth a garbage collection, which takes 0.1 s once PyTorch is imported.
_COLLECT_ABOVE_BYTES = 8 << 20
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _iree_devices() -> list[Any]:
    """Those that IREE shares within the process. One that a test creates ends with its owner."""
    setup = sys.modules.get("iree.runtime.system_setup")
    return list(getattr(setup, "_GLOBAL_DEVICES_BY_URI", {}).values())


def _empty_framework_caches() -> None:
    """Empties the caches of the frameworks in use. Errors are ignored: the context may be lost."""
    cupy = sys.modules.get("cupy")
    with contextlib.suppress(Exception):
        if torch_has_started():
            sys.modules["torch"].cuda.empty_cache()
    with contextlib.suppress(Exception):
        if cupy is not None:
            cupy.get_default_memory_pool().free_all_blocks()
    for device in _iree_devices():
        with contextlib.suppress(Exception):
            device.allocator.trim()


def torch_has_started() -> bool:
    torch = sys.modules.get("torch")
    with contextlib.suppress(Exception):
        return torch is not None and bool(torch.cuda.is_initialized())
    return False


def framework_bytes() -> int | None:
    """What PyTorch's allocator holds, if that is the only framework here."""
    if not torch_has_started() or sys.modules.keys() & {"cupy", "jax", "iree.runtime"}:
        return None
    cuda = sys.modules["torch"].cuda
    with contextlib.suppress(Exception):
        return sum(int(cuda.memory_reserved(gpu)) for gpu in range(cuda.device_count()))
    return None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields the error, the errors that led to it, and the members of exception groups."""
    pending = [error]
    for _ in range(16):  # a chain can loop
        error = pending.pop() if pending else None
        if error is None:
            return
        yield error
        pending.extend(filter(None, [error.__cause__ or error.__context__]))
        if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
            pending.extend(getattr(error, "exceptions", ()))


def drop_locals(errors: Iterable[BaseException] = ()) -> None:
    """Clears a failed test's locals, which pytest and its plugins keep alive in tracebacks."""
    for cause in (cause for error in errors for cause in causes(error)):
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            if frame.f_code.co_flags & _RESUMABLE:  # clearing would close a live fixture
                continue
            with contextlib.suppress(RuntimeError):  # the frame is still running
                frame.clear()
                frame.f_locals  # noqa: B018 (before Python 3.13, refreshes a copy of the locals)
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        if hasattr(sys, name):
            delattr(sys, name)


def release(library: Library, floor_bytes: int) -> None:
    """Empties the caches, then collects garbage while more is held than `floor_bytes`."""
    if not library.held_bytes():
        return
    _empty_framework_caches()
    for generation in (1, 2):
        if library.held_bytes() - floor_bytes <= _COLLECT_ABOVE_BYTES:
            return
        gc.collect(generation)
        _empty_framework_caches()
