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
from collections.abc import Container, Iterator, Sequence
from typing import Any, Callable, NamedTuple

from . import triton_state, triton_worker
from .interface import Kernel, Listener, Unsupported
from .locks import Locks
from .triton_kernel import CONDITIONS_FILE, TritonKernel, suits

_COMPILE_PARAMETERS = "self key signature device constexprs options attrs warmup"
_NEEDED = {
    "triton.runtime.jit": ("JITFunction._do_compile", "JITCallable.get_capture_scope"),
    "triton.runtime.autotuner": ("Autotuner._bench", "Autotuner.prune_configs", "Heuristics"),
    "triton.runtime.cache": ("get_cache_key", "triton_key", "_base32", "FileCacheManager"),
    "triton.runtime.build": ("_load_module_from_path",),
    "triton.runtime._async_compile": ("active_mode",),
    "triton.compiler.compiler": ("ASTSource", "GPUTarget", "make_backend"),
    "triton.knobs": ("compilation.knob_descriptors", "language", "nvidia", "amd"),
}
_BUILDERS = ("compile_module_from_src", "compile_module_from_file")


class _Loaded(NamedTuple):
    """A kernel that this process has in memory."""

    key: str
    recipe: str | None

    def is_cached(self) -> bool:
        return True


class _Thread(threading.local):
    configs: Sequence[Any] = ()  # that an autotuner is about to time
    listed: list[Kernel] | None = None  # while a tuning's kernels are only listed
    conditions: str | None = None  # of the kernel that is being compiled, if it is covered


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


@contextlib.contextmanager
def _dropping_errors() -> Iterator[None]:
    """The test meets them itself, unless it is its own alarm that has raised one."""
    try:
        yield
    except TimeoutError:
        raise
    except Exception:
        pass


def _can_be_listed(tuner: Any, config: Any) -> bool:
    """True if `warmup` only chooses the kernel. A pre-hook may change the arguments."""
    runner, kind = tuner.fn, sys.modules["triton.runtime.jit"].JITFunction
    while type(runner) is sys.modules["triton.runtime.autotuner"].Heuristics:
        runner = runner.fn
    if not isinstance(runner, kind) or runner.run.__func__ is not kind.run:
        return False
    return not (runner.pre_run_hooks or config.pre_hook or tuner.user_defined_pre_hook)


