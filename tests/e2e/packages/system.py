"""A throwaway copy of this machine, with systemd as its init and the rig's cards in its /sys."""

import contextlib
import os
import sys
from pathlib import Path

from rig import BUILD, ROOT, wait_for

NAMESPACES = ["--mount", "--pid", "--net", "--ipc", "--uts", "--cgroup"]


def own_cgroup():
    """This process's folder in the unified hierarchy, or None if that cannot be written."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    tops = [fields[1] for fields in mounts if fields[2] == "cgroup2"]
    path = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    return Path(tops[0] + path) if tops and os.access(tops[0] + path, os.W_OK) else None


def can_boot():
    return os.geteuid() == 0 and os.path.exists("/lib/systemd/systemd") and bool(own_cgroup())


class System:
    def __init__(self, rig):
        self.rig = rig
        self._cgroup = own_cgroup() / rig.folder.name
        self._cgroup.mkdir()
        scratch = rig.folder / "scratch"
        scratch.mkdir()
        shared = dict.fromkeys([sys.base_prefix, sys.prefix, ROOT / "tests", BUILD, rig.folder])
        shared.pop("/usr", None)  # which has to stay a copy
        enter_cgroup = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self._cgroup]
        boot = [Path(__file__).with_name("boot"), scratch, rig.machine.sysfs / "class", *shared]
        self._keeper = rig.start([*enter_cgroup, "unshare", *NAMESPACES, "--kill-child", *boot])
        rig.on_close(self._shut_down)
        self._init = wait_for(self._find_init, "systemd to start")
        wait_for(lambda: self.attempt("systemctl", "is-active", "test.target").returncode == 0)

    def _find_init(self):
        """Only once it is systemd is its root the copy, and not the real one."""
        assert self._keeper.poll() is None, self._keeper.stderr.read().decode()
        pid = self._keeper.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with contextlib.suppress(FileNotFoundError):
                if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                    return child
        return None

    def _shut_down(self):
        self.rig.kill(self._keeper)
        wait_for(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)

    def inside(self, *command):
        enter = ["nsenter", f"--target={self._init}", *NAMESPACES, "--root", "--wd"]
        return [*enter, "env", f"--chdir={self.rig.work}", *command]

    def attempt(self, *command, **options):
        return self.rig.run(self.inside(*command), **options)

    def run(self, *command, **options):
        """Returns the output of a command that has to succeed."""
        result = self.attempt(*command, **options)
        assert result.returncode == 0, result.stdout + result.stderr + self.journal()
        return result.stdout

    def write(self, path, text):
        self.run("install", "-D", "-m", "644", "/dev/stdin", path, stdin=text.encode())

    def journal(self, *options):
        return self.attempt("journalctl", "--output=cat", *options).stdout
