"""Triton's specialisations as plain data, and back.

A recipe is the text of a Python literal. In it a list stands for an object: its first item says of
which kind. A function is looked up among the modules that are imported, and nothing is called.
"""

from __future__ import annotations

import ast
import math
import sys
from collections.abc import Container
from typing import Any, NamedTuple

_KIND = "triton 1"
_WRAPPERS_MAX = 8


class Specialisation(NamedTuple):
    function: Any
    target: tuple[str, object, int]
    types: tuple[object, ...]  # of the parameters, in order
    constants: dict[tuple[int, ...], object]
    attributes: dict[tuple[int, ...], object]
    options: dict[str, object]  # those that are not the compiler's defaults


def _find_function(module: str, name: str) -> Any:
    """An autotuner or any other wrapper keeps the function in `fn`."""
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = vars(found)[part]
    for _ in range(_WRAPPERS_MAX):
        if type(found) is sys.modules["triton.runtime.jit"].JITFunction:
            return found
        found = vars(found)["fn"]
    raise KeyError(name)


def _encode(value: Any, modules: Container[str]) -> object:
    language, kind = sys.modules["triton.language"], type(value)
    if kind is float and not math.isfinite(value):
        return ["float", str(value)]
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is tuple:
        return tuple(_encode(item, modules) for item in value)
    if kind is dict:
        return {key: _encode(item, modules) for key, item in value.items()}
    if kind is list:
        return ["list", *(_encode(item, modules) for item in value)]
    if kind is language.dtype:
        return ["dtype", value.name]
    if kind is language.constexpr:
        return ["constexpr", _encode(value.value, modules)]
    module, name = value.__module__, value.__qualname__
    if module not in modules or _find_function(module, name) is not value:
        raise KeyError(name)
    return ["function", module, name]


def _decode(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_decode, value))
    if isinstance(value, dict):
        return {key: _decode(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    language = sys.modules["triton.language"]
    makers: dict[str, Any] = {
        "float": float,
        "list": lambda *items: list(items),
        "dtype": language.dtype,
        "constexpr": language.constexpr,
        "function": _find_function,
    }
    return makers[value[0]](*map(_decode, value[1:]))


def write(specialisation: Specialisation, modules: Container[str]) -> str | None:
    """Returns None if a value is not plain, or a function is not to be found in those modules."""
    try:
        return repr(_encode((_KIND, *specialisation), modules))
    except (AttributeError, KeyError, TypeError):
        return None


def read(recipe: str) -> Specialisation:
    kind, *fields = _decode(ast.literal_eval(recipe))
    if kind != _KIND:
        raise ValueError(kind)
    return Specialisation(*fields)
