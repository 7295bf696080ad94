"""Workers that are forked after the import of the real frameworks can use the real GPU."""

import os
import subprocess
import sys

from test_frameworks import GPUGATE

PLAIN_FORK = """
import os, torch
torch.cuda.is_available()
if os.fork() == 0:
    torch.ones(1, device="cuda")
    os._exit(0)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""

CONFTEST = """
import os, numpy.random, torch
assert torch.cuda.is_available()
os.environ["TRITON_PRINT_AUTOTUNING"] = "0"
import asks_the_driver, heavy
"""

SUITE = """
import os, time, cupy, numpy, pytest, torch, asks_the_driver, heavy

@pytest.mark.parametrize("case", range(4))
def test_it(case, worker_id):
    assert heavy.PID != asks_the_driver.PID == os.getpid()
    with open("numbers", "a") as file:
        print(torch.rand(1).item(), numpy.random.rand(), torch.rand(1, device=0).item(), file=file)
    on_cpu = torch.ones(512, 512)  # which OpenMP's and OpenBLAS's threads multiply
    assert (on_cpu @ on_cpu).sum() == (on_cpu.numpy() @ on_cpu.numpy()).sum() == 512**3
    assert cupy.ones(8).sum() == 8
    if case == 0:
        assert torch.compile(lambda x: x.relu() + 1)(on_cpu.cuda()).sum() == 2 * 512**2
    while len(open("numbers").readlines()) < 4:
        time.sleep(0.05)
"""


def test_a_suite_that_opens_the_driver_as_it_is_imported_gets_working_forks(tmp_path):
    plain = subprocess.run([sys.executable, "-c", PLAIN_FORK], capture_output=True, text=True)
    assert plain.returncode != 0 and "CUDA" in plain.stderr

    library = "import os, torch._dynamo, triton\nPID = os.getpid()\n"
    (tmp_path / "site").mkdir()
    (tmp_path / "site/heavy.py").write_text(library)
    (tmp_path / "site/asks_the_driver.py").write_text(f"{library}torch.cuda.get_device_name()")
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_suite.py").write_text(SUITE)
    env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    result = subprocess.run(
        [GPUGATE, "run", "--", sys.executable, "-m", "pytest", "-n", "4"],
        cwd=tmp_path,
        env=env | {"PYTHONPATH": "site", "GPUGATE_STATE_DIR": str(tmp_path / "state")},
        capture_output=True,
        text=True,
        timeout=150,
    )
    print(result.stdout[-3000:], result.stderr[-1000:])
    assert "4 passed" in result.stdout
    assert "site/asks_the_driver.py opens the GPU's driver" in result.stdout
    assert len(set((tmp_path / "numbers").read_text().split())) == 12
