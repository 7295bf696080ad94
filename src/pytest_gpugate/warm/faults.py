"""The imports that are under way, and the faults that are laid to them."""

from __future__ import annotations

import sys
import threading
from typing import NamedTuple

from . import modules
from .modules import Place
from .shared import Imported


class Fault(NamedTuple):
    imports: list[Imported]  # none of these can be shared
    reason: str


class Act(NamedTuple):
    """Something that may turn out to be a fault, with the imports that were under way."""

    imports: list[Imported]
    line: int = 0

    def fault(self, what: str) -> Fault:
        place = Place(self.imports[-1].file, self.line) if self.imports else "the import"
        return Fault(self.imports, f"{place} {what}")


class Stack(list[Imported]):
    """Outermost first."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def is_this_threads(self) -> bool:
        return threading.get_ident() == self._thread

    def current(self) -> Imported | None:
        return self[-1] if self and self.is_this_threads() else None

    def act(self) -> Act:
        place = modules.importing_place(sys._getframe())
        is_own = place.file == getattr(sys.modules.get(self[-1].name), "__file__", None)
        return Act(list(self), place.line if is_own else 0)
