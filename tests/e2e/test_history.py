"""History, traces and the simulator."""

import json
import sqlite3
import subprocess

import pytest
from jobs import results, run_jobs
from machine import GIB
from rig import ROOT, wait_for
from suite import assert_passed, notes, pytest_command, run_gated, write_suite

LIGER = ROOT / "tests/traces/liger.jsonl"
SIZED = """
@pytest.mark.parametrize("gib", [1, 4, 2])
def test_it(gib):
    memory = torch.empty(gib * int(os.environ.get("SCALE", 1)))
    note(gib)
"""


def peaks(rig, *arguments):
    return {
        name.split("::")[-1]: r["peak_bytes"] / GIB for name, r in rig.history(*arguments).items()
    }


def test_peaks_are_learned_and_relearned(rig):
    write_suite(rig, SIZED)
    for scale in (2, 3, 1):
        assert_passed(rig, run_gated(rig, "-n", "1", env={"SCALE": str(scale)}), 3)
        assert peaks(rig) == {f"test_it[{gib}]": gib * scale for gib in (1, 2, 4)}


def test_a_new_test_borrows_its_claim_from_its_siblings(rig):
    source = """
        @pytest.mark.parametrize("gib", [{}])
        def test_it(gib):
            first = torch.empty(gib)
            note("first")
            until(lambda: gib == 1 or "seen" in notes())
            second = torch.empty(2 * gib)
        """
    write_suite(rig, source.format(1))
    run_gated(rig)
    write_suite(rig, source.format(1.5))
    process = rig.start(rig.gated(pytest_command()))
    wait_for(lambda: len(notes(rig)) == 2)
    assert rig.status()["lanes"][0]["memory"][0]["claim_bytes"] == 4.5 * GIB
    rig.write("notes", "seen\n")
    assert_passed(rig, rig.finish(process), 1)


def test_history_follows_the_remote_not_the_folder(rig):
    remotes = {
        "one": "https://secret@example.org/team/kernels.git",
        "two": "git@example.org:team/kernels",
        "other": "https://example.org/team/other",
    }
    for name, url in remotes.items():
        subprocess.run(["git", "init", "-q", rig.work / name], check=True)
        subprocess.run(["git", "remote", "add", "origin", url], cwd=rig.work / name, check=True)
    rig.run(rig.gated(rig.program("linear 1024"), "--name", "gemm"), cwd=rig.work / "one")
    assert "gemm" in rig.gpugate("history", cwd=rig.work / "two").stdout
    assert "No history" in rig.gpugate("history", cwd=rig.work / "other").stdout
    assert rig.history("--all-projects")["gemm"]["project"] == "example.org/team/kernels"


@pytest.mark.native
def test_a_jobs_compile_time_is_learned_and_exported(rig):
    run_jobs(rig, {"name": "a", "compile": "sleep 0.1", "run": "true"})
    rig.gpugate("history", "export", "saved.jsonl")
    rig.gpugate("history", "forget")
    rig.gpugate("history", "import", "saved.jsonl")
    assert rig.history()["a"]["compile_ms"] == results(rig)["a"]["compile_ms"] >= 100


@pytest.mark.native
def test_import_export_and_forget_and_all_of_it_survives_a_restart(rig):
    assert rig.gpugate("history", "import", LIGER).stdout == "Imported 508 tests.\n"
    before = rig.history()
    assert len(before) == 508
    assert rig.gpugate("history", "export", "saved.jsonl").returncode == 0
    forgotten = json.loads(rig.gpugate("history", "forget", "test_jsd.py", "--json").stdout)[
        "tests"
    ]
    assert forgotten == sum("test_jsd.py" in name for name in before) > 0
    rig.stop_daemon()
    assert len(rig.start_daemon().history()) == 508 - forgotten
    rig.gpugate("history", "forget")
    rig.gpugate("history", "import", "-", stdin=(rig.work / "saved.jsonl").read_bytes())
    assert rig.history() == before
    rig.gpugate("history", "import", "--project", "renamed", "saved.jsonl")
    assert len(rig.history("--project", "renamed")) == 508


@pytest.mark.native
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"test": "b", "ms": 1', "expected near end of file"),
        ('{"ms": 1, "events": []}', "the test's name"),
        ('{"test": "b", "ms": -1, "events": []}', '"ms" must be'),
        ('{"test": "b", "ms": 1, "compile_ms": "2s", "events": []}', '"compile_ms" must be'),
        ('{"test": "b", "ms": 1, "events": [[1]]}', "event 1 is not [ms, bytes]"),
    ],
)
def test_a_bad_line_refuses_the_whole_file(rig, line, cause):
    rig.write("bad.jsonl", f'{{"test": "a", "ms": 1, "events": []}}\n\n{line}\n')
    for command in (["history", "import"], ["simulate"]):
        result = rig.gpugate(*command, "bad.jsonl")
        assert result.returncode == 2
        assert "bad.jsonl, line 3: " in result.stderr
        assert cause in result.stderr
    assert rig.history() == {}


@pytest.mark.native
def test_its_size_is_bounded(make_rig):
    rig = make_rig(history_max_tests=50).start_daemon()
    rig.gpugate("history", "import", LIGER)
    assert len(rig.history()) == 50


@pytest.mark.native
def test_a_damaged_database_is_kept_aside(make_rig):
    rig = make_rig()
    (rig.folder / "state").mkdir()
    (rig.folder / "state/history.db").write_text("not a database" * 100)
    rig.start_daemon().run(rig.gated(rig.program("linear 1"), "--name", "works"))
    assert list(rig.history()) == ["works"]
    [kept] = (rig.folder / "state").glob("history.db.damaged-*")
    assert kept.read_text() == "not a database" * 100


@pytest.mark.native
def test_a_later_versions_database_is_left_alone(make_rig):
    rig = make_rig()
    path = rig.folder / "state/history.db"
    path.parent.mkdir()
    database = sqlite3.connect(path)
    database.execute("PRAGMA user_version = 99")
    database.close()
    before = path.read_bytes()
    assert rig.start_daemon().run(rig.gated(rig.program("linear 1"))).returncode == 0
    assert "written by a newer gpugate" in rig.gpugate("history").stderr
    assert path.read_bytes() == before


def simulate(rig, *arguments):
    result = rig.gpugate("simulate", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_recorded_trace_holds_this_run_alone_and_replays(rig):
    rig.run(rig.gated(rig.program("linear 1024")))
    write_suite(rig, SIZED)
    rig.run(rig.gated(pytest_command("-n", "2"), "--trace", "trace.jsonl"))
    records = [json.loads(line) for line in (rig.work / "trace.jsonl").read_text().splitlines()]
    assert sorted([change for _, change in record["events"]] for record in records) == [
        [gib * GIB, -gib * GIB] for gib in (1, 2, 4)
    ]
    assert simulate(rig, "trace.jsonl")["too_large"] == 0
    assert simulate(rig, "trace.jsonl", "--card", "4G")["too_large"] == 1


@pytest.mark.native
def test_the_policy_keeps_its_speed_on_a_recorded_suite(rig):
    """The simulator's clock is its own, so these figures are the same on every machine."""
    first, second = simulate(rig, LIGER), simulate(rig, LIGER, "--history")
    assert first["lower_bound_ms"] < first["wall_ms"] <= 57_000
    assert first["reruns"] <= 0.03 * first["tests"]
    assert second["wall_ms"] <= 42_000
    assert second["reruns"] == 0
    assert simulate(rig, LIGER, "--card", "48G")["wall_ms"] < second["wall_ms"]
