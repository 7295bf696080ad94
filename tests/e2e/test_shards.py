"""--shard for pytest and job files."""

import json
import random

import pytest
from jobs import noting, write_jobs
from rig import GPUGATE, ROOT
from shards import cases, record, write_history
from suite import PYTHON, notes, outcomes, pytest_command, write_suite

SUITE = """
@pytest.mark.parametrize("case", range(12))
def test_it(case):
    note(f"test_it[{case}]")
"""
NAMES = sorted(f"test_it[{case}]" for case in range(12))


def split(rig, tests, count, *options):
    """Each shard's names. A test is its name, followed by its groups."""
    shares = []
    for number in range(1, count + 1):
        result = rig.gpugate(
            "split", f"--shard={number}/{count}", *options, stdin=json.dumps(tests).encode()
        )
        assert result.returncode == 0, result.stderr
        shares.append({tests[index][0] for index in json.loads(result.stdout)["tests"]})
    return shares


def run_shards(rig, count, *arguments, options=(), env=None):
    """Each shard's tests. Its JUnit is left in N.xml."""
    shares = []
    for number in range(1, count + 1):
        command = rig.gated(pytest_command(*arguments), "--shard", f"{number}/{count}", *options)
        result = rig.run(command, env=env)
        assert result.returncode == 0, result.stdout + result.stderr
        shares.append(sorted(outcomes(rig)))
        assert f"gpugate: shard {number}/{count} has {len(shares[-1])} of " in result.stdout
        (rig.work / "report.xml").rename(rig.work / f"{number}.xml")
    return shares


@pytest.mark.native
@pytest.mark.parametrize("seed", range(5))
def test_the_split_is_complete_disjoint_and_blind_to_order(rig, seed):
    chance = random.Random(seed)
    tests = [[f"t{i % 9}[{i}]", *chance.sample("abcdefgh", i % 17 == 0)] for i in range(200)]
    known = [record(t[0], chance.randrange(9999), chance.random()) for t in tests[::2]]
    count = 2 + seed

    def shares():
        return split(rig, tests, count, "--shard-history", write_history(rig, known))

    first = shares()
    assert sorted(name for share in first for name in share) == sorted(t[0] for t in tests)
    for group in "abcdefgh":
        members = {t[0] for t in tests if group in t[1:]}
        assert any(members <= share for share in first)
    chance.shuffle(tests)
    chance.shuffle(known)
    assert shares() == first


@pytest.mark.native
def test_time_and_memory_are_both_evened_out(rig):
    """Dealt in turn by name, one shard would get the long tests and the large ones."""
    weights = {"a": (9000, 0), "b": (10, 0), "c": (1000, 20), "d": (1000, 0)}
    known = [record(f"{i}{kind}", *weights[kind]) for i in range(4) for kind in weights]
    tests = [[line["test"]] for line in known]

    def kinds(*options):
        return ["".join(sorted(n[1] for n in share)) for share in split(rig, tests, 2, *options)]

    assert kinds() == ["aaaacccc", "bbbbdddd"]
    for share in kinds("--shard-history", write_history(rig, known)):
        assert (share.count("a"), share.count("c")) == (2, 2)


@pytest.mark.native
def test_a_new_test_weighs_what_its_siblings_do(rig):
    known = [record("slow[old]", 9000), *(record(f"quick[{i}]", 1000) for i in range(9))]
    tests = [["slow[new]"], *([f"quick[{i}]"] for i in range(9))]
    assert {"slow[new]"} in split(rig, tests, 2, "--shard-history", write_history(rig, known))


@pytest.mark.native
def test_a_job_weighs_its_compile_too(rig):
    """By its run step alone, it would be the lightest of all."""
    known = [record("builds", 1, compile_ms=9000), *(record(f"j{i}", 1000) for i in range(9))]
    tests = [[line["test"]] for line in known]
    assert {"builds"} in split(rig, tests, 2, "--shard-history", write_history(rig, known))


@pytest.mark.native
def test_the_slowest_of_four_liger_shards_is_within_a_tenth_of_the_mean(rig):
    trace = ROOT / "tests/traces/liger.jsonl"
    result = json.loads(rig.gpugate("simulate", "--json", "--shards=4", "--history", trace).stdout)
    times = [shard["wall_ms"] for shard in result["shards"]]
    assert sum(shard["tests"] for shard in result["shards"]) == 508
    assert max(times) <= 1.1 * sum(times) / 4


@pytest.mark.parametrize("workers", ["0", "2"])
def test_pytest_shards_run_each_test_once_and_their_reports_merge(rig, workers):
    write_suite(rig, SUITE)
    assert list(map(len, run_shards(rig, 3, "-n", workers))) == [4, 4, 4]
    assert sorted(notes(rig)) == NAMES
    result = rig.gpugate("merge", "-o", "all.xml", "1.xml", "2.xml", "3.xml")
    assert (result.returncode, result.stdout) == (0, "12 tests: 12 passed\n")
    assert cases(rig.work / "all.xml") == NAMES


