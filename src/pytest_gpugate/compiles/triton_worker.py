"""Triton in a compile worker: no driver, no output, and the C modules built beside the kernels."""

from __future__ import annotations

import contextlib
import sys
import warnings
from typing import Any, Callable, NamedTuple, NoReturn

from .triton_kernel import CONDITIONS_FILE, TritonKernel


class CModules(NamedTuple):
    """A module of Triton that builds C code into the cache, and the classes that have it do so."""

    module: str
    utilities: str
    launcher: str  # for each signature, up to Triton 3.6


C_MODULES = {
    "cuda": CModules("triton.backends.nvidia.driver", "CudaUtils", "CudaLauncher"),
    "hip": CModules("triton.backends.amd.driver", "HIPUtils", "HIPLauncher"),
}


def _refuse_to_load(*_: object) -> NoReturn:
    raise InterruptedError("a compile worker loads no module that could call the driver")


def _build(module: str, name: str, *arguments: object) -> None:
    """This always ends in an error: once the module is built, or if its vendor has no files."""
    with contextlib.suppress(Exception):
        getattr(sys.modules[module], name)(*arguments)


def build_utilities() -> None:
    """Every process that launches a kernel needs these first."""
    for names in C_MODULES.values():
        _build(names.module, names.utilities)


class TritonWorker:
    """Is also Triton's driver from now on, and as that knows only the kernel's target."""

    def __init__(self, is_silent: Callable[[], bool]) -> None:
        self._is_silent = is_silent
        self._kernel: TritonKernel
        sys.modules["triton.runtime.driver"].driver.set_active(self)
        vars(sys.modules["triton.runtime.build"])["_load_module_from_path"] = _refuse_to_load
        # A thread that the fork has left behind may have held one of these locks.
        no_lock = property(lambda _: contextlib.nullcontext(), lambda *_: None)
        sys.modules["triton.runtime.jit"].JITCallable._hash_lock = no_lock

    def get_current_target(self) -> object:
        return self._kernel.backend.target

    def before_caching(self, manager: Any) -> None:
        if not self._is_silent():
            raise InterruptedError("the compile has printed something")
        manager.put(self._kernel.conditions, CONDITIONS_FILE, binary=False)

    def compile(self, kernel: TritonKernel) -> None:
        self._kernel = kernel
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # a test may expect the warning, or fail on it
            compiled = kernel.compile()
        if names := C_MODULES.get(kernel.backend.target.backend):
            _build(names.module, names.launcher, kernel.source, compiled.metadata)
