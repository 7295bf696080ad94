import os
import signal

import pytest
from rig import NO_SKIPS, Rig

pytest.register_assert_rewrite("ctest_trees", "doctor")

# A shell ignores SIGINT in a background job, and the tests of Ctrl-C would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """A test waits for longer than it computes, so one worker would not fill a core."""
    return min(4 * len(os.sched_getaffinity(0)), 24)


def pytest_collection_modifyitems(items):
    """Native tests go last: they start no pytest, so they are short and even out the end."""
    items.sort(key=lambda item: item.get_closest_marker("native") is not None)


def fail_if_skipped(report):
    """With NO_SKIPS a skip fails, unless installing something could not have prevented it."""
    if NO_SKIPS and report.skipped and "not applicable: " not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"NO_SKIPS is set, and this was skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


@pytest.fixture
def make_rig():
    rigs = []

    def make(*cards, **settings):
        rigs.append(Rig(*cards, **settings))
        rigs[-1].env["GPUGATE_CHECK_INVARIANTS"] = "1"
        # At the usual 500 readings a second, daemons would take a third of the tests' CPU time.
        return rigs[-1].set_timers(reading_gap=0.025)

    yield make
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(make_rig):
    """One 24 GiB AMD card whose contexts take 512 MiB, with the daemon running."""
    return make_rig().start_daemon()


@pytest.fixture
def ready(make_rig):
    """For the doctor, which reads the cards itself, outside the daemon's mount namespace."""
    return lambda *cards, **settings: make_rig(*cards, **settings).start_on_demand().start_daemon()
