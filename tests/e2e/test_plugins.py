"""Suites that bring other projects' plugins."""

import pytest
from machine import GIB, Card
from suite import assert_passed, retired, run_gated, write_suite


@pytest.fixture
def make_rig(make_rig):
    def make(*cards):
        rig = make_rig(*cards)
        del rig.env["PYTEST_ADDOPTS"]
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
