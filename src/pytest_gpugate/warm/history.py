"""What earlier runs of a suite learned about its imports.

This is a cache in the user's state folder, and not in the daemon, which other users may share. An
entry lapses when a source file that it rests on changes. A file that cannot be read counts as
empty, because nothing here is believed without a check.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Callable, NamedTuple, Union

_KEPT_SECONDS = 30 * 24 * 3600


class Unshared(NamedTuple):
    """Each worker has to import `module` itself."""

    module: str
    reason: str
    files: tuple[str, ...]


class Made(NamedTuple):
    """A worker imported `module` from this line, whether or not the source shows that."""

    module: str
    line: int
    files: tuple[str]


class Skipped(NamedTuple):
    """The parent must not try this import of the file's: it fails, or workers do not reach it."""

    target: str
    files: tuple[str]


class NotAhead(NamedTuple):
    """The controller must not import libraries before its conftests do."""

    files: tuple[str, ...]


Entry = Union[Unshared, Made, Skipped, NotAhead]
_KINDS: dict[str, Callable[..., Entry]] = {
    kind.__name__: kind for kind in (Unshared, Made, Skipped, NotAhead)
}


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def _folder() -> Path:
    """The same folder as config_state_folder() in config/config.c."""
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(os.environ.get("GPUGATE_STATE_DIR") or f"{base}/gpugate", "imports").absolute()


class History:
    def __init__(self, *key: object) -> None:
        self.unshared: dict[str, Unshared] = {}
        self.skipped: set[Skipped] = set()
        self.made: dict[str, set[Made]] = {}  # by file
        self.not_ahead: set[NotAhead] = set()
        self._path = _folder() / f"{_digest(repr((sys.executable, key)).encode())}.json"
        self._digests: dict[str, str] = {}
        with contextlib.suppress(Exception):
            self.add(self._read())

    def _digest_of(self, file: str) -> str:
        if file not in self._digests:
            self._digests[file] = ""
            with contextlib.suppress(OSError):
                self._digests[file] = _digest(Path(file).read_bytes())
        return self._digests[file]

    def _read(self) -> list[Entry]:
        document = json.loads(self._path.read_bytes())
        current = {file for file, was in document["files"].items() if was == self._digest_of(file)}
        entries: list[Entry] = []
        for kind, *fields, files in document["entries"]:
            entry = _KINDS[kind](*fields, tuple(files))
            types = [str, int] if isinstance(entry, Made) else [str] * len(fields)
            if list(map(type, fields)) == types and files and current.issuperset(files):
                entries.append(entry)
        return entries

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Unshared):
                self.unshared.setdefault(entry.module, entry)
            elif isinstance(entry, Made):
                self.made.setdefault(entry.files[0], set()).add(entry)
            elif isinstance(entry, Skipped):
                self.skipped.add(entry)
            else:
                self.not_ahead.add(entry)

    def entries(self) -> list[Entry]:
        made = (entry for entries in self.made.values() for entry in entries)
        return [*self.unshared.values(), *self.skipped, *self.not_ahead, *made]

    def save(self) -> None:
        """Also removes the records of suites that have not run for a month."""
        entries = self.entries()
        document = {
            "files": {file: self._digest_of(file) for entry in entries for file in entry.files},
            "entries": [[type(entry).__name__, *entry] for entry in entries],
        }
        with contextlib.suppress(OSError):
            self._path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            draft = self._path.with_suffix(f".{os.getpid()}")
            draft.write_text(json.dumps(document))
            draft.replace(self._path)
            for other in self._path.parent.iterdir():
                if time.time() - other.stat().st_mtime > _KEPT_SECONDS:
                    other.unlink()
