"""What a Triton kernel reads from outside its arguments, and whether Triton's key covers that.

The key has the source of each JIT function that the kernel calls, and the value of each constexpr
that it reads by a plain name. The key omits any other value, such as a constexpr that is read as
`module.NAME`. A test may patch such a value, and would then get a kernel that was compiled without
the patch. So only a kernel whose every reference is of a known kind is compiled ahead.

The key also omits which of Triton's own functions or types a name stands for, and the defaults of
the functions that a kernel calls. Those are the kernel's bindings.
"""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

_ABSENT = object()


class Uncovered(Exception):
    """Triton's key does not cover all that the kernel reads."""


def _is_tritons(name: object) -> bool:
    return isinstance(name, str) and name.partition(".")[0] == "triton"


def _defining_module(value: Any) -> object:
    """functools.wraps() gives a function the name of another's module, but not its globals."""
    if isinstance(value, FunctionType):
        return value.__globals__.get("__name__")
    return getattr(value, "__module__", None)


def _paths_in(node: ast.AST) -> Iterator[tuple[str, ...]]:
    """Yields each name that is read, with the attributes that follow it."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield (node.id, *attributes)
    for child in ast.iter_child_nodes(node):
        yield from _paths_in(child)


@functools.lru_cache(maxsize=1024)
def _read_by(source: str) -> tuple[list[tuple[str, ...]], set[str]]:
    """The paths that do not start at a parameter, and the names that the function assigns."""
    function = ast.parse(source).body[0]
    nodes = list(ast.walk(function))
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    assigned = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    paths = {path for part in getattr(function, "body", ()) for path in _paths_in(part)}
    return sorted(path for path in paths if path[0] not in parameters), assigned


class References:
    """Raises Uncovered. A JIT function is never hashed here, which would fix its key too early."""

    def __init__(self, kernel: Any, constants: object) -> None:
        self._callable = sys.modules["triton.runtime.jit"].JITCallable
        self._language = sys.modules["triton.language"]
        self.functions: list[Any] = []
        self.bindings: list[str] = []
        self._add_function(kernel)
        self._add_functions_among(constants)

    def _add_functions_among(self, value: Any) -> None:
        if isinstance(value, self._language.constexpr):
            self._add_functions_among(value.value)
        elif isinstance(value, tuple):
            for item in value:
                self._add_functions_among(item)
        elif isinstance(value, self._callable):
            self._add_function(value)

    def _is_plain(self, value: Any) -> bool:
        if isinstance(value, self._language.constexpr):
            return self._is_plain(value.value)
        if type(value) is tuple:
            return all(map(self._is_plain, value))
        return value is None or type(value) in (bool, int, float, str, self._language.dtype)

    def _add_function(self, function: Any) -> None:
        if any(function is known for known in self.functions):
            return
        # The kernel's own defaults are among its arguments.
        if self.functions and (defaults := function.fn.__defaults__):
            if not self._is_plain(defaults):
                raise Uncovered
            self.bindings.append(f"{function.__name__}{defaults!r}")
        self.functions.append(function)
        paths, assigned = _read_by(function.src)
        scope = function.get_capture_scope()
        for path in paths:
            value = scope.get(path[0], _ABSENT)
            if path[0] not in assigned:
                self._add_reference(path, value)
            elif isinstance(value, (self._language.constexpr, self._callable, ModuleType)):
                raise Uncovered  # the key takes the name for a local, but a branch may not set it

    def _add_reference(self, path: tuple[str, ...], value: Any) -> None:
        owner, name, rest = "", path[0], list(path[1:])
        while isinstance(value, ModuleType) and rest:
            owner, name = value.__name__, rest.pop(0)
            value = vars(value).get(name, _ABSENT)
        if value is _ABSENT:
            is_covered = not owner or _is_tritons(owner)  # a builtin, or an error
        elif isinstance(value, self._language.constexpr):
            is_covered = not owner and self._is_plain(value)
        elif owner == "math" or _is_tritons(_defining_module(value)):
            is_covered = self._add_binding(path, owner, value)
        elif isinstance(value, self._callable) and not rest and not _is_tritons(owner):
            is_covered = True
            self._add_function(value)
        else:
            is_covered = False
        if not is_covered:
            raise Uncovered

    def _add_binding(self, path: tuple[str, ...], owner: str, value: Any) -> bool:
        own_name = getattr(value, "__name__", None) or str(value)
        if own_name == "static_print":  # a test may be looking for what the compile prints
            return False
        self.bindings.append(repr((path, owner, getattr(value, "__module__", ""), own_name)))
        return True
