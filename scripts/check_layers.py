#!/usr/bin/env python3
"""Checks the includes between the C folders, and that one file starts all processes.

Usage: check_layers.py [SOURCE_FOLDER]. Prints each violation as FILE:LINE: MESSAGE, and exits with
status 1 if there is any. A module is a .c file together with the header of the same name.
"""

from __future__ import annotations

import collections
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# The folders of src/, lowest first, each with the folders or single headers that it may include. A
# row may name only what is above it. core/types.h has a row, as it lies below the rest of the core.
LAYERS = {
    "util": "",
    "wire": "util",
    "client": "util wire",
    "gate": "util client/private.h",
    "core/types.h": "util wire",
    "core/ledger": "util wire core/types.h",
    "core/policy": "util wire core/types.h core/ledger",
    "core": "util wire core/types.h core/ledger core/policy",
    "config": "util wire client/address.h",
    "store": "util client/address.h core",
    "shard": "util store",
    "gpu": "util config",
    "sim": "util core store",
    "report": "util wire core store shard sim",
    "daemon": "util wire client/address.h core config store gpu",
    "supervise": "util wire client gpu",
    "jobs": "util wire client/private.h core config shard report supervise",
    "ctest": "util wire shard report supervise",
    "gtest": "util wire report supervise",
    "slurm": "util client config store shard supervise jobs",
    "doctor": "util client config gpu report supervise",
    "cli": "util wire client config store shard gpu sim report daemon supervise jobs ctest gtest "
    "slurm doctor",
}
CORE_INTERFACE = ("core/core.h", "core/view.h")
HIDDEN_FROM_DAEMON = ("jobs", "supervise")
SPAWNER = "util/spawn.c"

C_SUFFIXES = (".c", ".h", ".def", ".S")
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.MULTILINE)
SPAWN_CALL = re.compile(r"\b(v?fork|posix_spawnp?|uv_spawn|popen|system)\s*\(")
COMMENT_OR_LITERAL = re.compile(
    r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'""", re.DOTALL
)


class Include(NamedTuple):
    file: str
    line: int
    header: str

    def violation(self, message: str) -> str:
        return f"{self.file}:{self.line}: {message}"


def layer_of(file: str) -> str:
    return file if file in LAYERS else Path(file).parent.as_posix()


def module_of(file: str) -> str:
    return re.sub(r"\.[ch]$", "", file)


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def find_includes(root: Path, sources: dict[str, str]) -> Iterator[Include]:
    """Yields the includes of files under `root`, which the compiler looks for in two places."""
    for file, text in sources.items():
        for match in INCLUDE.finditer(text):
            for folder in ((root / file).parent, root):
                header = (folder / match[1]).resolve()
                if header.is_file() and root in header.parents:
                    yield Include(file, line_of(match), header.relative_to(root).as_posix())
                    break


def check_table(sources: dict[str, str]) -> Iterator[str]:
    rows = list(LAYERS)
    for index, layer in enumerate(rows):
        for other in LAYERS[layer].split():
            if (layer_of(other) if other.endswith(".h") else other) not in rows[:index]:
                yield f"LAYERS: the row of {layer} names {other}, which is not a row above it"
    for file in sources:
        if layer_of(file) not in LAYERS:
            yield f"{file}:1: the folder {layer_of(file)} has no row in LAYERS"


def check_order(includes: list[Include]) -> Iterator[str]:
    for include in includes:
        layer = layer_of(include.file)
        allowed = {layer, *LAYERS.get(layer, "").split()}
        enters_core = include.header.startswith("core/") and not include.file.startswith("core/")
        if enters_core and include.header not in CORE_INTERFACE:
            yield include.violation(
                f"{include.header} is private to the core; use {' or '.join(CORE_INTERFACE)}"
            )
        elif include.header not in allowed and layer_of(include.header) not in allowed:
            yield include.violation(f"{layer} may not include {include.header}")


class ModuleGraph:
    def __init__(self, includes: list[Include]) -> None:
        self._edges: dict[str, list[Include]] = collections.defaultdict(list)
        for include in includes:
            if module_of(include.file) != module_of(include.header):
                self._edges[module_of(include.file)].append(include)

    def includes(self) -> Iterator[Include]:
        for includes in list(self._edges.values()):
            yield from includes

    def paths_from(self, start: str) -> dict[str, list[str]]:
        """Maps each module that `start` reaches to a shortest path there, both ends included."""
        paths = {start: [start]}
        queue = [start]
        for module in queue:
            for include in self._edges[module]:
                other = module_of(include.header)
                if other not in paths:
                    paths[other] = [*paths[module], other]
                    queue.append(other)
        return paths


def check_cycles(graph: ModuleGraph) -> Iterator[str]:
    for include in graph.includes():
        module = module_of(include.file)
        path = graph.paths_from(module_of(include.header)).get(module)
        if path:
            yield include.violation(f"include cycle: {' -> '.join([module, *path])}")


def check_daemon(graph: ModuleGraph) -> Iterator[str]:
    for include in graph.includes():
        if layer_of(include.file) != "daemon" or layer_of(include.header) == "daemon":
            continue
        for module, path in graph.paths_from(module_of(include.header)).items():
            if layer_of(module) in HIDDEN_FROM_DAEMON:
                yield include.violation(f"the daemon depends on {' -> '.join(path)}")
                break


def check_spawns(sources: dict[str, str]) -> Iterator[str]:
    for file, text in sources.items():
        if file == SPAWNER:
            continue
        code = COMMENT_OR_LITERAL.sub(lambda match: " " + "\n" * match[0].count("\n"), text)
        for match in SPAWN_CALL.finditer(code):
            yield f"{file}:{line_of(match)}: only {SPAWNER} may call {match[1]}()"


def check(root: Path) -> list[str]:
    sources = {
        path.relative_to(root).as_posix(): path.read_text(encoding="utf-8")
        for path in sorted(root.rglob("*"))
        if path.suffix in C_SUFFIXES
    }
    if not sources:
        return [f"{root}: no C files"]
    includes = list(find_includes(root, sources))
    graph = ModuleGraph(includes)
    return [
        *check_table(sources),
        *check_order(includes),
        *check_cycles(graph),
        *check_daemon(graph),
        *check_spawns(sources),
    ]


def main() -> int:
    root = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[1] / "src"
    violations = check(root.resolve())
    for violation in violations:
        print(violation)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
