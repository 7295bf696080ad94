"""Finds modules without importing them, and intercepts imports."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import posix
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, Callable, NamedTuple, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Place(NamedTuple):
    """A line of a source file. The line is 0 if it is not known."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        file = self.file.removeprefix(os.getcwd() + os.sep).rpartition("-packages/")[2]
        return f"{file}:{self.line}" if self.line else file


def is_installed(path: str) -> bool:
    return "/site-packages/" in f"{path}/" or "/dist-packages/" in f"{path}/"


def _has_compiled_code(path: str) -> bool:
    """Avoids the functions of `os`, which may be spied on."""
    with contextlib.suppress(OSError), posix.scandir(path) as entries:
        return any(
            _has_compiled_code(each.path)
            if each.is_dir(follow_symlinks=False)
            else each.name.endswith(".so")
            for each in entries
        )
    return path.endswith(".so")


@functools.cache
def is_local(location: str) -> bool:
    """A package with compiled code is taken for a library wherever it is, as in a build folder."""
    return not is_installed(location) and not _has_compiled_code(home(location))


def is_standard_file(path: str) -> bool:
    return path.startswith(os.path.dirname(os.__file__)) and not is_installed(path)


def _list_standard_library() -> frozenset[str]:
    folders = filter(is_standard_file, sys.path)
    files = [file for folder in filter(os.path.isdir, folders) for file in os.listdir(folder)]
    # Suites often have a package called `test`, which hides the standard library's.
    return frozenset(package_of(name) for name in (*sys.builtin_module_names, *files)) - {"test"}


def package_of(name: str) -> str:
    return name.partition(".")[0]


_STANDARD_LIBRARY = _list_standard_library()


def is_standard(name: str) -> bool:
    """The standard library and this plugin are neither watched nor held back."""
    return package_of(name) in _STANDARD_LIBRARY or package_of(name) == package_of(__name__)


def location(spec: ModuleSpec | None) -> str:
    """A module's file, a namespace package's first folder, or nothing."""
    if spec is None:
        return ""
    return spec.origin or next(iter(spec.submodule_search_locations or ()), "")


def home(location: str) -> str:
    """A package's folder, or another module's file."""
    return location.removesuffix("/__init__.py")


def attributes(value: object) -> dict[str, Any]:
    """Runs no Python code of the object's, which may be a proxy that loads something."""
    for kind in type(value).__mro__:
        descriptor = vars(kind).get("__dict__")
        if isinstance(descriptor, (GetSetDescriptorType, MemberDescriptorType)):
            with contextlib.suppress(Exception):
                found: dict[str, Any] = descriptor.__get__(value)
                return {} if found is None else found
    return {}


def is_definition(value: object) -> bool:
    return issubclass(type(value), (type, FunctionType))


def locate(package: str, path: Sequence[str] | None = None) -> str:
    """Asks no import hook, because some import a module when they are asked about it."""
    return location(PathFinder.find_spec(package, path))


def importing_place(frame: FrameType | None) -> Place:
    """The line of a module's top level, or of a conftest's hook, that led to `frame`."""
    while frame is not None:
        code = frame.f_code
        if code.co_name == "<module>" or code.co_filename.endswith("/conftest.py"):
            return Place(code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return Place("")


@contextlib.contextmanager
def replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    """A replacement that a library has wrapped in turn stays, so it must work ever after."""
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if getattr(owner, name) is replacement:
            setattr(owner, name, original)


def as_importlibs(function: _Function) -> _Function:
    """Makes tracebacks and warnings skip the function's frames, as they skip importlib's."""
    function.__code__ = function.__code__.replace(co_filename="<frozen importlib._bootstrap>")
    return function


def intercepted_imports(
    around: Callable[[str], AbstractContextManager[None]],
) -> AbstractContextManager[None]:
    """Runs each import of a module that sys.modules lacks inside `around(name)`."""
    machinery = vars(importlib)["_bootstrap"]
    original = machinery._find_and_load

    @as_importlibs
    def find_and_load(name: str, import_: Callable[[str], object]) -> object:
        parent = name.rpartition(".")[0]
        # importlib would import the parent as a part of its child.
        if parent and parent not in sys.modules and name not in sys.modules:
            import_(parent)
        with around(name):
            return original(name, import_)

    return replaced(machinery, "_find_and_load", find_and_load)
