"""pytest-benchmark, and plugins that run the tests in their own way."""

import json

import pytest
from suite import (
    TWO_THAT_COLLIDE,
    assert_passed,
    notes,
    outcomes,
    pytest_command,
    run_gated,
    write_suite,
)

BENCHMARKS = """
    @pytest.mark.benchmark(group="marked", max_time=0.01)
    @pytest.mark.parametrize("size", [1, object()])
    def test_marked(benchmark, size):
        benchmark.extra_info["own"] = 1
        benchmark(torch.empty, 1)

    def test_fixture_only(benchmark):
        note("timed")
        benchmark.pedantic(time.sleep, [0.01], rounds=3)
        note("timed no more")

    @pytest.mark.parametrize("case", range(6))
    def test_plain(case):
        note("plain")
        time.sleep(0.05)
"""

FORKING_LOOP = """
import os

def pytest_runtestloop(session):
    children = []
    for item in session.items:
        if not (pid := os.fork()):
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            os._exit(session.testsfailed)
        children.append(pid)
    session.testsfailed = sum(os.waitpid(pid, 0)[1] != 0 for pid in children)
    return True
"""


def benchmark(rig, *arguments, options=("--exclusive-marker", "benchmark")):
    return rig.run(rig.gated(pytest_command(*arguments), *options))


@pytest.mark.parametrize("workers", ["0", "3"])
def test_exclusive_benchmarks_are_timed_saved_and_compared(rig, workers):
    write_suite(rig, BENCHMARKS)
    result = benchmark(rig, "-n", workers, "--benchmark-json=times.json", "--benchmark-save=first")
    assert_passed(rig, result, 9)
    assert "benchmark 'marked': 2 tests" in result.stdout
    assert "disabled" not in result.stdout + result.stderr
    assert "Not saving" not in result.stdout + result.stderr
    saved = {b["name"]: b for b in json.loads((rig.work / "times.json").read_text())["benchmarks"]}
    assert saved["test_fixture_only"]["stats"]["rounds"] == 3
    assert saved["test_fixture_only"]["stats"]["min"] >= 0.01
    assert saved["test_marked[1]"]["extra_info"] == {"own": 1}
    assert notes(rig)[notes(rig).index("timed") + 1] == "timed no more"
    again = ("--benchmark-only", "--benchmark-compare", "--benchmark-cprofile=cumtime")
    result = benchmark(rig, "-n", workers, *again)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "test_fixture_only (NOW)" in result.stdout and "time.sleep" in result.stdout


def test_a_benchmark_that_shares_the_gpu_is_not_timed(rig):
    write_suite(rig, BENCHMARKS)
    result = benchmark(rig, "-n", "2", options=())
    assert_passed(rig, result, 9)
    assert "were not timed; give --exclusive-marker benchmark" in result.stdout
    assert "Rounds" not in result.stdout
    assert "Rounds" not in benchmark(rig, "-n", "2", "--benchmark-disable").stdout


def test_tests_in_threads_get_a_warning_and_no_false_verdict(rig):
    write_suite(rig, TWO_THAT_COLLIDE)
    result = rig.run(
        ["sh", "-c", 'exec "$@" 2>&1', "sh", *rig.gated(pytest_command("--tests-per-worker", "2"))]
    )
    assert "cannot follow the tests that another plugin runs in threads" in result.stdout
    assert list(outcomes(rig).values()) == ["failure"] * 2
    assert "too large" not in result.stdout


def test_a_plugins_own_forks_get_a_warning_and_are_still_gated(rig):
    rig.write("conftest.py", FORKING_LOOP)
    source = """
        @pytest.mark.parametrize("case", range(4))
        def test_it(case):
            memory = torch.empty(10)
            time.sleep(0.2)
    """
    write_suite(rig, source)
    assert rig.run(pytest_command()).returncode == 1
    result = run_gated(rig)
    assert result.returncode == 0, result.stdout
    assert "another plugin forks its own workers" in result.stdout
