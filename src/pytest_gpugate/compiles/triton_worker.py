"""Triton in a compile worker: no driver, no output, and the C modules built beside the kernels."""

from __future__ import annotations

import contextlib
import sys
import warnings
from typing import Any, Callable, NamedTuple, NoReturn


class CModules(NamedTuple):
    """A module of Triton that builds C code into the cache, and the classes that have it do so."""

    module: str
    utilities: str
    launcher: str  # for each signature, up to Triton 3.6


C_MODULES = {
    "cuda": CModules("triton.backends.nvidia.driver", "CudaUtils", "CudaLauncher"),
    "hip": CModules("triton.backends.amd.driver", "HIPUtils", "HIPLauncher"),
}


class _NoDriver:
    """Knows only the target, which some of the language's functions ask for."""

    def __init__(self, target: Any) -> None:
        self.get_current_target = lambda: target


def _refuse_to_load(*_: object) -> NoReturn:
    raise InterruptedError("a compile worker loads no module that could call the driver")


def _build(module: str, name: str, *arguments: object) -> None:
    """This always ends in an error: once the module is built, or where its vendor's files lack."""
    with contextlib.suppress(Exception):
        getattr(sys.modules[module], name)(*arguments)


def take_over(is_silent: Callable[[], bool]) -> None:
    compiler: Any = sys.modules["triton.compiler.compiler"]
    manager = sys.modules["triton.runtime.cache"].FileCacheManager
    compile_kernel, put_group = compiler.compile, manager.put_group

    def put_group_if_silent(*arguments: object) -> object:
        if not is_silent():
            raise InterruptedError("the compile has printed something")
        return put_group(*arguments)

    def compile_with_launcher(source: Any, target: Any, options: dict[str, object]) -> None:
        sys.modules["triton.runtime.driver"].driver.set_active(_NoDriver(target))
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # a test may expect the warning, or fail on it
            compiled = compile_kernel(source, target=target, options=options)
        if names := C_MODULES.get(target.backend):
            _build(names.module, names.launcher, source, compiled.metadata)

    compiler.compile, manager.put_group = compile_with_launcher, put_group_if_silent
    vars(sys.modules["triton.runtime.build"])["_load_module_from_path"] = _refuse_to_load


def build_utilities() -> None:
    """Every process that launches a kernel needs these first."""
    for names in C_MODULES.values():
        _build(names.module, names.utilities)
