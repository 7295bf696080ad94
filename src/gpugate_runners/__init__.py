"""Makes each test of lit and meson a task, from inside those runners.

A runner still starts its tests, times them and decides their outcomes. For each test it starts
`gpugate shim`, which does all that it does for ctest: admission, placement, verdicts and reruns.
"""

from __future__ import annotations

import functools
import sys


def has_all(runner: str, module: object, *names: str) -> bool:
    """True if the runner has these private names. Otherwise the user is told what that costs."""
    for name in names:
        try:
            functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            sys.stderr.write(
                f"gpugate: cannot follow this version of {runner}, which lacks {name}. Its tests "
                "are gated, but their queue time counts against their timeouts, and none is rerun\n"
            )
            return False
    return True
