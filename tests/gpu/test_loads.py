"""Whole loads on a real NVIDIA GPU, of which a ballast leaves 24 GiB free."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

HERE = Path(__file__).resolve().parent
SUITES = HERE.parent / "suites"
GPUGATE = Path(os.environ.get("BUILD", HERE.parents[1] / "build")).resolve() / "bin/gpugate"
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider", "-n"]
SIZES = {f"hold-{i}": i * 5 % 12 + 1 for i in range(48)}


@pytest.fixture(scope="module", autouse=True)
def ballast():
    with subprocess.Popen(
        [sys.executable, SUITES / "ballast.py", "24"], stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline().startswith(b"ready")
        yield
        process.kill()


@pytest.fixture(autouse=True)
def private_daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUGATE_CHECK_INVARIANTS", "1")
    monkeypatch.setenv("GPUGATE_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)


def run(*command):
    began = time.monotonic()
    result = subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)
    print(
        f"{time.monotonic() - began:.1f} s:",
        *command[:2],
        result.stdout[-3000:],
        result.stderr[-1500:],
    )
    return result


def status():
    return json.loads(subprocess.check_output([GPUGATE, "status", "--json"]))


def test_48_programs_pass_as_jobs_and_under_ctest():
    # A compile step sees no GPU, so it cannot ask for the native one.
    compiler = ["nvcc", f"-arch={status()['gpus'][0]['architecture']}", str(HERE / "hold.cu")]
    jobs = [
        {"name": name, "compile": [*compiler, f"-DGIB={gib}", "-o", name], "run": [f"./{name}"]}
        for name, gib in SIZES.items()
    ]
    Path("jobs.json").write_text(json.dumps(jobs))
    assert run(GPUGATE, "submit", "--wait", "jobs.json").returncode == 0

    Path("CTestTestfile.cmake").write_text(
        "".join(f"add_test({name} ./{name})\n" for name in SIZES)
    )
    assert "cudaErrorMemoryAllocation" in run("ctest", "-j16", "--output-on-failure").stdout
    subprocess.run([GPUGATE, "history", "forget", "hold-"], check=True)
    assert run(GPUGATE, "ctest", "-j16").stdout.count(" Passed ") == 48


def test_each_failure_gets_its_verdict_in_one_run():
    suite = [*PYTEST, "16", "--junitxml=report.xml", SUITES / "test_failures.py"]
    result = run(GPUGATE, "run", "--summary", "summary.json", "--", *suite)
    verdicts = {
        case.get("name"): entry.get("value")
        for case in ElementTree.parse("report.xml").iter("testcase")
        for entry in case.iterfind("properties/property[@name='gpugate_verdict']")
    }
    assert verdicts == {
        "test_illegal_access": "GPU fault",
        "test_too_much_shared_memory": "kernel limit",
        "test_leaks_without_end": "too large",
        "test_oversized": "too large",
    }
    assert "4 failed, 65 passed" in result.stdout
    leaks = json.loads(Path("summary.json").read_text())["leaks"]
    assert any(
        leak["task"].endswith("leaks_some") and round(leak["outside_framework_bytes"] / 2**30) == 3
        for leak in leaks
    )
    assert status()["gpus"][0]["health"] == "healthy"
    assert run(GPUGATE, "probe", status()["gpus"][0]["id"]).returncode == 0


def test_two_suites_share_the_card_across_a_daemon_kill():
    commands = [
        [GPUGATE, "run", "--", *PYTEST, "8", SUITES / name]
        for name in ("test_heavy.py", "test_kernels.py")
    ]
    suites = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        holders = set()
        while not {"test_heavy", "test_kernels"} <= holders:
            assert all(suite.poll() is None for suite in suites)
            time.sleep(0.2)
            lanes = [
                lane for lane in status()["lanes"] if any(m["held_bytes"] for m in lane["memory"])
            ]
            holders = {Path(lane["task"].partition("::")[0]).stem for lane in lanes}
        os.kill(status()["daemon"]["pid"], signal.SIGKILL)
        outputs = [suite.communicate(timeout=240)[0] for suite in suites]
    finally:
        for suite in suites:
            suite.terminate()
    print(*(output[-1500:] for output in outputs))
    assert [suite.returncode for suite in suites] == [0, 0]
