"""Lists the conftests and test modules that pytest will load, without loading any."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

import pytest


def _anchors(config: pytest.Config, arguments: Iterable[object]) -> list[Path]:
    start = config.invocation_params.dir
    paths = (os.path.abspath(start / str(each).partition("::")[0]) for each in arguments)
    return [Path(path) for path in paths if os.path.exists(path)]


def _conftests_down_to(config: pytest.Config, folder: Path) -> list[Path]:
    options = config.known_args_namespace
    if options.noconftest:
        return []
    top = Path(os.path.abspath(config.invocation_params.dir / (options.confcutdir or ".")))
    folders = [each for each in (*reversed(folder.parents), folder) if each not in top.parents]
    return [each / "conftest.py" for each in folders if os.path.isfile(each / "conftest.py")]


def initial_conftests(config: pytest.Config) -> list[Path]:
    """The conftests that pytest loads before it parses its command line, in every process."""
    anchors = _anchors(config, config.known_args_namespace.file_or_dir)
    if not anchors and config.invocation_params.dir == config.rootpath:
        anchors = _anchors(config, config.getini("testpaths"))
    folders = []
    for anchor in anchors or [config.invocation_params.dir]:
        if anchor.is_dir():
            folders += [anchor, *filter(os.path.isdir, sorted(anchor.glob("test*")))]
        else:
            folders.append(anchor.parent)
    return list(dict.fromkeys(f for folder in folders for f in _conftests_down_to(config, folder)))


def _matches(path: Path, patterns: Iterable[str]) -> bool:
    return any(
        fnmatch.fnmatch(str(path), f"*{each}") if "/" in each else fnmatch.fnmatch(path.name, each)
        for each in patterns
    )


def _test_modules(config: pytest.Config, path: Path, ignored: list[str]) -> Iterator[Path]:
    try:
        entries = sorted(path.iterdir())
    except OSError:
        return
    for entry in entries:
        if any(fnmatch.fnmatch(str(entry), pattern) for pattern in ignored):
            continue
        if not os.path.isdir(entry):
            if entry.suffix == ".py" and _matches(entry, config.getini("python_files")):
                yield entry
        elif not (
            entry.is_symlink()
            or _matches(entry, config.getini("norecursedirs"))
            or os.path.exists(entry / "pyvenv.cfg")
        ):
            yield from _test_modules(config, entry, ignored)


def all_files(config: pytest.Config) -> list[Path]:
    """In pytest's order, or close to it."""
    files = initial_conftests(config)
    if config.getoption("lf", False):  # pytest then leaves out the files that had no failure
        return files
    ignoring = (config.getoption(name, None) or () for name in ("ignore", "ignore_glob"))
    ignored = [os.path.abspath(each) for patterns in ignoring for each in patterns]
    folder = None
    for anchor in _anchors(config, config.args):
        for module in _test_modules(config, anchor, ignored) if anchor.is_dir() else [anchor]:
            if module.parent != folder:
                folder = module.parent
                files += _conftests_down_to(config, folder)
            files.append(module)
    return [file for file in dict.fromkeys(files) if file.suffix == ".py"]


def sure_to_load(files: list[Path], loaded_before: Container[str]) -> list[Path]:
    """Below a conftest that has pytest ignore some files, only an earlier run can tell which."""
    doubtful: set[Path] = set()
    sure = []
    for file in files:
        if doubtful.isdisjoint(file.parents) or str(file) in loaded_before:
            sure.append(file)
        if file.name == "conftest.py" and os.access(file, os.R_OK):
            text = file.read_bytes()
            if b"collect_ignore" in text or b"pytest_ignore_collect" in text:
                doubtful.add(file.parent)
    return sure
