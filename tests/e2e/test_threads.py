"""The gate and the client under many threads. `make test-threads` runs this with TSan."""

import signal

import pytest
from rig import wait_for

pytestmark = pytest.mark.native


@pytest.fixture(params=["amd", "nvidia"])
def rig(request, make_rig):
    rig = make_rig(vendor=request.param).set_timers(reading_gap=0)
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    return rig.start_daemon()


def start_threads(rig, *options):
    threads = rig.actor(*options, name="threads")
    assert threads.answer() == 0
    return threads


def memory(rig):
    return [heap for lane in rig.status()["lanes"] for heap in lane["memory"]]


def assert_ends_well(threads):
    stderr = threads.finish()
    assert threads.process.returncode == 0, stderr


def test_some_threads_wait_while_others_free(rig):
    holder = rig.holder(12)
    threads = start_threads(rig, "--rerun")
    wait_for(lambda: any(lane["waited_ms"] for lane in rig.status()["lanes"]), "a thread to wait")
    assert threads.do("go on") == 0
    assert_ends_well(threads)
    assert_ends_well(holder)
    assert rig.card.refusals == 0


@pytest.mark.parametrize("options", [["--rerun"], ["--vram", "19G"]], ids=["asking", "reserved"])
def test_threads_come_through_restarts_and_the_books_still_balance(rig, options):
    threads = start_threads(rig, *options)
    for number in signal.SIGKILL, signal.SIGTERM:
        rig.stop_daemon(number)
        rig.start_daemon()
        wait_for(lambda: any(m["contexts"] for m in memory(rig)), "the threads to be back")
        assert threads.do("go on") == 0
    threads.do("rest")
    wait_for(lambda: [heap["held_bytes"] for heap in memory(rig)] == [0], "all to be freed")
    assert_ends_well(threads)
    assert rig.card.refusals == 0
