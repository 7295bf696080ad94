"""`list` and `wait --timeout`, on submissions that a real Slurm runs."""

import json

import test_slurm
from jobs import noting, release, until
from rig import wait_for
from suite import notes, pytest_command, write_suite
from test_slurm import cases, job, kill_dispatcher, submit

cluster, login = test_slurm.cluster, test_slurm.login


def listed(login):
    [entry] = json.loads(login.gpugate("list", "--json").stdout)["submissions"]
    return entry["state"], entry["counts"]["passed"]


def test_a_timeout_leaves_the_shards_running_and_a_list_collects_nothing(cluster, login):
    submit(login, job("quick", "true"), job("slow", noting("on"), until("go")))
    wait_for(lambda: notes(login) and listed(login) == ("running", 1))
    result = login.gpugate("wait", "--timeout=200ms")
    assert (result.returncode, "is still running: [1/2]" in result.stderr) == (124, True)
    kill_dispatcher(login)
    assert cluster.queue()
    release(login, "go")
    wait_for(lambda: not cluster.queue())
    assert [listed(login), listed(login)] == [("uncollected", 1)] * 2
    wait_for(lambda: login.gpugate("wait", "--timeout=0").returncode == 0, "the results")
    assert listed(login) == ("finished", 2)


def test_a_commands_unfinished_shard_is_an_error_in_the_junit_but_has_not_failed(login):
    write_suite(login, "def test_it(): note('on'); until((HERE / 'go').exists)")
    process = login.start(login.gated(pytest_command(), "--slurm=1"))
    wait_for(lambda: notes(login))
    result = login.gpugate("wait", "--timeout=0", "--junit=so-far.xml")
    assert (result.returncode, result.stdout) == (124, "1 shard: 0 passed, 1 unfinished\n")
    assert cases(login.work / "so-far.xml") == {("shard 1/1", "error"): 1}
    release(login, "go")
    assert login.finish(process).returncode == 0