class Triton:
    def __init__(self, locks: Locks) -> None:
        _check_version()
        self._locks = locks
        self._modules = frozenset(sys.modules)
        self._settings = triton_state.settings()
        self._hash_installation = sys.modules["triton.runtime.cache"].triton_key
        self._thread = _Thread()
        self._loaded: dict[str, _Loaded] = {}  # by Triton's hash
        self._replaced: list[tuple[Any, str, object]] = []
        self._worker: triton_worker.TritonWorker | None = None
        self._listener: Listener
        self._code: triton_state.Code

    def _replace(self, owner: Any, name: str, value: object) -> None:
        self._replaced.append((owner, name, getattr(owner, name)))
        setattr(owner, name, value)

    def _wrap(self, owner: Any, name: str, hook: Callable[..., Any]) -> None:
        """Has `hook` called in the function's place, with the function as its first argument."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            return hook(original, *arguments, **keywords)

        self._replace(owner, name, wrapper)

    def install(self, listener: Listener) -> None:
        self._listener = listener
        autotuner = sys.modules["triton.runtime.autotuner"].Autotuner
        cache = sys.modules["triton.runtime.cache"]
        self._wrap(sys.modules["triton.runtime.jit"].JITFunction, "_do_compile", self._on_compile)
        self._wrap(autotuner, "prune_configs", self._on_prune)
        self._wrap(autotuner, "_bench", self._on_bench)
        self._wrap(cache.FileCacheManager, "get_group", self._on_lookup)
        self._wrap(cache.FileCacheManager, "put_group", self._on_store)
        for names in triton_worker.C_MODULES.values():
            for name in _BUILDERS:
                if hasattr(sys.modules.get(names.module), name):
                    self._wrap(sys.modules[names.module], name, self._on_build)
        shared = functools.partial(self._locks.shared_value, self._hash_installation)
        self._replace(cache, "triton_key", functools.lru_cache(shared))
        self._code = triton_state.Code()

    def uninstall(self) -> None:
        while self._replaced:
            setattr(*self._replaced.pop())

    def prepare(self) -> None:
        """Each process would spend half a second on this hash of Triton's installation."""
        self._locks.shared_value(self._hash_installation)

    def become_worker(self, is_silent: Callable[[], bool]) -> None:
        self._worker = triton_worker.TritonWorker(is_silent)
        with self._locks.trying("Triton's utilities") as is_first:
            if is_first:
                triton_worker.build_utilities()
        self.prepare()

    def resolve(self, recipe: str) -> Kernel:
        if triton_state.is_watched():
            raise Unsupported("the suite watches its compiles")
        return TritonKernel.from_recipe(recipe)

    @contextlib.contextmanager
    def _expecting(self, kernel: TritonKernel | None) -> Iterator[None]:
        former = self._thread.conditions
        self._thread.conditions = kernel.conditions if kernel else None
        try:
            yield
        finally:
            self._thread.conditions = former

    def compile(self, kernel: Kernel) -> None:
        assert isinstance(kernel, TritonKernel)
        with self._expecting(kernel):
            if self._worker:
                self._worker.compile(kernel)
            else:
                kernel.compile()

    def _on_lookup(self, original: Any, manager: Any, *arguments: Any) -> Any:
        is_usable = suits(manager.cache_dir, self._thread.conditions)
        return original(manager, *arguments) if is_usable else None

    def _on_store(self, original: Any, manager: Any, *arguments: Any) -> Any:
        if self._worker:
            self._worker.before_caching(manager)
        stored = original(manager, *arguments)
        if not self._worker:
            with contextlib.suppress(FileNotFoundError):
                os.remove(os.path.join(manager.cache_dir, CONDITIONS_FILE))
        return stored

    def _is_followed(self) -> bool:
        is_listening = self._listener.is_listening
        return is_listening and not triton_state.is_watched() and not self._code.is_patched()

    def _describe(self, function: Any, device: object, *parts: Any) -> TritonKernel | None:
        """A test that has changed Triton's settings gets no recipe: the workers have the old."""
        signature, constexprs, options, attrs = parts
        with _dropping_errors():
            is_as_at_start = triton_state.settings() == self._settings
            modules: Container[str] = self._modules if is_as_at_start else ()
            source = function.ASTSource(function, signature, constexprs, attrs)
            kernel = TritonKernel(source, function.device_caches[device][3], options, modules)
            self._loaded[kernel.hash] = _Loaded(kernel.key, kernel.recipe)
            return kernel
        return None

    def _on_compile(self, original: Any, function: Any, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        listed = self._thread.listed if arguments[6:] == (True,) else None
        if len(arguments) < 6 or (listed is None and not self._is_followed()):
            return original(function, *arguments, **keywords)
        _, signature, device, constexprs, options, attrs = arguments[:6]
        kernel = self._describe(function, device, signature, constexprs, options, attrs)
        if listed is not None:
            listed += [kernel] if kernel else []
            return None
        with self._listener.compiling(kernel), self._expecting(kernel):
            return original(function, *arguments, **keywords)

    def _on_build(self, original: Any, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        key = repr((sys.modules["triton.knobs"].cache.dir, arguments, keywords))
        if self._worker:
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
        if configs and configs[0] is others.pop("config", None) and self._is_followed():
            self._listener.tuning(self._list(tuner, configs, arguments, others))
        return original(tuner, *arguments, **keywords)

    def _list(
        self, tuner: Any, configs: Sequence[Any], arguments: Any, keywords: dict[str, Any]
    ) -> list[Kernel]:
        kernels: list[Kernel] = []
        former, self._thread.listed = self._thread.listed, kernels
        try:
            for config in configs:
                with _dropping_errors():
                    if _can_be_listed(tuner, config):
                        chosen = keywords | config.all_kwargs() | {"warmup": True}
                        compiled = tuner.fn.run(*arguments, **chosen)
                        kernels += [self._loaded[compiled.hash]] if compiled else []
        finally:
            self._thread.listed = former
        return kernels
