"""The kinds of generated test. Each function draws one test, and is named for its kind.

Every test ends when it is alone, and leaves nothing that would change a second attempt in a fresh
process. No kind states its outcome: the oracle finds that out. In a body, `gpu` is workload.py.
"""

from __future__ import annotations

import dataclasses

from draw import FITS, TOO_LARGE

KINDS = {"pytest": [], "ctest": []}


@dataclasses.dataclass
class Body:
    code: str
    fixture: str = ""
    xfail: str | None = None  # the marker's arguments; under ctest, WILL_FAIL
    language: str = "py"  # or "sh"


def under(*runners):
    def register(kind):
        for runner in runners:
            KINDS[runner].append(kind)
        return kind

    return register


anywhere = under("pytest", "ctest")


def grow(draw, most=FITS):
    return f"gpu.grow({draw.steps(most)}, {draw.hold()})"


def actor_steps(draw, sizes, word="linear"):
    pause = f"sleep {round(draw.hold() * 1000)}"
    return [step for size in sizes for step in (f"{word} {size * 1024}", pause)]


def actor_command(draw, sizes, word="linear"):
    steps = " ".join(f"'{step}'" for step in actor_steps(draw, sizes, word))
    return f'"$EMULATED_GPU_LIBRARIES/actor" {steps}'


# Memory that is taken, and kept.


@anywhere
def growth(draw):
    return Body(grow(draw))


@anywhere
def emptied_cache(draw):
    """The second tensor fits only after the allocator has returned the first."""
    return Body(f"""
        gpu.grow([{draw.between(8, 11)}], {draw.hold()})
        gpu.grow([{draw.between(17, FITS)}], {draw.hold()})
    """)


@under("pytest")
def leak(draw):
    size = draw.between(3, 7)
    return Body(f"""
        torch.leak({size})
        {grow(draw, draw.between(8, FITS - size))}
    """)


@anywhere
def unseen_memory(draw):
    """The gate cannot see this refusal, so the failure carries the error's text."""
    return Body(f"""
        torch.load_code({draw.between(5, 14)})
        gpu.grow([{draw.between(1, 7)}], {draw.hold()})
    """)


@under("ctest")
def unseen_memory_in_program(draw):
    command = actor_command(draw, [draw.between(7, 14)], "hidden")
    return Body(f"ACTOR_EXPLAINS=1 {command}", language="sh")


# Fixtures, which sources.py defines.


@under("pytest")
def session_fixture(draw):
    return Body(grow(draw, FITS - draw.session_fixture), fixture="weights")


@under("pytest")
def module_fixture(draw):
    return Body(grow(draw, FITS - draw.module_fixture), fixture="batch")


@under("pytest")
def allocating_teardown(draw):
    return Body(grow(draw, FITS - draw.saving_fixture - draw.teardown), fixture="saved_model")


@under("pytest")
def failing_teardown(draw):
    return Body(grow(draw), fixture="broken_cleanup")


# Refusals that the failure's text does not show.


@anywhere
def status_check(draw):
    return Body(f"""
        with gpu.malloc({draw.large()}) as status:
            assert status == 0
            time.sleep({draw.hold()})
    """)


@under("ctest")
def status_check_in_program(draw):
    return Body(actor_command(draw, draw.steps()), language="sh")


@anywhere
def helper_threads(draw):
    return Body(f"""
        import threading
        results = []
        def work(size):
            results.append(gpu.fits([size], {draw.hold()}))
        held = gpu.grow([2], {draw.hold()})
        sizes = {draw.split(draw.between(11, FITS - 2))}
        threads = [threading.Thread(target=work, args=[size]) for size in sizes]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert results == [True, True]
    """)


@anywhere
def captured_child(draw):
    size = draw.between(1, 5)
    return Body(f"""
        import subprocess
        held = gpu.grow([{size}], {draw.hold()})
        steps = {actor_steps(draw, draw.steps(FITS - size))}
        assert subprocess.run([gpu.ACTOR, *steps], capture_output=True).returncode == 0
    """)


