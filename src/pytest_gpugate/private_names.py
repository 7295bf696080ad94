"""Looks for another package's private names, before anything relies on them."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any


def resolve(path: str) -> Any:
    """`path` is "module" or "module:Class". Returns None if there is no such thing."""
    module, _, name = path.partition(":")
    try:
        found = importlib.import_module(module)
    except ImportError:
        return None
    return getattr(found, name, None) if name else found


def has(owner: Any, name: str) -> bool:
    """A class also has the attributes that a constructor of it mentions."""
    constructors = (vars(base).get("__init__") for base in getattr(owner, "__mro__", ()))
    codes = (getattr(constructor, "__code__", None) for constructor in constructors)
    return hasattr(owner, name) or any(code and name in code.co_names for code in codes)


def first_missing(names: Mapping[str, str]) -> str | None:
    """`names` has, by path, the names that must be there, separated by spaces."""
    for path, wanted in names.items():
        owner = resolve(path)
        for name in wanted.split():
            if not has(owner, name):
                return f"{path.replace(':', '.')}.{name}"
    return None
