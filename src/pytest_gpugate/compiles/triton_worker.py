"""Triton in a compile worker: no driver, no output, and the C modules built beside the kernels."""

from __future__ import annotations

import contextlib
import sys
import warnings
from typing import Any, Callable, NoReturn

# By target: the module that builds C code, and the classes that have it do so.
DRIVERS = {
    "cuda": ("triton.backends.nvidia.driver", "CudaUtils", "CudaLauncher"),
    "hip": ("triton.backends.amd.driver", "HIPUtils", "HIPLauncher"),
}


class _NoDriver:
    """Knows only the target, which some of the language's functions ask for."""

    def __init__(self, target: Any) -> None:
        self.get_current_target = lambda: target


def _refuse_to_load(*_: object) -> NoReturn:
    raise InterruptedError("a compile worker loads no module that could call the driver")


def _build_c_module(target: Any, which: int, *arguments: object) -> None:
    with contextlib.suppress(Exception):
        names = DRIVERS[target.backend]
        vars(sys.modules[names[0]])[names[which]](*arguments)


class WorkerHooks:
    def __init__(self, is_silent: Callable[[], bool]) -> None:
        self._is_silent = is_silent
        self._has_compiled = False
        compiler: Any = sys.modules["triton.compiler.compiler"]
        manager = sys.modules["triton.runtime.cache"].FileCacheManager
        self._compile, compiler.compile = compiler.compile, self.compile
        self._put_group, manager.put_group = manager.put_group, lambda *a: self.put_group(*a)
        vars(sys.modules["triton.runtime.build"])["_load_module_from_path"] = _refuse_to_load

    def put_group(self, *arguments: object) -> object:
        if not self._is_silent():
            raise InterruptedError("the compile has printed something")
        return self._put_group(*arguments)

    def compile(self, source: Any, target: Any, options: dict[str, object]) -> None:
        sys.modules["triton.runtime.driver"].driver.set_active(_NoDriver(target))
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # a test may expect the warning, or fail on it
            compiled = self._compile(source, target=target, options=options)
        _build_c_module(target, 2, source, compiled.metadata)
        if not self._has_compiled:
            _build_c_module(target, 1)
        self._has_compiled = True