@anywhere
def fallback_hides_bug(draw):
    return Body(f"""
        try:
            {grow(draw)}
            result = "wrong"
        except RuntimeError:
            result = "right"  # from the CPU
        assert result == "right"
    """)


@under("pytest")
def cached_probe(draw):
    """A probe that fits does so beside what any of these tests holds."""
    return Body(f"""
        held = gpu.grow([1, {draw.between(4, 7)}], {draw.hold()})
        if not has_room():
            skip("the card is too small")
    """)


# Tests that never end after a refusal.


@anywhere
def awaited_child(draw):
    return Body(f"""
        import multiprocessing
        context = multiprocessing.get_context("fork")
        queue = context.Queue()
        def work():
            assert gpu.fits({draw.steps()}, {draw.hold()})
            queue.put("done")
        child = context.Process(target=work)
        child.start()
        assert queue.get() == "done"
        child.join()
    """)


@anywhere
def endless_retry(draw):
    first, second = draw.split(draw.large())
    return Body(f"""
        held = gpu.grow([{first}], {draw.hold()})
        while True:
            try:
                gpu.grow([{second}], {draw.hold()})
                break
            except RuntimeError:
                time.sleep(0.05)
    """)


@under("ctest")
def endless_retry_of_program(draw):
    command = actor_command(draw, draw.steps())
    return Body(f"until {command} >/dev/null; do sleep 0.1; done", language="sh")


# The free-memory query.


@anywhere
def query_then_skip(draw):
    size = TOO_LARGE if draw.one_in(5) else draw.large()
    return Body(f"""
        if gpu.free() < {size}:
            skip("too little is free")
        gpu.grow([{size}], {draw.hold()})
    """)


@anywhere
def query_then_fall_back(draw):
    size = draw.large()
    return Body(f"""
        result = "right"  # from the CPU
        if gpu.free() >= {size}:
            gpu.grow([{size}], {draw.hold()})
            result = "wrong"
        assert result == "right"
    """)


@anywhere
def query_then_take_share(draw):
    percent = draw.between(60, 85)
    return Body(f"""
        free = gpu.free()
        gpu.grow([free * {percent} / 100], {draw.hold()})
        assert free {draw.one_of("<>")} {FITS}, "the result depends on the size of the batch"
    """)


@anywhere
def query_falls_by_own_use(draw):
    size = draw.between(1, 10)
    return Body(f"""
        before = gpu.free()
        held = gpu.grow([{size}], {draw.hold()})
        assert abs(before - gpu.free() - {size}) < 0.01
    """)


@under("pytest")
def query_beside_fixture(draw):
    """The test's own fixture leaves too little, so it skips alone too."""
    code = f"""
        if gpu.free() < {TOO_LARGE - draw.session_fixture}:
            skip("too little is free")
    """
    return Body(code, fixture="weights")


# Outcomes that have to stand.


@anywhere
def real_failure(draw):
    return Body(f"""
        held = {grow(draw)}
        assert len(held) == 0
    """)


@anywhere
def expected_failure(draw):
    return dataclasses.replace(fallback_hides_bug(draw), xfail='reason="a known bug"')


@under("pytest")
def excused_refusal(draw):
    """Passes alone. A refusal would turn it into an xfail."""
    return Body(grow(draw), xfail="raises=RuntimeError")


@anywhere
def plain_skip(draw):
    return Body(f"""
        gpu.grow([{draw.between(1, 8)}], {draw.hold()})
        skip("not supported")
    """)


@anywhere
def too_large(draw):
    size = draw.between(TOO_LARGE, 30)
    return Body(f"gpu.grow({draw.one_of([[size], draw.split(size)])}, {draw.hold()})")


@anywhere
def expected_refusal(draw):
    first, second = draw.split(draw.between(TOO_LARGE, 30))
    return Body(f"""
        held = gpu.grow([{first}], {draw.hold()})
        assert not gpu.fits([{second}])
        assert gpu.fits([{draw.between(1, FITS - first)}], {draw.hold()})
    """)
