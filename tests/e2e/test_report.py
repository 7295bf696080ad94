"""`gpugate report`, figures in JUnit, the check against a baseline, and notices of waits."""

import html
import json
import re
import shlex
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import pytest
from jobs import run_jobs, start_waiting, submit
from machine import GIB, MIB
from rig import wait_for
from suite import pytest_command, run_gated, write_suite

native = pytest.mark.native

SUITE = """
    meet("collected", 2)  # or a worker's late start would count as a test's time

    @pytest.mark.parametrize("name", ["<script>", "a|b`*", "c", "d"])
    def test_it(name):
        meet("begun", 2)
        memory = torch.empty(float(os.environ.get("GIB", 14)))
        time.sleep(0.4)
"""


def report(rig, *arguments):
    result = rig.gpugate("report", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_verdicts_are_pytests_own(rig):
    source = """
        @pytest.mark.xfail
        def test_expected():
            assert 0

        @pytest.mark.xfail(strict=True)
        def test_unexpected():
            pass

        @pytest.mark.flaky(reruns=1)
        def test_retried():
            note("ran")
            assert len(notes()) == 2
    """
    write_suite(rig, source)
    run_gated(rig)
    assert [test["verdict"] for test in report(rig)["tests"]] == ["skipped", "failed", "passed"]


def test_a_run_that_calls_no_test_leaves_their_history(rig):
    write_suite(rig, "def test_it(): torch.empty(6)")
    run_gated(rig)
    run_gated(rig, "--setup-plan")
    assert rig.history()["test_suite.py::test_it"]["peak_bytes"] == 6 * GIB


def test_each_form_tells_what_happened(rig):
    write_suite(rig, SUITE)
    run_gated(rig, "-n", "2")
    found = report(rig)
    assert (found["totals"]["verdicts"], found["lanes"]) == ({"passed": 4}, 2)
    assert {test["peak_bytes"] >> 30 for test in found["tests"]} == {14}
    assert (
        found["totals"]["waited_ms"] == sum(ms for t in found["tests"] for _, ms in t["waits"]) > 0
    )
    [card] = found["cards"]
    assert card["peak_used_bytes"] == rig.card.peak
    assert found["bottleneck"]["name"] == "memory"
    gains = {item["change"]: item["percent_saved"] for item in found["what_if"]}
    assert gains["twice the memory"] > gains["twice the cores and workers"]

    cases = list(ElementTree.parse(rig.work / "report.xml").iter("property"))
    figures = [
        [int(p.get("value")) for p in cases if p.get("name") == f"gpugate_{name}"]
        for name in ("peak_bytes", "waited_ms")
    ]
    assert ({peak >> 30 for peak in figures[0]}, sum(figures[1])) == (
        {14},
        found["totals"]["waited_ms"],
    )

    text = rig.gpugate("report", "--trace", "trace.json").stdout
    assert "Bottleneck: memory" in text
    assert "test_it[<script>]" in text
    assert r"test\_it\[a\|b\`\*\] |" in rig.gpugate("report", "--markdown").stdout
    events = json.loads((rig.work / "trace.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "test" for event in events) == 4
    assert (
        sum(e["dur"] for e in events if e.get("cat") == "wait")
        == 1000 * found["totals"]["waited_ms"]
    )
    assert max(e["args"]["used"] for e in events if e["ph"] == "C") == rig.card.peak // MIB


def write_record(rig, tests, *, lanes, gib, foreign_gib=0, context_gib=0.25, waited_ms=0):
    """A made-up run, whose tests each hold this much for a second."""
    card = {"id": "0000:03:00.0", "model": "Made up", "total_bytes": 24 * GIB, "headroom_bytes": 0}
    lines = [
        {
            "version": 1,
            "at": 0,
            "project": "p",
            "cards": [card | {"context_bytes": int(context_gib * GIB)}],
        }
    ]
    for i, name in enumerate(tests):
        size = int(gib * GIB) + i * MIB // 100
        lines.append(
            {
                "test": name,
                "at": i // lanes * 1000,
                "ms": 1000,
                "wall_ms": 1000,
                "waited_ms": waited_ms,
                "waits": [],
            }
            | {"lane": 2 * (i % lanes), "in_worker": True, "verdict": "passed", "discarded": False}
            | {"peak_bytes": size, "events": [[0, size], [1000, -size]]}
        )
    lines.append(
        {"sample": [1000, 0, 20 * GIB, 20 * GIB, foreign_gib * GIB, 0, (20 - foreign_gib) * GIB, 0]}
    )
    folder = rig.folder / f"state/runs/{rig.folder.stat().st_uid}"
    folder.mkdir(parents=True)
    (folder / "7-1.jsonl").write_text("\n".join(map(json.dumps, lines)) + '\n{"test": "torn')


@native
@pytest.mark.parametrize(
    ("bottleneck", "shape"),
    [
        ("CPU", {"gib": 1}),
        ("memory", {"gib": 9}),
        ("turns", {"gib": 1, "waited_ms": 3000}),
        ("foreign use", {"gib": 2, "foreign_gib": 16}),
        ("floors", {"gib": 2, "context_gib": 3}),
    ],
)
def test_the_bottleneck_is_named(rig, bottleneck, shape):
    write_record(rig, [f"t{i}" for i in range(200)], lanes=8, **shape)
    found = report(rig, "7")
    assert found["bottleneck"]["name"] == bottleneck
    assert (found["what_if"][0]["percent_saved"] > 40) == (shape["gib"] == 1)


def open_in_browser(rig, script=""):
    """The page's elements once it, and then the script, have run."""
    page = rig.work / "report.html"
    rig.gpugate("report", "--html", page)
    page.write_text(f"{page.read_text()}<script>{script}</script>")
    browser = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    options = [f"--user-data-dir={rig.folder}/browser", "--dump-dom", page.as_uri()]
    return subprocess.check_output(
        [*browser, *options], text=True, stderr=subprocess.DEVNULL, timeout=180
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
@pytest.mark.slow
def test_the_page_shows_names_as_text_and_sorts_20000_tests(rig):
    hostile = ["<script>", "</script><img src=x onerror=document.body.remove()>", "<!--"]
    write_record(rig, [*hostile, *(f"t{i}" for i in range(19997))], lanes=16, gib=1)
    script = """
        const top = () => [...document.querySelectorAll("#rows td:first-child")].slice(0, 3);
        const seen = [top()];
        document.querySelectorAll("th button")[1].click();
        seen.push(top());
        const { width, height } = byId("lanes");
        const painted = byId("lanes").getContext("2d").getImageData(width / 2, 2, 1, 1).data[3];
        const names = seen.map(cells => cells.map(cell => cell.textContent));
        const result = [names, document.images.length, painted > 0];
        add(document.body, "output", JSON.stringify(result));
    """
    dom = open_in_browser(rig, f"{{{script}}}")
    shown = json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))
    assert shown == [[["t19996", "t19995", "t19994"], hostile], 0, True]


@native
def test_runs_are_numbered_and_one_outlasts_a_daemon_restart(make_rig):
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    rig.start_daemon()
    assert "none of your runs" in rig.gpugate("report").stderr
    rig.gpugate("run", "--name", "first", "true")
    jobs = (
        {"name": "before", "run": "true"},
        {"name": "across", "run": "mkfifo go; cat go", "after": "before"},
    )
    process = start_waiting(rig, *jobs)
    wait_for((rig.work / "go").exists)
    rig.stop_daemon(signal.SIGTERM)
    rig.start_daemon()
    rig.write("go", "")
    assert rig.finish(process).returncode == 0
    assert [test["name"] for test in report(rig)["tests"]] == ["before", "across"]
    assert [(run["id"], run["first_task"]) for run in report(rig, "--list")["runs"]] == [
        (1, "first"),
        (2, "before"),
    ]
    assert "you have no run 3" in rig.gpugate("report", "3").stderr


@native
def test_only_the_latest_runs_are_kept(rig):
    for _ in range(103):
        rig.gpugate("run", "--name", "it", "true")
    assert [run["id"] for run in report(rig, "--list")["runs"]] == list(range(4, 104))
    assert len(list(rig.folder.glob("state/runs/*/*"))) == 100


@pytest.mark.slow
def test_a_run_fails_when_a_peak_has_grown(rig):
    def run(gib, *options):
        command = rig.gated(pytest_command("-n", "2"), "--baseline", "baseline.jsonl", *options)
        return rig.run(command, env={"GIB": str(gib)})

    write_suite(rig, SUITE)
    assert run(2).returncode == 125
    run_gated(rig, "-n", "2", env={"GIB": "2"})
    rig.gpugate("history", "export", "baseline.jsonl")
    assert run(2.1).returncode == 0
    grown = run(2.5)
    assert (grown.returncode, "4 passed" in grown.stdout) == (1, True)
    assert "the peak of test_suite.py::test_it[c] has grown from 2.0 GiB to 2.5 GiB" in grown.stderr
    assert rig.gpugate("report", "--baseline", "baseline.jsonl").returncode == 1
    assert (
        rig.gpugate("report", "--baseline", "baseline.jsonl", "--max-growth", "30%").returncode == 0
    )
    run_jobs(rig, {"name": "unrelated", "run": "true"})
    assert "none of the run's tests" in rig.gpugate("report", "--baseline", "baseline.jsonl").stderr


def test_a_shared_fixture_is_not_taken_for_growth_of_the_test_that_comes_first(rig):
    source = """
        @pytest.fixture(scope="session")
        def weights():
            scratch = torch.empty(1)
            return torch.empty(2)

        @pytest.mark.parametrize("case", ["first", "second"])
        def test_it(weights, case):
            torch.empty(float(os.environ.get("GIB", 1)))
    """
    write_suite(rig, source)
    run_gated(rig)
    rig.gpugate("history", "export", "baseline.jsonl")
    second = rig.gated(pytest_command("-k", "second"), "--baseline", "baseline.jsonl")
    assert rig.run(second).returncode == 0
    assert "test_it[second] has grown" in rig.run(second, env={"GIB": "4"}).stderr
    whole = rig.gated(pytest_command(), "--baseline", "baseline.jsonl")
    assert "test_it[first] has grown" in rig.run(whole, env={"GIB": "2"}).stderr


@native
def test_a_long_wait_is_told_on_stderr(rig):
    holder = rig.holder(14)
    waiting = [
        rig.start(rig.gated(rig.program("linear 14336"))),
        start_waiting(rig, {"name": "queued", "run": "true", "vram": "14G"}),
    ]
    waiting[1].stderr.readline()
    for process, name in zip(waiting, ("actor linear 14336", "queued")):
        notice = process.stderr.readline().decode()
        assert re.match(
            rf"gpugate: for [\d.]+ s now, '{name}' has been waiting for 14.0 GiB", notice
        )
        assert f"pid {holder.process.pid} holds" in notice
    holder.finish()
    assert [rig.finish(process).returncode for process in waiting] == [0, 0]


@native
def test_the_summary_and_the_report_give_one_peak_which_no_reservation_inflates(rig):
    command = rig.gated(rig.program("linear 6144", "free"), "--vram=20G", "--summary=summary.json")
    assert rig.run(command).returncode == 0
    peak_bytes = json.loads((rig.work / "summary.json").read_text())["peak_bytes"]
    assert 6 * GIB <= peak_bytes <= rig.card.peak
    [card] = report(rig)["cards"]
    assert card["peak_own_bytes"] == peak_bytes <= card["peak_used_bytes"]
    assert f"peak use {peak_bytes / GIB:.1f} GiB of" in rig.gpugate("report").stdout


@native
def test_a_cancelled_job_is_no_failure(rig):
    submit(rig, {"name": "cut", "run": [*map(str, rig.program("linear 1024", "sleep 600000"))]})
    wait_for(lambda: rig.held_gib() == 1)
    rig.gpugate("cancel", "1")
    rig.gpugate("wait")
    assert report(rig)["totals"]["verdicts"] == {"cancelled": 1}
    assert "Failures" not in rig.gpugate("report").stdout


def test_a_test_that_is_interrupted_has_not_passed(rig):
    write_suite(rig, "def test_it(): raise KeyboardInterrupt")
    run_gated(rig)
    assert report(rig)["totals"]["verdicts"] == {"cancelled": 1}


@native
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ([], "have no history"),
        (["--exclusive", "--rerun"], "exclusive tasks"),
        (["--vram=20G"], "more was reserved than used"),
    ],
)
def test_the_report_says_why_tasks_took_turns(rig, options, reason):
    inner = rig.gated(rig.program("linear 1024", "sleep 300"), *options)
    program = shlex.join(map(str, inner if options else inner[3:]))
    rig.run(rig.gated(["sh", "-c", f"{program} & {program} & {program} & wait"]))
    bottleneck = report(rig)["bottleneck"]
    assert bottleneck["name"] == "turns" and reason in bottleneck["reason"]