@pytest.mark.parametrize("how", ["disabled", "no GPU"])
def test_pytest_is_split_without_the_gate_too(make_rig, how):
    rig = make_rig(backend="auto", sysfs_root="/nonexistent")
    write_suite(rig, SUITE)
    run_shards(rig, 2, env={"GPUGATE_DISABLE": "1" if how == "disabled" else None})
    assert sorted(notes(rig)) == NAMES


def test_pytest_takes_the_shard_as_an_option_of_its_own(rig):
    write_suite(rig, SUITE)
    write_history(rig, [record(f"test_suite.py::{n}", 11 if "[0]" in n else 1) for n in NAMES])
    command = pytest_command("--gpugate-shard=1/2", "--gpugate-shard-history=history.jsonl")
    assert rig.run(rig.gated(command)).returncode == 0
    assert notes(rig) == ["test_it[0]"]


@pytest.mark.slow
def test_groups_stay_together_and_only_selected_tests_count(rig):
    grouped = SUITE.replace("def test_it", '@pytest.mark.xdist_group("db")\ndef test_it')
    write_suite(rig, grouped + SUITE.replace("test_it", "test_other"))
    assert run_shards(rig, 2, "-k", "test_it") == [NAMES, []]

    write_suite(rig, SUITE)
    write_suite(rig, "def test_more(): pass", "test_more.py")
    assert run_shards(rig, 2, "-n", "2", "--dist", "loadfile") == [NAMES, ["test_more"]]


@pytest.mark.slow
def test_an_empty_shard_passes_but_an_empty_suite_does_not(rig):
    write_suite(rig, "def test_only(): pass")
    assert run_shards(rig, 2, "-n", "2") == [["test_only"], []]
    assert rig.gpugate("merge", "1.xml", "2.xml").returncode == 0
    baseline = write_history(rig, [record("another", 1, 1)])
    for shard in ("1/2", "2/2"):
        command = rig.gated(pytest_command(), "--shard", shard, "--baseline", baseline)
        assert rig.run(command).returncode == 0
    assert rig.run(rig.gated(pytest_command("-k", "none"), "--shard=1/2")).returncode == 5


@pytest.mark.slow
def test_a_pytest_inside_a_test_is_not_split(rig):
    write_suite(rig, SUITE, "inner.py")
    inner = [PYTHON, "-m", "pytest", "inner.py"]
    write_suite(rig, f"def test_outer():\n    import subprocess; subprocess.check_call({inner})")
    run_shards(rig, 2)
    assert sorted(notes(rig)) == NAMES
    rig.run(rig.gated(pytest_command()), env={"PYTEST_ADDOPTS": "--gpugate-shard=1/2"})
    assert sorted(notes(rig)) == sorted(NAMES * 2)


@pytest.mark.slow
def test_a_shard_that_stops_early_does_not_merge_as_whole(rig):
    write_suite(rig, SUITE + "    if case == 2: pytest.exit('enough', returncode=0)")
    for number in (1, 2):
        rig.run(rig.gated(pytest_command(f"--junitxml={number}.xml"), f"--shard={number}/2"))
    result = rig.gpugate("merge", "-o", "all.xml", "1.xml", "2.xml")
    finished = len(notes(rig)) - 1
    assert (result.returncode, result.stdout) == (
        1,
        f"{finished + 1} tests: {finished} passed, 1 in error\n",
    )
    assert f"{12 - finished} of its tests have no result" in result.stderr


def test_a_shard_that_crashes_leaves_no_earlier_report(rig):
    write_suite(rig, "def test_it(): os.abort()")
    earlier = rig.write("report.xml", "<testsuite><testcase name='test_it'/></testsuite>")
    rig.run(rig.gated(pytest_command(), "--shard=1/1"))
    assert not earlier.exists()


@pytest.mark.parametrize("workers", ["0", "2"])
@pytest.mark.slow
def test_a_module_that_is_skipped_or_broken_is_reported_once(rig, workers):
    write_suite(rig, SUITE)
    write_suite(rig, "pytest.importorskip('absent')", "test_skipped.py")
    write_suite(rig, "import absent", "test_broken.py")
    for number in (1, 2):
        options = ["--continue-on-collection-errors", "-n", workers, f"--junitxml={number}.xml"]
        rig.run(rig.gated(pytest_command(*options), f"--shard={number}/2"))
    result = rig.gpugate("merge", "-o", "all.xml", "1.xml", "2.xml")
    assert result.stdout == "14 tests: 12 passed, 1 skipped, 1 in error\n"
    assert cases(rig.work / "all.xml") == sorted([*NAMES, "test_broken", "test_skipped"])


