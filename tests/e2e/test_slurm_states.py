"""What becomes of a shard in each state that squeue can print. Slurm's commands are mocks."""

import pytest
from rig import PATIENCE, wait_for

pytestmark = [pytest.mark.native, pytest.mark.slow]

MOCKS = {
    "sinfo": "echo '(null)'",
    "sbatch": "echo >>submitted; wc -l <submitted",
    "scancel": 'echo "$2" >>cancelled',
    "squeue": """echo >>queries; job=$(wc -l <submitted)
        grep -qsx "${job}_1" cancelled || echo "$job|1|$STATE||$REASON" """,
}

# Every result of job_state_string(), in Slurm's src/common/slurm_protocol_defs.c.
RUNNING = ["RUNNING", "RESIZING", "SIGNALING"]
QUEUED = ["PENDING", "EXPEDITING", "REQUEUED", "REQUEUE_FED"]
PAUSED = ["CONFIGURING", "SUSPENDED", "STOPPED", "COMPLETING", "STAGE_OUT"]
MISHAPS = ["COMPLETED", "FAILED", "BOOT_FAIL", "NODE_FAIL", "PREEMPTED", "REVOKED"]
FINAL = ["CANCELLED", "DEADLINE", "OUT_OF_MEMORY", "TIMEOUT"]
HELD = [
    ("REQUEUE_HOLD", "launch failure limit exceeded requeued held", 3),
    ("REQUEUE_HOLD", "JobHoldMaxRequeue", 3),
    ("PENDING", "launch failed requeued held", 3),
    ("PENDING", "user_env_retrieval_failed_requeued_held", 3),
    ("SPECIAL_EXIT", "JobHeldUser", 3),
    ("RESV_DEL_HOLD", "ReservationDeleted", 1),
    ("PENDING", "DependencyNeverSatisfied", 1),
]


def start(rig, state, reason="None"):
    for name, body in MOCKS.items():
        rig.write(f"bin/{name}", f"#!/bin/sh\ncd {rig.work}\n{body}\n").chmod(0o755)
    rig.set_timers(slurm_query=0, slurm_news=0, slurm_requeue=0, slurm_files=0)
    env = {"PATH": f"{rig.work}/bin:{rig.env['PATH']}", "STATE": state, "REASON": reason}
    return rig.start(rig.gated(["true"], "--slurm=1"), env)


def lines(rig, name):
    return (rig.work / name).read_text().splitlines() if (rig.work / name).exists() else []


@pytest.mark.parametrize(
    ("state", "reason", "notice"),
    [
        *((state, "None", None) for state in RUNNING),
        *((state, "Priority", "in Slurm's queue; its reason: Priority") for state in QUEUED),
        ("PENDING", "JobHeldAdmin", "in Slurm's queue; its reason: JobHeldAdmin"),
        ("REQUEUE_HOLD", "job requeued in held state", "its reason: job requeued in held state"),
        *((state, "None", f"in Slurm's state {state};") for state in PAUSED),
        *((state, "None", f"state {state}, which gpugate does not") for state in ("?", "NEW")),
    ],
)
def test_a_shard_that_may_yet_finish_is_awaited_and_a_wait_is_told(rig, state, reason, notice):
    process = start(rig, state, reason)
    wait_for(lambda: len(lines(rig, "queries")) > 2, "three queries")
    assert (len(lines(rig, "submitted")), lines(rig, "cancelled")) == (1, [])
    rig.write("cancelled", "1_1\n")
    notices = [line for line in rig.finish(process).stderr.splitlines() if "1 of 1 shards" in line]
    assert [notice in line for line in notices] == [True] * bool(notice)


@pytest.mark.parametrize(("state", "reason", "launches"), HELD)
def test_a_shard_that_slurm_holds_for_good_is_taken_back(rig, state, reason, launches):
    result = rig.finish(start(rig, state, reason), patience=PATIENCE)
    assert result.returncode == 125
    assert lines(rig, "cancelled") == [f"{job + 1}_1" for job in range(launches)]
    assert f"is lost: Slurm holds job {launches}_1 as {state} ({reason})" in result.stderr


@pytest.mark.parametrize("state", MISHAPS + FINAL)
def test_a_shard_that_ends_unfinished_goes_out_again_if_that_can_help(rig, state):
    result = rig.finish(start(rig, state), patience=PATIENCE)
    assert result.returncode == 125
    assert f"is lost: Slurm job {1 if state in FINAL else 3}_1 ended as {state}" in result.stderr
