"""Under the gate each generated test has the outcome that it has alone, and no run hangs."""

from pathlib import Path

import pytest
import rig as rig_module
import settings
from machine import GIB, Card
from oracle import outcomes_alone
from plan import generate
from reports import read_ctest, read_junit
from runs import rig_with, run
from spikes import foreign_spikes
from suite import pytest_command

FAILING_STATUS = {"pytest": 1, "ctest": 8}


@pytest.fixture(autouse=True)
def chosen_build(monkeypatch):
    if settings.GPUGATE:
        monkeypatch.setattr(rig_module, "GPUGATE", Path(settings.GPUGATE).resolve())


def keep(plan, files):
    if settings.KEEP:
        folder = Path(settings.KEEP, f"seed-{plan.seed}")
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)


def run_gated(rig, plan):
    """Returns the run, and the outcomes that it reported."""
    report = rig.work / "report.xml"
    report.unlink(missing_ok=True)
    if plan.runner == "ctest":
        command = [rig_module.GPUGATE, "ctest", "-j", plan.workers, "--output-on-failure"]
    else:
        command = rig.gated(pytest_command("-n", plan.workers, "-v", "-ra", "--tb=short"))
    with foreign_spikes(rig, plan.spikes):
        result = run(rig, command, settings.LIMIT)
    return result, read_ctest(result.output) if plan.runner == "ctest" else read_junit(report)


def differences(plan, alone, result, reported):
    if result.status is None:
        yield f"HANG: no end after {settings.LIMIT:g} s. The tests were:"
        yield from (f"# {case.name}\n{case.source}" for case in plan.cases)
        return
    sources = {case.name: case.source for case in plan.cases}
    for name in sorted(alone.keys() | reported.keys()):
        expected = alone.get(name, "no such test")
        gated = " and ".join(reported.get(name, ["not reported"]))
        if gated != expected:
            yield f"DIFFERS: {name}: {expected} alone, {gated} gated\n{sources.get(name, '')}"
    status = FAILING_STATUS[plan.runner] if {"failed", "error"} & set(alone.values()) else 0
    if result.status != status:
        yield f"STATUS: {result.status}, where the outcomes alone make {status}"


def check_run(rig, plan, alone, label):
    result, reported = run_gated(rig, plan)
    keep(plan, {f"{label}.log": result.output})
    problems = list(differences(plan, alone, result, reported))
    if rig.daemon.poll() is not None:
        rig.daemon = None  # or closing the rig would fail, and hide this report
        problems.append(f"DAEMON ENDED:\n{(rig.folder / 'daemon.stderr').read_text()}")
    if problems:
        replay = f"To replay: make test-outcomes OUTCOME_SEEDS={plan.seed} OUTCOME_KEEP=FOLDER"
        parts = [f"{label}, {plan.describe()}", *problems, "The gated output:", result.output]
        pytest.fail("\n".join([*parts, replay]), pytrace=False)


@pytest.mark.parametrize("seed", settings.SEEDS)
def test_the_same_outcomes_as_alone(seed):
    plan = generate(seed)
    keep(plan, plan.files | {"plan.txt": plan.describe() + "\n"})
    alone = outcomes_alone(plan)
    cards = [Card(total=size * GIB, free_lag=plan.free_lag) for size in plan.cards]
    with rig_with(plan.files, cards) as rig:
        rig.env["GPUGATE_CHECK_INVARIANTS"] = "1"
        rig.start_daemon()
        check_run(rig, plan, alone, "no-history")
        check_run(rig, plan, alone, "with-history")
