"""The hooks in Triton, from version 3.5 on. None is on the path of a kernel's launch.

Triton's own hooks will not do. Setting `jit_cache_hook` serialises the constexprs, which raises for
a kernel that takes a JIT function, and `listener` is called too late to save a second compile. Both
are also left free for the suite.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import threading
from collections.abc import Container, Sequence
from typing import Any, Callable, NamedTuple

from . import triton_worker
from .interface import Kernel, Listener, Unsupported
from .locks import Locks
from .triton_kernel import TritonKernel

_COMPILE_PARAMETERS = "self key signature device constexprs options attrs warmup"
_NEEDED = {
    "triton.runtime.jit": ("JITFunction._do_compile", "JITCallable.get_capture_scope"),
    "triton.runtime.autotuner": ("Autotuner._bench", "Autotuner.prune_configs", "Heuristics"),
    "triton.runtime.cache": ("get_cache_key", "triton_key", "_base32", "FileCacheManager"),
    "triton.runtime.build": ("_load_module_from_path",),
    "triton.runtime._async_compile": ("active_mode",),
    "triton.compiler.compiler": ("ASTSource", "GPUTarget", "make_backend"),
}
# With any of these set, the suite is watching its compiles, or keeps them elsewhere.
_WATCHING_KNOBS = {
    "runtime": ("jit_cache_hook", "jit_post_compile_hook", "add_stages_inspection_hook"),
    "compilation": ("listener", "always_compile", "override", "dump_ir"),
    "cache": ("manager_class",),
}
_BUILDERS = ("compile_module_from_src", "compile_module_from_file")


class _Loaded(NamedTuple):
    """A kernel that this process has in memory."""

    key: str
    recipe: str | None

    def is_cached(self) -> bool:
        return True

    def compile(self) -> None:
        pass


class _Thread(threading.local):
    configs: Sequence[Any] = ()  # that an autotuner is about to time
    collected: list[Kernel] | None = None  # while kernels are only listed, and not compiled


def _check_version() -> None:
    version = getattr(sys.modules.get("triton"), "__version__", "of this version")
    try:
        for module, names in _NEEDED.items():
            for name in names:
                functools.reduce(getattr, name.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        raise Unsupported(f"Triton {version} lacks the hooks for it") from None
    function = sys.modules["triton.runtime.jit"].JITFunction._do_compile
    if " ".join(inspect.signature(function).parameters) != _COMPILE_PARAMETERS:
        raise Unsupported(f"Triton {version} has other hooks than gpugate knows")


def _wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Has `hook` called in the function's place, with the function as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        return hook(original, *arguments, **keywords)

    setattr(owner, name, wrapper)


def _is_watched() -> bool:
    knobs = sys.modules["triton.knobs"]
    if sys.modules["triton.runtime._async_compile"].active_mode.get() is not None:
        return True
    return any(
        getattr(getattr(knobs, group), name, None)
        for group, names in _WATCHING_KNOBS.items()
        for name in names
    )


def _settings() -> object:
    return (
        sys.modules["triton.knobs"].cache.dir,
        sys.modules["triton._C.libtriton"].get_cache_invalidating_env_vars(),
        {name: os.environ[name] for name in os.environ if name.startswith("TRITON_")},
    )


def _can_be_listed(runner: Any) -> bool:
    """True if running this with `warmup` does nothing but choose a kernel and compile it."""
    while type(runner) is sys.modules["triton.runtime.autotuner"].Heuristics:
        runner = runner.fn
    kind = sys.modules["triton.runtime.jit"].JITFunction
    return isinstance(runner, kind) and runner.run.__func__ is kind.run and not runner.pre_run_hooks


class Triton:
    def __init__(self, locks: Locks) -> None:
        _check_version()
        self._locks = locks
        self._listener: Listener
        self._modules = frozenset(sys.modules)
        self._settings = _settings()
        self._thread = _Thread()
        self._loaded: dict[str, _Loaded] = {}  # by Triton's hash
        self._hash_installation = sys.modules["triton.runtime.cache"].triton_key
        self._is_worker = False

    def install(self, listener: Listener) -> None:
        self._listener = listener
        autotuner = sys.modules["triton.runtime.autotuner"].Autotuner
        _wrap(sys.modules["triton.runtime.jit"].JITFunction, "_do_compile", self._on_compile)
        _wrap(autotuner, "prune_configs", self._on_prune)
        _wrap(autotuner, "_bench", self._on_bench)
        for names in triton_worker.C_MODULES.values():
            for name in _BUILDERS:
                if hasattr(sys.modules.get(names.module), name):
                    _wrap(sys.modules[names.module], name, self._on_build)
        cache: Any = sys.modules["triton.runtime.cache"]
        shared = functools.partial(self._locks.shared_value, self._hash_installation)
        cache.triton_key = functools.lru_cache(shared)

    def become_worker(self, is_silent: Callable[[], bool]) -> None:
        self._is_worker = True
        triton_worker.take_over(is_silent)
        with self._locks.trying("Triton's utilities") as is_first:
            if is_first:
                triton_worker.build_utilities()
        self.prepare()

    def prepare(self) -> None:
        """Each process would spend half a second on this hash of Triton's installation."""
        self._locks.shared_value(self._hash_installation)

    def resolve(self, recipe: str) -> Kernel:
        if _is_watched():
            raise Unsupported("the suite watches its compiles")
        return TritonKernel.from_recipe(recipe)

    def _describe(self, function: Any, device: object, *parts: Any) -> TritonKernel | None:
        """A test that has changed Triton's settings gets no recipe: the workers have the old."""
        signature, constexprs, options, attrs = parts
        with contextlib.suppress(Exception):
            if not _is_watched():
                modules: Container[str] = self._modules if _settings() == self._settings else ()
                source = function.ASTSource(function, signature, constexprs, attrs)
                kernel = TritonKernel(source, function.device_caches[device][3], options, modules)
                self._loaded[kernel.hash] = _Loaded(kernel.key, kernel.recipe)
                return kernel
        return None

    def _on_compile(self, original: Any, function: Any, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        if not self._listener.is_listening or len(arguments) < 6:
            return original(function, *arguments, **keywords)
        _, signature, device, constexprs, options, attrs = arguments[:6]
        kernel = self._describe(function, device, signature, constexprs, options, attrs)
        if self._thread.collected is not None:
            self._thread.collected += [kernel] if kernel else []
            return None
        with self._listener.compiling(kernel):
            return original(function, *arguments, **keywords)

    def _on_build(self, original: Any, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        key = repr((sys.modules["triton.knobs"].cache.dir, arguments, keywords))
        if self._is_worker:
            with self._locks.trying(key) as is_held:
                return original(*arguments, **keywords) if is_held else None
        is_listening = self._listener.is_listening
        with self._listener.building(key) if is_listening else contextlib.nullcontext():
            return original(*arguments, **keywords)

    def _on_prune(self, original: Any, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        configs = original(*arguments, **keywords)
        self._thread.configs = configs if isinstance(configs, (list, tuple)) else ()
        return configs

    def _on_bench(self, original: Any, tuner: Any, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        configs, self._thread.configs = self._thread.configs, ()
        others = dict(keywords)
        is_first = configs and configs[0] is others.pop("config", None)
        if is_first and self._listener.is_listening and not _is_watched():
            self._listener.tuning(self._list(tuner.fn, configs, arguments, others))
        return original(tuner, *arguments, **keywords)

    def _list(
        self, runner: Any, configs: Sequence[Any], arguments: Any, keywords: dict[str, Any]
    ) -> list[Kernel]:
        kernels: list[Kernel] = []
        self._thread.collected = kernels
        try:
            for config in configs:
                with contextlib.suppress(Exception):
                    if _can_be_listed(runner):
                        chosen = keywords | config.all_kwargs() | {"warmup": True}
                        compiled = runner.run(*arguments, **chosen)
                        kernels += [self._loaded[compiled.hash]] if compiled else []
        finally:
            self._thread.collected = None
        return kernels
