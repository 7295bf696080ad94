#!/usr/bin/env python3
"""A real Slurm on loopback, whose nodes have emulated GPUs. It needs root.

    tests/emulator/cluster.py build/bin/gpugate submit --wait --slurm 2 -- hostname

Each daemon has a PID namespace of its own, so ending it ends all that it has started, as a power
failure would. The nodes share this machine's files.
"""

import os
import socket
import stat
import subprocess
import sys

from machine import Card
from rig import PATIENCE, Rig, can_use_rocm_smi, wait_for

SETTINGS = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}/controller
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n.spool
Prolog={folder}/checkup
TaskProlog={folder}/prolog
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu,scratch
SlurmdParameters=config_overrides
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdTimeout=10
ReturnToService=2
PartitionName=gpu Nodes=ALL Default=YES MaxTime=60
"""

# What a node has that the submitting host has not.
NODE_VARIABLES = ("EMULATED_GPU_SOCKET", "GPUGATE_CONFIG", "TMPDIR")


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


class Cluster:
    """`nodes` gives each node's number of cards. The login host has none."""

    def __init__(self, **nodes):
        self._own = Rig()
        self._daemons = {}
        self.folder = self._own.folder
        self.nodes = {
            name: Rig(*(Card() for _ in range(cards)), idle_exit="1m")
            for name, cards in nodes.items()
        }
        self.env = {"SLURM_CONF": str(self.folder / "slurm.conf")}
        try:
            self._configure()
            self._start_munge()
            self.start_controller()
            for name in self.nodes:
                self.start_node(name)
        except BaseException:
            self.close()
            raise

    def _configure(self):
        port, *node_ports = free_ports(1 + len(self.nodes))
        settings, devices, prolog = SETTINGS.format(folder=self.folder, port=port), "", ""
        for (name, rig), port in zip(self.nodes.items(), node_ports):
            count = len(rig.machine.cards)
            settings += (
                f"NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} "
                f"CPUs={4 * count} Gres=gpu:{count},scratch:9\n"
            )
            devices += f"NodeName={name} Name=scratch Count=9 Flags=CountOnly\n"
            for index in range(count):
                # Slurm wants a device file for each, and never opens it.
                os.mknod(rig.folder / f"gpu{index}", stat.S_IFCHR, os.makedev(0, index + 1))
                devices += f"NodeName={name} Name=gpu File={rig.folder}/gpu{index}\n"
            exports = "; ".join(f"echo export {key}={rig.env[key]}" for key in NODE_VARIABLES)
            prolog += f"{name}) {exports};;\n"
        (self.folder / "slurm.conf").write_text(settings)
        (self.folder / "gres.conf").write_text(devices)
        self._write_script("prolog", f"case $SLURMD_NODENAME in\n{prolog}esac")
        self._write_script("checkup", f"! /bin/rm {self.folder}/sick")

    def _write_script(self, name, text):
        (self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.folder / name).chmod(0o755)

    def _start(self, name, command):
        """Slurm listens on the address of its host's name, which is therefore localhost."""
        enclosure = ["unshare", "--uts", "--pid", "--mount-proc", "--kill-child"]
        shell = ["sh", "-c", 'hostname localhost; "$@"; exit', "init"]
        env = self.env | {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
        with (self.folder / f"{name}.log").open("ab") as log:
            self._daemons[name] = self._own.start(
                [*enclosure, *shell, *command], env, stdout=log, stderr=log
            )

    def _start_munge(self):
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        socket_path = self.folder / "munge.sock"
        self._start("munge", ["munged", "-F", "--force", f"--socket={socket_path}", *files])
        wait_for(socket_path.exists, "munge")

    def start_controller(self):
        self._start("controller", ["slurmctld", "-D"])
        wait_for(lambda: "is UP" in self.slurm("scontrol", "ping"), "slurmctld")

    def start_node(self, name):
        mount = self.nodes[name].machine.mount_command() if can_use_rocm_smi() else []
        self._start(name, [*mount, "slurmd", "-D", "-N", name])
        wait_for(lambda: self.slurm("sinfo", "-h", "-n", name, "-o", "%t") == "idle", name)

    def kill(self, name):
        self._own.kill(self._daemons.pop(name))

    def stop_controller(self):
        """One that was killed would forget its latest jobs, and give out their ids again."""
        self.slurm("scontrol", "shutdown", "slurmctld")
        self._daemons.pop("controller").wait(PATIENCE)

    def fail_next_launch(self):
        """The prolog fails, whereupon Slurm drains that node and holds the job."""
        (self.folder / "sick").touch()

    def revive(self):
        for name in ("controller", *self.nodes):
            if name not in self._daemons:
                self.start_node(name) if name in self.nodes else self.start_controller()
        for name in self.slurm("sinfo", "-h", "-N", "--states=drain", "-o", "%N").split():
            self.slurm("scontrol", "update", f"NodeName={name}", "State=resume")

    def slurm(self, *command):
        return self._own.run(command, env=self.env).stdout.strip()

    def queue(self):
        """The state and the node of each task that has not ended."""
        rows = map(str.split, self.slurm("squeue", "-h", "-r", "-o", "%i %T %N").splitlines())
        return {task: tuple(rest) for task, *rest in rows}

    def make_login(self):
        """A host with no GPU, from which to submit."""
        login = Rig(backend="auto", sysfs_root="/nonexistent")
        login.env |= self.env
        return login

    def close(self):
        for name in reversed(list(self._daemons)):
            self.kill(name)
        for rig in (self._own, *self.nodes.values()):
            rig.close()


def main():
    cluster = Cluster(n1=1, n2=1)
    login = cluster.make_login()
    try:
        return subprocess.call(sys.argv[1:] or ["sh"], env=login.env)
    finally:
        login.close()
        cluster.close()


if __name__ == "__main__":
    sys.exit(main())
