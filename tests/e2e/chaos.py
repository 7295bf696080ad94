"""Rounds of three suites on one shared daemon, with processes killed and stopped at random."""

import collections
import contextlib
import os
import random
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

from chaos_suites import MARK, CtestSuite, JobSuite, PytestSuite
from rig import GPUGATE, PATIENCE, wait_for

UIDS = 65534, 54321  # nobody, and one with no passwd entry

Process = collections.namedtuple("Process", "pid parent name suite")


def users_for(*command):
    """Popen's options for two users who can run the command, or else twice for this one."""
    users = [{"user": uid, "group": uid, "extra_groups": []} for uid in UIDS]
    with contextlib.suppress(PermissionError, subprocess.CalledProcessError):
        subprocess.run(command, check=True, capture_output=True, cwd="/", **users[1])
        return users
    return [{}, {}]


def examine(pid):
    """None for a process that has gone, or that no suite started."""
    with contextlib.suppress(OSError):
        for variable in Path(f"/proc/{pid}/environ").read_text(errors="replace").split("\0"):
            if variable.startswith(f"{MARK}="):
                name, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
                suite = Path(variable.partition("=")[2])
                return Process(pid, int(rest.split()[1]), name.partition("(")[2], suite)
    return None


def send(process, number):
    """False if it has gone. Its number may be another's by then."""
    now = examine(process.pid)
    with contextlib.suppress(ProcessLookupError):
        if now and now.suite == process.suite:
            os.kill(process.pid, number)
            return True
    return False


class Chaos:
    def __init__(self, rig, seed):
        self.rig = rig
        self.strikes = collections.Counter()  # those that hit something
        self.rounds = 0
        self._random = random.Random(seed)
        self._users = dict.fromkeys((CtestSuite, JobSuite), users_for(GPUGATE, "--version"))
        # The interpreter may be in a home folder that others cannot enter.
        self._users[PytestSuite] = users_for(sys.executable, "-c", f"open('{GPUGATE}')")
        if not all(self._users[JobSuite]):
            warnings.warn("one user only: two need root, and a readable build", stacklevel=1)
        self._suites = []
        self._stopped = []  # (when it is to go on, process)
        rig.folder.chmod(0o755)
        rig.machine.socket_path.chmod(0o666)
        rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
        rig.on_close(lambda: [send(process, signal.SIGKILL) for process in self.processes()])
        self._start_daemon()

    def _start_daemon(self):
        """With a socket that is open to everyone from its first moment."""
        mask = os.umask(0)
        try:
            self.rig.start_daemon()
        finally:
            os.umask(mask)

    def processes(self):
        found = (examine(int(name)) for name in os.listdir("/proc") if name.isdigit())
        return [process for process in found if process and self.rig.work in process.suite.parents]

    def play_round(self, strikes, env=None):
        """Returns the suites once they have ended. Of `strikes`, each is tried until it hits."""
        self.rounds += 1
        self._suites = []
        # pytest goes first, since the others would be done before its workers had started.
        for place, kind in enumerate((PytestSuite, CtestSuite, JobSuite)):
            folder = self.rig.work / f"{self.rounds}-{kind.__name__}"
            suite = kind(self.rig, folder, self._users[kind][(self.rounds + place) % 2], env or {})
            suite.start()
            wait_for(lambda suite=suite: suite.has_begun() or suite.has_ended(), "a suite to begin")
            self._suites.append(suite)
        self._strike(collections.deque(self._random.sample(strikes, len(strikes))))
        return self._suites

    def _strike(self, strikes):
        deadline = time.monotonic() + 2 * PATIENCE
        while self._stopped or not all(suite.has_ended() for suite in self._suites):
            assert time.monotonic() < deadline, f"the suites hang\n{self._describe()}"
            time.sleep(self._random.uniform(0, 0.5))
            if strikes and getattr(self, strikes[0])():
                self.strikes[strikes.popleft()] += 1
            else:
                strikes.rotate(-1)
            for when, process in list(self._stopped):
                if when < time.monotonic():
                    self._stopped.remove((when, process))
                    send(process, signal.SIGCONT)

    def _describe(self):
        parts = [self.rig.gpugate("status").stdout, *map(str, self.processes())]
        return "\n".join([*parts, *(suite.output() for suite in self._suites)])

    def _runners(self):
        jobs = self._suites[-1]
        own = [process for process in self.processes() if process.suite == jobs.folder]
        parents = {process.parent for process in own if process.name == "gpugate-steward"}
        return [process for process in own if process.pid in parents]

    def _stop(self, candidates):
        if not candidates:
            return False
        process = self._random.choice(candidates)
        self._stopped.append((time.monotonic() + self._random.uniform(0.1, 2.5), process))
        return send(process, signal.SIGSTOP)

    def _kill(self, candidates):
        process = self._random.choice(candidates) if candidates else None
        if not process or not send(process, signal.SIGKILL):
            return False
        next(suite for suite in self._suites if suite.folder == process.suite).kills += 1
        return True

    def _on_gpus(self):
        machine = self.rig.machine
        pids = [pid for index in range(len(machine.cards)) for pid in machine.process_use(index)]
        return list(filter(None, map(examine, pids)))

    def stop_client(self):
        return self._stop(self.processes())

    def stop_runner(self):
        return self._stop(self._runners())

    def kill_client(self):
        return self._kill(self._on_gpus())

    def kill_supervisor(self):
        """A job's steward, or what stands between ctest and its test."""
        parents = (examine(actor.parent) for actor in self._on_gpus() if actor.name == "actor")
        return self._kill(
            [process for process in parents if process and process not in self._runners()]
        )

    def kill_runner(self):
        if not any(send(runner, signal.SIGKILL) for runner in self._runners()):
            return False
        for _, process in self._stopped:  # `gpugate wait` may be among them
            send(process, signal.SIGCONT)
        self._suites[-1].resume()
        return True

    def stop_daemon(self):
        with self.rig.daemon_stopped():
            time.sleep(self._random.uniform(0.1, 1))
        return True

    def kill_daemon(self):
        self.rig.stop_daemon(self._random.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        time.sleep(self._random.uniform(0, 0.7))
        self._start_daemon()
        return True
