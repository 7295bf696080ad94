"""Repeats in a worker what an import did in the parent, where that was undone or went unseen."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence

from . import modules
from .shared import Imported

_OWN_FOLDER = os.path.dirname(__file__) + os.sep


def path_during(imports: Sequence[Imported]) -> list[str]:
    path = list(sys.path)
    for imported in imports:
        path = [*imported.prepended, *path, *imported.appended]
    return path


def repeat(imports: Sequence[Imported]) -> None:
    for imported in imports:
        sys.path[:0] = [path for path in imported.prepended if path not in imported.removed]
        sys.path += [path for path in imported.appended if path not in imported.removed]
        for name, value in imported.written.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        for warning in imported.warnings:
            _warn(warning)
        for stream, text in zip((sys.stdout, sys.stderr), imported.output):
            if text:
                stream.write(text)
    # The filters come last, as a warning that was recorded was not hidden by any of them.
    for imported in imports:
        for action, message, category, module, line in reversed(imported.filters):
            patterns = [getattr(each, "pattern", each) or "" for each in (message, module)]
            warnings.filterwarnings(action, patterns[0], category, patterns[1], line)


def _warn(warning: warnings.WarningMessage) -> None:
    """Filters go by the name of the module that a warning is put down to."""
    file, line = warning.filename, warning.lineno
    if file.startswith(_OWN_FOLDER):  # it was meant for the importing line
        file, line = modules.importing_place(sys._getframe())
    namespaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    names = (each.get("__name__") for each in namespaces if each.get("__file__") == file)
    module = next(names, None) or file.removesuffix(".py")
    warnings.warn_explicit(warning.message, warning.category, file, line, module)


def is_error(warning: warnings.WarningMessage) -> bool:
    """The error would be raised inside the library, which might catch it."""
    with warnings.catch_warnings(record=True):
        try:
            _warn(warning)
        except Exception:
            return True
    return False
