"""An emulated machine with the real gpugate on it, driven as a user would."""

import contextlib
import functools
import glob
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from machine import GIB, Card, Machine

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD", ROOT / "build")).resolve()
GPUGATE = BUILD / "bin/gpugate"
# Tests poll the status, and a program with a sanitizer takes ten times as long to start.
POLLING_GPUGATE = Path(os.environ.get("POLLING_BUILD", BUILD)).resolve() / "bin/gpugate"
ROCM_LIBRARIES = os.environ.get("ROCM_LIBRARIES", str(BUILD / "rocm/lib"))  # has libamdhip64.so
PATIENCE = 90  # seconds; only a failing test ever waits this long
NO_SKIPS = bool(os.environ.get("NO_SKIPS"))  # everything that a test can need is installed
# Each of these plugins would slow every start of pytest.
UNUSED_PLUGINS = "-p no:pytest_cov -p no:hypothesispytest -p no:platformdirs"


def wait_for(condition, what="the condition"):
    """Looks less often as the wait grows, since a look may start a process."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < PATIENCE, f"timed out waiting for {what}"
        time.sleep(min(0.005 + waited / 8, 0.2))
    return result


def is_alive(pid):
    """A zombie's other threads may have yet to end, and until then its files stay open."""
    try:
        with open(f"/proc/{pid}/stat") as stat:
            is_zombie = stat.read().rpartition(")")[2].split()[0] == "Z"
        return not is_zombie or len(os.listdir(f"/proc/{pid}/task")) > 1
    except (FileNotFoundError, ProcessLookupError):
        return False


def proc_files(pattern):
    """Those files of every process. Path.glob would raise when a process ends during its walk."""
    return map(Path, glob.glob(f"/proc/[0-9]*/{pattern}"))


def children(process):
    def parent(stat):
        try:
            return int(stat.read_text().rpartition(")")[2].split()[1])
        except OSError:
            return None

    return [int(stat.parent.name) for stat in proc_files("stat") if parent(stat) == process.pid]


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@functools.cache
def can_use_rocm_smi() -> bool:
    """The library reads /sys, so it needs a mount namespace."""
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(Path(folder), [Card()])
        load = "import ctypes.util; assert ctypes.util.find_library('rocm_smi64')"
        command = [*machine.mount_command(), sys.executable, "-c", load]
        try:
            subprocess.run(command, capture_output=True, check=True)
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            assert not NO_SKIPS, f"NO_SKIPS is set, and ROCm SMI cannot be used: {error}"
            return False
        finally:
            machine.close()
    return True


class Actor:
    """tests/programs/actor.c, taking its steps one at a time."""

    def __init__(self, rig, process):
        self._rig = rig
        self.process = process

    @staticmethod
    def first_to_answer(actors):
        ready = select.select([actor.process.stdout for actor in actors], [], [], PATIENCE)[0]
        return next(actor for actor in actors if actor.process.stdout in ready)

    def send(self, step):
        self.process.stdin.write(f"{step}\n".encode())

    def has_answered(self):
        return bool(select.select([self.process.stdout], [], [], 0)[0])

    def answer(self):
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], "the actor never answered"
        words = self.process.stdout.readline().split()
        assert words, f"the actor ended: {self.process.stderr.read().decode()}"
        values = tuple(int(word) if word.isdigit() else word.decode() for word in words)
        return values[0] if len(values) == 1 else values

    def do(self, step):
        self.send(step)
        return self.answer()

    def queue(self, step):
        """Sends a step, and returns once the daemon shows it waiting."""
        waiting = self._rig.waiting()
        self.send(step)
        wait_for(lambda: self._rig.waiting() > waiting or self.has_answered(), f"'{step}' to queue")
        assert not self.has_answered(), f"'{step}' did not wait: it gave {self.answer()}"

    def finish(self):
        """Returns what was written to stderr."""
        return self.process.communicate(timeout=PATIENCE)[1].decode()


