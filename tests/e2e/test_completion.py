"""Shell completion, which asks the program and so follows its tables."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest
from rig import BUILD, GPUGATE, PATIENCE

BASH_COMPLETION = "/usr/share/bash-completion/bash_completion"
SHELLS = {
    "bash": (
        ["bash", "--norc", "--noprofile"],
        f". {BASH_COMPLETION}; . {BUILD}/share/bash-completion/completions/gpugate",
    ),
    "zsh": (
        ["zsh", "-f"],
        f"fpath=({BUILD}/share/zsh/site-functions $fpath); autoload compinit; compinit -u -D",
    ),
}
TYPED = {
    "gpugate stat": "gpugate status",
    "gpugate run --vram 1G --max-w": "gpugate run --vram 1G --max-wait",
    "gpugate run --vram=1G -- mkfif": "gpugate run --vram=1G -- mkfifo",
    "gpugate run --trace=uni": "gpugate run --trace=unique.json",
    "gpugate submit --wait uni": "gpugate submit --wait unique.json",
}


def answer(*words):
    lines = subprocess.check_output([GPUGATE, "complete", *words], text=True).splitlines()
    return [line.partition(":")[0] for line in lines]


@pytest.mark.native
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["s"], ["words", "submit", "status", "simulate", "stop"]),
        (["li"], ["words", "list"]),
        (["list", "--j"], ["words", "--json"]),
        (["wait", "--t"], ["words", "--timeout"]),
        (["stop", "--f"], ["words", "--force"]),
        (["help", "ru"], ["words", "run"]),
        (["--v"], ["words", "--version"]),
        (["status", "--h"], ["words", "--help"]),
        (["run", "--rerun", "--timeo"], ["words", "--timeout"]),
        (["run", "--trace", ""], ["files"]),
        (["run", "--vram", "1G", ""], ["command 4"]),
        (["run", "pytest", "--timeo"], ["command 2"]),
        (["run", "--", "--timeo"], ["command 3"]),
        (["submit", "jobs.json", "--fail"], ["words", "--fail-fast"]),
        (["ctest", "--out"], ["command 1"]),
        (["nonsense", "-"], ["files"]),
    ],
)
def test_what_may_come_next(words, expected):
    assert answer(*words) == expected


def read_until(terminal, pattern):
    text = ""
    while not (match := re.search(pattern, text)):
        assert select.select([terminal], [], [], PATIENCE)[0], text
        text += os.read(terminal, 4096).decode(errors="replace")
    return match


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_in_a_real_shell(make_rig, shell):
    if not shutil.which(shell) or not os.path.exists(BASH_COMPLETION):
        pytest.skip(f"needs {shell} and bash-completion")
    rig = make_rig()
    rig.write("unique.json", "")
    command, setup = SHELLS[shell]
    terminal, far_end = pty.openpty()
    rig.on_close(lambda: os.close(terminal))
    env = {"PATH": f"{GPUGATE.parent}:/usr/bin:/bin", "TERM": "dumb", "PS1": "ready> "}
    rig.start(["setsid", "-wc", *command], env, stdin=far_end, stdout=far_end, stderr=far_end)
    os.close(far_end)
    read_until(terminal, "ready> ")
    os.write(terminal, f"{setup}\n".encode())
    read_until(terminal, r"(?s)\n.*ready> ")
    for typed, completed in TYPED.items():
        # Ctrl-A goes to the start of the line, to have it printed instead of run.
        os.write(terminal, f"{typed}\t\x01echo $((6*7)) \n".encode())
        assert read_until(terminal, r"(?s)42 (gpugate.*?)\r\n.*ready> ")[1] == completed
