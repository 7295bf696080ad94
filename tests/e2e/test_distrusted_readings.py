"""A reading that is not trusted stops the grants, and every view says why."""

import pytest
from machine import DRIVER_BYTES, Card
from real_rocm import both_hips
from rig import wait_for

pytestmark = pytest.mark.native


@both_hips
@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_card_that_really_has_nothing_in_use_is_granted(make_rig, vendor, from_the_start):
    rig = make_rig(vendor=vendor)
    if not from_the_start:
        rig.start_daemon()
    rig.machine.use_foreign(-DRIVER_BYTES)
    if from_the_start:
        rig.start_daemon()
    wait_for(lambda: rig.vram()["used_bytes"] == 0)
    assert rig.run(rig.gated(rig.program("linear 1000"))).returncode == 0


@both_hips
def test_the_cause_is_in_the_status_the_log_and_the_wait_message(make_rig, vendor):
    """ROCm SMI 7 reports such a card as having 0 bytes in use."""
    rig = make_rig(Card(), Card(), vendor=vendor).set_timers(notice_after=0.1).start_daemon()
    log = rig.folder / "daemon.stderr"
    rig.machine.set_readable(False)
    cause = wait_for(lambda: rig.status()["gpus"][0]["trouble"])
    assert "0000:03:00.0" in cause
    assert rig.status()["gpus"][1]["trouble"] == ""
    assert cause in rig.gpugate("status").stdout
    wait_for(lambda: f"GPU 0000:03:00.0 cannot be read ({cause})" in log.read_text())

    waiting = rig.start(rig.gated(rig.program("linear 1000")))
    assert f"cannot be read ({cause})" in waiting.stderr.readline().decode()
    rig.machine.set_readable(True)
    assert rig.finish(waiting).returncode == 0
    wait_for(lambda: "GPU 0000:03:00.0 can be read again" in log.read_text())
