"""What a test may have done to Triton that its key does not show."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

# With any of these set, the suite is watching its compiles, or keeps them elsewhere.
_WATCHING_KNOBS = {
    "runtime": ("jit_cache_hook", "jit_post_compile_hook", "add_stages_inspection_hook"),
    "compilation": ("listener", "always_compile", "override", "dump_ir"),
    "cache": ("manager_class",),
}
_COMPILERS_KNOBS = ("compilation", "language", "nvidia", "amd")


def is_watched() -> bool:
    knobs = sys.modules["triton.knobs"]
    if sys.modules["triton.runtime._async_compile"].active_mode.get() is not None:
        return True
    return any(
        getattr(getattr(knobs, group), name, None)
        for group, names in _WATCHING_KNOBS.items()
        for name in names
    )


def compilers_knobs() -> list[tuple[str, str]]:
    """Those that are set. Their values are not asked for, which would start the tools."""
    found = []
    for name in _COMPILERS_KNOBS:
        group = getattr(sys.modules["triton.knobs"], name)
        variables = (knob.key for knob in group.knob_descriptors.values())
        found += [(each, os.environ[each]) for each in variables if each in os.environ]
        found += [(key, repr(value)) for key, value in vars(group).items() if value is not None]
    return found


def settings() -> object:
    """All that decides where a kernel is cached and what it is, apart from the kernel itself."""
    variables = sys.modules["triton._C.libtriton"].get_cache_invalidating_env_vars()
    return sys.modules["triton.knobs"].cache.dir, variables, compilers_knobs()


def _namespaces() -> Iterator[Mapping[str, Any]]:
    for name, module in list(sys.modules.items()):
        # The drivers and the timers have no part in a compile, and suites do replace them.
        is_unrelated = name.endswith((".driver", ".testing"))
        if name.startswith("triton.") and isinstance(module, ModuleType) and not is_unrelated:
            yield vars(module)
            kinds = (each for each in vars(module).values() if isinstance(each, type))
            yield from (vars(kind) for kind in kinds if kind.__module__ == name)


class Code:
    """Triton's functions, classes and types, as they were when this was made."""

    def __init__(self) -> None:
        kinds = (ModuleType, property, staticmethod, sys.modules["triton.language"].dtype)
        self._members = [
            (namespace, name, value)
            for namespace in _namespaces()
            for name, value in namespace.items()
            if callable(value) or isinstance(value, kinds)
        ]

    def is_patched(self) -> bool:
        return any(namespace.get(name) is not value for namespace, name, value in self._members)