class Rig:
    """`vendor` is "amd" or "nvidia" for a stand-in runtime, or "rocm" for AMD's own."""

    def __init__(self, *cards, vendor="amd", **config):
        # Not pytest's tmp_path: a socket's path has to be short.
        self.folder = Path(tempfile.mkdtemp(prefix="gpugate-test-"))
        self.machine = Machine(self.folder, list(cards or [Card()]), publish=vendor != "nvidia")
        self.card = self.machine.cards[0]
        self.libraries = BUILD / "tests" / vendor
        self.work = self.folder / "work"
        self.work.mkdir()
        self.daemon = None
        self._processes = []
        self._closers = []
        self._prefix = self.machine.mount_command(devices=True) if vendor == "rocm" else []
        if vendor == "rocm":
            backend = {}
        elif vendor == "nvidia":
            backend = {"backend": "nvml"}
        elif can_use_rocm_smi() and "sysfs_root" not in config:
            backend = {"backend": "rocm-smi"}
        else:
            backend = {"backend": "sysfs", "sysfs_root": str(self.machine.sysfs)}
        self.config = {"idle_exit": "200ms", **backend, **config}
        inherited = ("PATH", "LANG", "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS")
        self.env = {name: os.environ[name] for name in inherited if name in os.environ} | {
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder),
            "GPUGATE_STATE_DIR": str(self.folder / "state"),
            "GPUGATE_CONFIG": str(self.folder / "config.json"),
            "EMULATED_GPU_SOCKET": str(self.machine.socket_path),
            "EMULATED_GPU_LIBRARIES": str(self.libraries),
            "EMULATED_NVML_FAULT": str(self.folder / "nvml-fault"),
            "LD_LIBRARY_PATH": str(self.libraries),
            "PYTHONPATH": str(ROOT / "tests/emulator/python"),
            "PYTEST_ADDOPTS": f"-p sitecustomize {UNUSED_PLUGINS}",
            "PYTHONPYCACHEPREFIX": sys.pycache_prefix or str(BUILD / "pycache"),
        }
        if vendor == "rocm":
            self.env |= {
                "LD_LIBRARY_PATH": ROCM_LIBRARIES,
                "LD_PRELOAD": str(self.libraries / "libkfd.so"),
            }
        self.configure()

    def configure(self, **settings):
        """A setting of None goes back to its default."""
        self.config = {k: v for k, v in (self.config | settings).items() if v is not None}
        (self.folder / "config.json").write_text(json.dumps(self.config))

    def set_timers(self, **seconds):
        """For the processes that start later. `grep -r TIMER_MS src` lists the names.

        A shorter timer must only bring the expected result sooner, however slow the machine is.
        """
        for name, value in seconds.items():
            self.env[f"GPUGATE_TIMER_{name.upper()}"] = str(round(value * 1000))
        return self

    def start_on_demand(self):
        """From now on clients start the daemon. That one has no mount namespace."""
        if self.config.get("backend") == "rocm-smi" and not self._prefix:
            self.configure(backend="sysfs", sysfs_root=str(self.machine.sysfs))
        return self

    def start_daemon(self, wrapper=()):
        mounted = self.config.get("backend") in ("rocm-smi", None) and can_use_rocm_smi()
        prefix = self.machine.mount_command() if mounted and not self._prefix else []
        log = self.folder / "daemon.stderr"
        with log.open("wb") as stderr:
            self.daemon = self.start(
                [*prefix, *wrapper, GPUGATE, "daemon"], stderr=stderr, stdout=stderr
            )
        wait_for(lambda: "is listening" in log.read_text() or self.daemon.poll() is not None)
        assert self.daemon.poll() is None, log.read_text()
        return self

    def stop_daemon(self, number=signal.SIGTERM):
        daemon, self.daemon = self.daemon, None
        daemon.send_signal(number)
        status = daemon.wait(PATIENCE)
        assert status == 0 or number == signal.SIGKILL, (self.folder / "daemon.stderr").read_text()

    def daemon_stopped(self):
        return stopped(self.daemon.pid)

    def kill(self, process, number=signal.SIGKILL):
        """Signals a command's whole group, as a terminal does, and waits for the command."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        return process.wait(PATIENCE)

    def start(self, command, env=None, **options):
        """Each command gets a process group of its own, which close() ends."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = {k: v for k, v in (self.env | (env or {})).items() if v is not None}
        process = subprocess.Popen(
            [str(word) for word in (*self._prefix, *command)],
            env=environment,
            start_new_session=True,
            **({"cwd": self.work, "bufsize": 0} | pipes | options),
        )
        self._processes.append(process)
        return process

    def finish(self, process, stdin=None, patience=3 * PATIENCE):
        stdout, stderr = process.communicate(stdin, timeout=patience)
        texts = (stream.decode(errors="replace") for stream in (stdout, stderr))
        return subprocess.CompletedProcess(process.args, process.returncode, *texts)

    def run(self, command, stdin=None, **options):
        return self.finish(self.start(command, **options), stdin)

    def gpugate(self, *arguments, **options):
        return self.run([GPUGATE, *arguments], **options)

    def gated(self, command, *options):
        return [GPUGATE, "run", *options, "--", *command]

    def program(self, *steps, name="actor"):
        return [self.libraries / name, *steps]

    def actor(self, *options, gated=True, name="actor", env=None):
        command = self.program(name=name)
        return self.actor_from(self.gated(command, *options) if gated else command, env)

    def actor_from(self, command, env=None):
        return Actor(self, self.start(command, env))

    def holder(self, gib):
        """A command that has declared and allocated this much, and keeps it until it finishes."""
        actor = self.actor("--vram", f"{gib}G")
        assert actor.do(f"linear {int(gib * 1024)}") == 0
        return actor

    def use_foreign_beforehand(self, size):
        """Returns once the daemon has read it. Until then it would count as new to the next run."""
        self.machine.use_foreign(size)
        wait_for(lambda: self.vram()["foreign_bytes"] >= size, "the foreign use to be read")

    def write(self, name, text):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def status(self):
        """With no daemon running, the command starts one, which has to be the build under test."""
        result = self.run([POLLING_GPUGATE if self.daemon else GPUGATE, "status", "--json"])
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def vram(self, index=0):
        return self.status()["gpus"][index]["heaps"][0]

    def waiting(self):
        """How many tasks are queued, and not just for the moment until the next reading."""
        lanes = self.status()["lanes"]
        return sum(lane["state"] == "waiting" and lane["waited_ms"] >= 100 for lane in lanes)

    def held_gib(self):
        lanes = self.status()["lanes"]
        return round(sum(m["held_bytes"] for lane in lanes for m in lane["memory"]) / GIB, 1)

    def history(self, *arguments):
        result = self.gpugate("history", "list", "--json", *arguments)
        assert result.returncode == 0, result.stderr
        return {record["test"]: record for record in json.loads(result.stdout)["tests"]}

    def on_close(self, closer):
        """For what runs in the background, outside any command's process group."""
        self._closers.append(closer)

    def close(self):
        try:
            for closer in self._closers:
                closer()
            for process in self._processes:
                if process is not self.daemon and process.poll() is None:
                    self.kill(process)
                for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                    stream.close()
            if self.daemon:
                self.stop_daemon()
        finally:
            self.machine.close()
            shutil.rmtree(self.folder, ignore_errors=True)
