"""One specialisation of a Triton kernel, as an entry of Triton's cache.

Triton's key omits the kernel's bindings and some knobs. So a compile worker leaves a digest of
those in the entry, and a test that has others does not take the entry, but compiles for itself.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Container
from typing import Any

from . import triton_recipes, triton_state
from .triton_references import References

CONDITIONS_FILE = "gpugate-conditions"


def suits(folder: str, conditions: str | None) -> bool:
    """False for an entry that a compile worker has made under other conditions."""
    path = os.path.join(folder, CONDITIONS_FILE)
    with (
        contextlib.suppress(FileNotFoundError, PermissionError),
        open(path, errors="replace") as file,
    ):
        return file.read() == conditions
    return True


class TritonKernel:
    """Raises any exception if the kernel must not be compiled ahead."""

    def __init__(self, source: Any, backend: Any, options: Any, modules: Container[str]) -> None:
        """A recipe may name functions of the `modules`."""
        self.source, self.backend, self.options = source, backend, options
        self._modules = modules
        if getattr(options, "ir_override", None):
            raise ValueError("the key does not cover the file's contents")
        references = References(source.fn, tuple(source.constants.values()))
        conditions = repr((references.bindings, triton_state.compilers_knobs()))
        self.conditions = hashlib.sha256(conditions.encode()).hexdigest()
        self.hash = self._hash(references)
        cache = sys.modules["triton.runtime.cache"]
        self.key: str = os.path.join(cache.knobs.cache.dir, cache._base32(self.hash))

    def _hash(self, references: References) -> str:
        variables = sys.modules["triton._C.libtriton"].get_cache_invalidating_env_vars()
        get_key = sys.modules["triton.runtime.cache"].get_cache_key
        try:
            key: str = get_key(self.source, self.backend, self.options, variables)
        except Exception:
            # Triton leaves a placeholder for the key, with which the test would miss this error.
            for function in references.functions:
                if str(function.hash).startswith("recursion:"):
                    function.hash = None
            raise
        return hashlib.sha256(key.encode()).hexdigest()

    @functools.cached_property
    def recipe(self) -> str | None:
        """Only chosen options are kept, because the defaults change with the compiler."""
        source, target = self.source, self.backend.target
        defaults = vars(self.backend.parse_options({}))
        chosen = {k: v for k, v in vars(self.options).items() if v != defaults.get(k)}
        specialisation = triton_recipes.Specialisation(
            source.fn,
            (target.backend, target.arch, target.warp_size),
            tuple(source.signature.values()),
            source.constants,
            source.attrs,
            chosen,
        )
        return triton_recipes.write(specialisation, self._modules)

    @classmethod
    def from_recipe(cls, recipe: str) -> TritonKernel:
        wanted = triton_recipes.read(recipe)
        compiler = sys.modules["triton.compiler.compiler"]
        names = wanted.function.arg_names
        if len(names) != len(wanted.types):
            raise ValueError("the kernel has other parameters now")
        signature = dict(zip(names, wanted.types))
        source = compiler.ASTSource(wanted.function, signature, wanted.constants, wanted.attributes)
        backend = compiler.make_backend(compiler.GPUTarget(*wanted.target))
        return cls(source, backend, backend.parse_options(wanted.options), ())

    def is_cached(self) -> bool:
        """Triton writes this file last."""
        group = os.path.join(self.key, f"__grp__{self.source.name[:150]}.json")
        return os.path.exists(group) and suits(self.key, self.conditions)

    def compile(self) -> Any:
        compiler = sys.modules["triton.compiler.compiler"]
        return compiler.compile(self.source, target=self.backend.target, options=vars(self.options))
