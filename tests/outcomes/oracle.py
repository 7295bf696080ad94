"""Each test's outcome alone: with no gate, in a fresh process, on an idle card of the largest size.

That card frees at once. On one that frees late, an ungated test would race with its own frees.
"""

import hashlib
import json
import os
from pathlib import Path

from machine import GIB, Card
from reports import read_ctest, read_junit
from rig import BUILD, PATIENCE
from runs import rig_with, run
from suite import PYTHON

CACHE = BUILD / "outcomes"
LONE_TESTS = Path(__file__).with_name("lone_tests.py")


def run_pytest_cases(rig, names):
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = run(rig, [PYTHON, LONE_TESTS, *names], PATIENCE, env)
    for name in names:
        yield name, read_junit(rig.work / f"{name}.xml"), result


def run_ctest_cases(rig, names):
    for name in names:
        result = run(rig, ["ctest", "--output-on-failure", "-R", f"^{name}$"], PATIENCE)
        yield name, read_ctest(result.output), result


def measure(plan, card):
    run_cases = run_ctest_cases if plan.runner == "ctest" else run_pytest_cases
    outcomes = {}
    with rig_with(plan.files, [card]) as rig:
        for name, reported, result in run_cases(rig, [case.name for case in plan.cases]):
            is_sound = list(reported) == [name] and len(reported[name]) == 1
            assert is_sound, f"alone, {name} reported {reported}:\n{result.output}"
            outcomes[name] = reported[name][0]
    return outcomes


def outcomes_alone(plan):
    card = Card(total=max(plan.cards) * GIB)
    key = hashlib.sha256(json.dumps([plan.files, repr(card)]).encode()).hexdigest()
    path = CACHE / f"{key}.json"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(measure(plan, card)))
        draft.replace(path)
    return json.loads(path.read_text())
