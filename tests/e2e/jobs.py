"""Writing, submitting and watching jobs on the emulated machine."""

import json

from rig import GPUGATE, wait_for


def write_jobs(rig, *jobs, name="jobs.json"):
    return rig.write(name, json.dumps({"jobs": jobs}, default=str))


def noting(text):
    return f"echo {text} >>notes"


def until(flag):
    """A shell command that returns once the test has called release().

    `sleep` runs without the gate, which is slow to load when it has a sanitizer.
    """
    return f"until test -e {flag}; do LD_PRELOAD= sleep 0.05; done"


def release(rig, flag):
    rig.write(flag, "")


def submit(rig, *jobs, options=(), env=None):
    """Returns the id."""
    result = rig.gpugate("submit", *options, write_jobs(rig, *jobs), env=env)
    assert (result.returncode, result.stderr) == (0, "")
    rig.on_close(lambda: rig.gpugate("cancel", result.stdout.strip()))
    return result.stdout.strip()


def start_waiting(rig, *jobs, options=(), **settings):
    return rig.start([GPUGATE, "submit", "--wait", *options, write_jobs(rig, *jobs)], **settings)


def run_jobs(rig, *jobs, **settings):
    return rig.finish(start_waiting(rig, *jobs, **settings))


def results(rig, *submission):
    """Waits for the submission, by default the latest."""
    document = json.loads(rig.gpugate("wait", "--json", *submission).stdout)
    return {job["name"]: job for job in document["jobs"]}


def states(rig, *submission):
    return {name: job["state"] for name, job in results(rig, *submission).items()}


def await_cpu(rig, **figures):
    wait_for(lambda: figures.items() <= rig.status()["cpu"].items(), f"the CPU slots at {figures}")


def tally(result):
    """The summary's counts. Any job may be queued for a moment, which adds to that line."""
    return result.stdout.splitlines()[-1].partition(";")[0]
