"""Job files: as people save them, as they get them wrong, and with real compilers."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from jobs import noting, states
from real_rocm import lend_hip_to_older_programs
from rig import ROOT
from suite import notes

JOBS = [
    {"name": "größe 行列", "run": noting("a")},
    {"name": "b", "run": noting("b"), "after": "größe 行列"},
]
DOCUMENT = json.dumps({"//": "a comment", "jobs": JOBS}, indent=2, ensure_ascii=False)
LINES = "\n\n".join(json.dumps(job, ensure_ascii=False) for job in JOBS)


@pytest.mark.native
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("text", [DOCUMENT, LINES], ids=["JSON", "JSON Lines"])
def test_files_work_as_people_save_them(rig, text, encoding):
    content = f"\n{text}\n \n".replace("\n", "\r\n").encode(encoding)
    assert rig.gpugate("submit", "--wait", "-", stdin=content).returncode == 0
    assert (notes(rig), list(states(rig))) == (["a", "b"], ["größe 行列", "b"])


BAD_LINES = {
    '{"name": "b", "run": "x", "vrma": "1G"}': (
        "line 3, job 2 ('b'): unknown field \"vrma\" (did you mean 'vram'?)"
    ),
    '{"name": "a", "run": "x"}': "line 3, job 2 ('a'): \"name\" is a duplicate: job 1",
    '{"name": "b", "run": "x", "vram": "lots"}': "job 2 ('b'): \"vram\": 'lots' is not a size",
    '{"name": "b", "run": "x", "vram": 4}': "'4' has no unit",
    '{"name": "b", "run": "x", "after": "aa"}': (
        "line 3, job 2 ('b'): \"after\": there is no job 'aa'"
    ),
    '{"name": "b", "run": "x", "after": "b"}': "makes a cycle: 'b' after 'b'",
    '[{"name": "d", "run": "x", "after": "b"}, {"name": "b", "run": "x", "after": ["a", "c"]},'
    '{"name": "c", "run": "x", "after": "b"}]': (
        "job 3 ('b'): \"after\" makes a cycle: 'b' after 'c' after 'b'"
    ),
    '{"name": "b", "run": ["x", 1]}': '"run": argument 2 must be a string',
    '{"name": "b", "run": []}': "not an empty one",
    '{"name": "b"}': 'neither "compile" nor "run"',
    '{"run": "x"}': 'line 3, job 2: "name" is missing',
    '{"name": "b", "run": "x", "env": {"N": 1}}': '"env": N must be a string',
    '{"name": "b", "run": "x", "priority": "high"}': '"priority": it must be a whole number',
    '{"name": "b", "run": "x", "rerun": "no"}': '"rerun": it must be true or false',
    '{"name": "b",\n"run": "x",}': "line 4: ",
    '{"name": "b", "run": "x", "run": "y"}': "duplicate object key",
    '{"job": [{"name": "b"}]}': "unknown field \"job\" (did you mean 'jobs'?)",
    '{"name": "\\u001b[2J", "run": 1}': "job 2 ('?[2J')",
    "[" * 5000: "depth",
}


@pytest.mark.native
def test_a_bad_file_is_refused_whole(rig):
    for line, message in BAD_LINES.items():
        rig.write("jobs.jsonl", f'{{"name": "a", "run": "touch ran"}}\n\n{line}\n')
        result = rig.gpugate("submit", "--wait", "jobs.jsonl")
        assert (result.returncode, result.stdout) == (2, ""), line
        assert result.stderr.startswith("gpugate: jobs.jsonl: ")
        assert message in result.stderr
    assert not (rig.work / "ran").exists()
    assert not (rig.folder / "state/submissions").exists()


@pytest.mark.native
def test_a_bad_command_line_is_explained(rig):
    rig.write("empty.json", '{"jobs": []}')
    for arguments, message in {
        ("submit",): "give one job file, or",
        ("submit", "./gemm", "4096"): "after `--`",
        ("submit", "absent.json"): "cannot open absent.json",
        ("submit", "empty.json"): "empty.json has no jobs",
        ("submit", "--junit", "/no/folder/r.xml", "--", "true"): "--junit: cannot write",
        ("submit", "--junit", ".", "--", "true"): "--junit: . is a folder",
        ("submit", "--junit", "-", "--", "true"): "needs --wait",
        ("submit", "--compile", "false", "--compile", "true"): "--compile can be given only once",
        ("submit", "--priority", "high", "--", "true"): "not a whole number",
        ("submit", "--resume", "1", "empty.json"): "as they were submitted",
        ("wait", "../1"): "you have no submission '../1'",
        ("cancel",): "name the submission",
    }.items():
        result = rig.gpugate(*arguments)
        assert result.returncode in (1, 2)
        assert message in result.stderr
    assert not (rig.folder / "state/submissions").exists()


def run_example(rig, name, compiler):
    path = f"{Path(sys.executable).parent}:{rig.env['PATH']}"
    if not shutil.which(compiler, path=path):
        pytest.skip(f"{compiler} is not installed")
    shutil.copytree(ROOT / "docs/examples", rig.work, dirs_exist_ok=True)
    result = rig.gpugate("submit", "--wait", name, env={"PATH": path})
    assert result.returncode == 0, result.stdout
    return rig.gpugate("logs").stdout


@pytest.mark.slow
def test_the_iree_example(rig):
    assert "[SUCCESS]" in run_example(rig, "iree.jsonl", "iree-compile")
    assert b"gfx90a" in (rig.work / "gfx90a.vmfb").read_bytes()


@pytest.mark.rocm
def test_the_hip_example(make_rig):
    rig = make_rig(vendor="rocm").start_daemon()
    lend_hip_to_older_programs(rig)
    assert "filled 14 GiB" in run_example(rig, "hip.json", "hipcc")
    peaks = {name: record["peak_bytes"] >> 30 for name, record in rig.history().items()}
    assert peaks == {"small": 1, "large": 12, "declared": 14, "clean up": 0}
