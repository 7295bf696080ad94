"""Suites that bring plugins, or that only the latest pytest runs as they are meant."""

import sys

import pytest
from machine import GIB, Card
from rig import UNUSED_PLUGINS
from suite import (
    GROW,
    assert_passed,
    notes,
    pytest_command,
    reruns,
    retired,
    run_gated,
    run_into_deadlock,
    write_suite,
)


@pytest.fixture
def make_rig(make_rig, monkeypatch):
    monkeypatch.setattr("suite.PYTHON", sys.executable)  # which has all the plugins

    def make(*cards):
        rig = make_rig(*cards)
        rig.env["PYTEST_ADDOPTS"] = rig.env["PYTEST_ADDOPTS"].replace(UNUSED_PLUGINS, "")
        return rig

    return make


def test_coverage_includes_the_work_of_retired_workers(make_rig):
    rig = make_rig(Card(total=4 * GIB)).start_daemon()
    rig.write("library.py", "".join(f"def f{i}():\n    return {i}\n" for i in range(7)))
    source = """
        import library

        @pytest.mark.parametrize("case", range(7))
        def test_it(case):
            getattr(library, f"f{case}")()
            torch.leak(0.2)
    """
    write_suite(rig, source)
    result = run_gated(rig, "-n", "1", "--cov=library", "--cov-fail-under=100")
    assert retired(result) >= 1
    assert_passed(rig, result, 7)


def test_hypothesis_accepts_the_rerun_of_a_method(rig):
    source = """
from hypothesis import given, settings, strategies

class TestIt:
    @settings(deadline=None, max_examples=1)
    @given(strategies.none())
    def test_it(self, value):
        grow()
"""
    write_suite(rig, GROW + source)
    result = run_into_deadlock(rig, rig.gated(pytest_command()))
    assert_passed(rig, result, 1)
    assert reruns(result) == 1


def test_exitfirst_stops_at_the_first_failed_subtest(rig):
    source = """
        def test_it(subtests):
            for case in range(3):
                with subtests.test(case=case):
                    note(case)
                    assert 0
    """
    write_suite(rig, source)
    assert (run_gated(rig, "-x").returncode, notes(rig)) == (1, ["0"])


def test_a_test_can_be_rerun_after_one_of_its_subtests_has_failed(rig):
    source = """
def test_it(subtests):
    with subtests.test("first"):
        assert "a bug" == ""
    with subtests.test("second"):
        grow()
"""
    write_suite(rig, GROW + source)
    result = run_into_deadlock(rig, rig.gated(pytest_command()))
    assert (result.stdout.count("SUBFAILED[first]"), reruns(result)) == (1, 1)
    assert "SUBFAILED[second]" not in result.stdout
