"""scripts/check_layers.py finds each kind of violation in a small made-up tree."""

import runpy
import subprocess
import sys

import pytest
from rig import ROOT

SCRIPT = ROOT / "scripts/check_layers.py"

# This tree keeps every rule, and has a near miss of each.
TREE = {
    "util/spawn.h": "",
    "util/spawn.c": '#include "util/spawn.h"\nint spawn(void) { return fork(); }\n',
    "util/log.c": '#include <stdio.h>\n/* fork() */ char *s = "vfork()"; int f(int at_fork());\n',
    "core/types.h": "",
    "core/ledger/model.h": '#include "core/types.h"\n',
    "core/policy/banker.h": '#include "core/ledger/model.h"\n',
    "core/policy/banker.c": '#include "core/policy/banker.h"\n',
    "core/core.h": '#include "core/types.h"\n',
    "core/core.c": '#include "core/core.h"\n#include "core/policy/banker.h"\n',
    "core/view.h": '#include "core/core.h"\n',
    "client/address.h": "",
    "client/state.h": "",
    "store/store.h": '#include "client/address.h"\n',
    "daemon/peer.h": '#include "core/view.h"\n',
    "daemon/tasks.h": '#include "daemon/peer.h"\n',
    "daemon/daemon.h": '#include "daemon/tasks.h"\n',
    "daemon/daemon.c": '#include "daemon/daemon.h"\n#include "store/store.h"\n',
    "supervise/child.h": '#include "util/spawn.h"\n',
    "jobs/runner.h": '#include "supervise/child.h"\n',
}


def write_tree(root, additions):
    for name, text in {**TREE, **additions}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def check(root):
    result = subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)
    assert not result.stderr
    return result.returncode, result.stdout.splitlines()


def test_a_tree_that_keeps_the_rules_passes(tmp_path):
    write_tree(tmp_path, {})
    assert check(tmp_path) == (0, [])


def test_an_empty_tree_fails(tmp_path):
    assert check(tmp_path) == (1, [f"{tmp_path}: no C files"])


@pytest.mark.parametrize(
    ("file", "text", "violation"),
    [
        (
            "util/a.c",
            '\n#include "store/store.h"',
            "util/a.c:2: util may not include store/store.h",
        ),
        ("util/a.c", "#include <store/store.h>", "util/a.c:1: util may not include store/store.h"),
        ("util/a.c", '#include "../store/store.h"', "util/a.c:1: util may not include store/"),
        ("core/ledger/a.c", '#include "core/core.h"', "core/ledger/a.c:1: core/ledger may not"),
        ("core/types.h", '#include "core/ledger/model.h"', "core/types.h:1: core/types.h may not"),
        ("store/a.c", '#include "client/state.h"', "store/a.c:1: store may not include client/"),
        ("extra/a.c", "", "extra/a.c:1: the folder extra has no row"),
        ("daemon/extra/a.c", "", "daemon/extra/a.c:1: the folder daemon/extra has no row"),
        ("daemon/a.c", '#include "core/types.h"', "daemon/a.c:1: core/types.h is private"),
        (
            "daemon/a.c",
            '#include "core/ledger/model.h"',
            "daemon/a.c:1: core/ledger/model.h is pri",
        ),
        (
            "store/store.c",
            '#include "jobs/runner.h"',
            "daemon/daemon.c:2: the daemon depends on store/store -> jobs/runner",
        ),
        (
            "daemon/a.c",
            '#include "supervise/child.h"',
            "daemon/a.c:1: the daemon depends on supervise/child",
        ),
        (
            "daemon/peer.c",
            '#include "daemon/daemon.h"',
            "daemon/peer.c:1: include cycle: daemon/peer -> daemon/daemon -> daemon/tasks",
        ),
        (
            "core/policy/banker.c",
            '#include "core/core.h"',
            "core/core.c:2: include cycle: core/core -> core/policy/banker -> core/core",
        ),
        *(
            (
                "jobs/a.c",
                f"/*\n*/\nx = {call} (y);",
                f"jobs/a.c:3: only util/spawn.c may call {call}",
            )
            for call in ("fork", "vfork", "posix_spawn", "posix_spawnp", "uv_spawn")
        ),
    ],
)
def test_a_violation_is_named_with_its_file_and_line(tmp_path, file, text, violation):
    write_tree(tmp_path, {file: text})
    status, lines = check(tmp_path)
    assert status == 1
    assert any(line.startswith(violation) for line in lines), lines


def test_a_row_of_the_table_may_name_only_rows_above_it():
    script = runpy.run_path(str(SCRIPT))
    assert list(script["check_table"]({})) == []
    script["LAYERS"]["wire"] += " daemon"
    assert list(script["check_table"]({})) == [
        "LAYERS: the row of wire names daemon, which is not a row above it"
    ]