@pytest.mark.slow
def test_last_failed_picks_within_the_same_split(rig):
    write_suite(rig, SUITE + "    assert case > 1")
    for again in ([], ["--lf"]):
        (rig.work / "notes").unlink(missing_ok=True)
        for number in (1, 2):
            command = [PYTHON, "-m", "pytest", "-o", f"cache_dir=cache{number}", *again]
            assert rig.run(rig.gated(command, f"--shard={number}/2")).returncode == 1
    assert sorted(notes(rig)) == ["test_it[0]", "test_it[1]"]


@pytest.mark.native
def test_jobs_take_the_shard_of_a_run_and_plain_ctest_is_refused(rig):
    path = write_jobs(rig, *({"name": name, "run": noting(name)} for name in "ab"))
    assert rig.run(rig.gated([GPUGATE, "submit", "--wait", path], "--shard=2/2")).returncode == 0
    assert notes(rig) == ["b"]
    assert "write `-- gpugate ctest`" in rig.run(rig.gated(["ctest"], "--shard=2/2")).stderr


@pytest.mark.native
def test_a_command_that_cannot_be_split_is_no_success(rig):
    result = rig.gpugate("run", "--shard=1/2", "--", "true")
    assert result.returncode == 125
    assert "nothing took the shard" in result.stderr
    assert not list(rig.folder.glob("gpugate-shard-*"))


@pytest.mark.native
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *((["--shard", text], "write I/N") for text in ("0/4", "5/4", "2", "1/1001", "a/b", "1/")),
        (["--shard-history", "bad.jsonl"], "give --shard too"),
        (["--shard=1/2", "--shard-history", "bad.jsonl"], "bad.jsonl, line 1"),
        (["--shard=1/2", "--shard-history", "absent"], "No such file"),
    ],
)
def test_a_bad_shard_is_refused_before_anything_runs(rig, options, cause):
    rig.write("bad.jsonl", "{}")
    rig.write("CTestTestfile.cmake", "add_test(t touch ran)")
    command = ["--", "touch", "ran"]
    for words in (["run", *options, *command], ["submit", *options, *command], ["ctest", *options]):
        result = rig.gpugate(*words)
        assert result.returncode in (2, 125)
        assert cause in result.stderr
    assert not (rig.work / "ran").exists()


@pytest.mark.native
def test_job_shards_keep_what_comes_after_together(rig):
    jobs = [{"name": f"j{i}", "run": noting(f"j{i}")} for i in range(6)]
    jobs[0]["after"] = ["j4", "j5"]
    path = write_jobs(rig, *jobs)
    for number in range(1, 6):
        result = rig.gpugate(
            "submit", "--wait", f"--shard={number}/5", f"--junit={number}.xml", path
        )
        assert result.returncode == 0, result.stderr
        assert "3 belong together" in result.stderr
    assert sorted(notes(rig)) == [job["name"] for job in jobs]
    assert (cases(rig.work / "1.xml"), cases(rig.work / "5.xml")) == (["j0", "j4", "j5"], [])
    assert rig.gpugate("wait").stdout == "0 jobs: 0 passed\n"
    result = rig.gpugate("merge", "-o", "all.xml", *(f"{number}.xml" for number in range(1, 6)))
    assert (result.returncode, result.stdout) == (0, "6 tests: 6 passed\n")


def test_on_a_network_file_system_each_host_has_its_own_database(make_rig):
    rig = make_rig()
    source = """#include <sys/vfs.h>
    int statfs(const char *path, struct statfs *system) { system->f_type = 0x6969; return 0; }"""
    nfs = rig.work / "nfs.so"
    assert (
        rig.run(["cc", "-shared", "-fPIC", rig.write("nfs.c", source), "-o", nfs]).returncode == 0
    )
    rig.start_on_demand().gpugate("history", env={"LD_PRELOAD": str(nfs)})
    host = rig.run(["uname", "-n"]).stdout.strip()
    assert [path.name for path in (rig.folder / "state").glob("*.db")] == [f"history-{host}.db"]


@pytest.mark.native
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--slurm=2"], "there is no Slurm here"),
        (["--slurm=0"], "not a number from 1 to 1000"),
        (["--slurm=2", "--shard=1/2"], "leave out --shard"),
        (["--sbatch", "-p gpu"], "go with --slurm"),
        (["--slurm=2", "--sbatch", "--array=1-9"], "leave out --array"),
        (["--slurm=2", "--sbatch", "-C a|b"], "cannot split"),
    ],
)
def test_what_cannot_go_to_slurm_is_refused_with_the_cause(rig, options, cause):
    for command in ("submit", "run"):
        result = rig.gpugate(command, *options, "--", "true", env={"PATH": str(rig.work)})
        assert result.returncode != 0
        assert cause in result.stderr
    assert not list(rig.work.iterdir())
    assert "you have no submission" in rig.gpugate("wait").stderr
