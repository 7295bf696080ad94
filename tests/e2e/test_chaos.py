"""Three suites of two users share a daemon, while processes are killed and stopped at random.

CHAOS_SECONDS makes it last longer, and CHAOS_SEED chooses other blows. The seed fixes their order
and their timing, though not what the processes are doing when they fall.
"""

import os
import re
import time
from pathlib import Path

import pytest
from chaos import Chaos
from chaos_suites import OUT_OF_MEMORY, TESTS
from machine import DRIVER_BYTES, GIB, Card
from rig import wait_for

SECONDS = float(os.environ.get("CHAOS_SECONDS", "0"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))

STRIKES = [
    *["stop_client", "stop_client", "stop_runner", "stop_daemon"],
    *["kill_client", "kill_client", "kill_supervisor", "kill_runner"],
]
GROWTH_KIB = 512


def check_results(suite):
    results = suite.results()
    assert sorted(name for name, _ in results) == sorted(TESTS), suite.output()
    failures = [trouble for _, trouble in results if trouble]
    for trouble in failures:
        assert not OUT_OF_MEMORY.search(trouble), suite.output()
        assert suite.KILLED.search(trouble), suite.output()
    assert len(failures) <= suite.kills, suite.output()
    assert bool(suite.process.returncode) == bool(failures), suite.output()


def await_quiet(chaos):
    rig = chaos.rig
    wait_for(lambda: not chaos.processes(), "the suites' processes to end")
    wait_for(lambda: not rig.status()["lanes"], "the daemon to let every lane go")
    wait_for(lambda: all(card.used == DRIVER_BYTES for card in rig.machine.cards), "empty cards")


def play(chaos, strikes, until):
    """Plays at least one round."""
    while True:
        for suite in chaos.play_round(strikes):
            check_results(suite)
        await_quiet(chaos)
        if time.monotonic() > until:
            return


def descriptors(rig):
    return len(os.listdir(f"/proc/{rig.daemon.pid}/fd"))


def memory_kib(rig):
    status = Path(f"/proc/{rig.daemon.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1])


@pytest.mark.slow
def test_suites_come_through_kills_and_stops(make_rig):
    print(f"\nCHAOS_SEED={SEED}")
    rig = make_rig(*(Card(total=12 * GIB, free_lag=0.02) for _ in range(2)), cpu_slots=8)
    chaos = Chaos(rig.set_timers(reading_gap=0), SEED)
    descriptors_at_start = descriptors(rig)

    ungated = chaos.play_round([], env={"GPUGATE_DISABLE": "1"})
    assert any(OUT_OF_MEMORY.search(text or "") for suite in ungated for _, text in suite.results())
    await_quiet(chaos)

    # A new daemon would hide a leak, so one lives through the whole of the second half.
    began = time.monotonic()
    play(chaos, [*STRIKES, "kill_daemon", "kill_daemon"], began + SECONDS / 2)
    memory_at_half_kib = memory_kib(rig)
    play(chaos, STRIKES, began + SECONDS)
    wait_for(lambda: descriptors(rig) <= descriptors_at_start, "the daemon to close descriptors")
    wait_for(lambda: memory_kib(rig) < memory_at_half_kib + GROWTH_KIB, "the daemon to shrink")
    assert chaos.strikes["kill_daemon"] and chaos.strikes["kill_client"]
    print(f"{chaos.rounds - 1} rounds: {dict(chaos.strikes)}")
    print(f"daemon: {memory_at_half_kib} KiB, then {memory_kib(rig)}; {descriptors(rig)} files")
