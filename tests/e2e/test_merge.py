"""`gpugate merge`, on JUnit files and on histories."""

import json
import re
from xml.etree import ElementTree

import pytest
from jobs import write_jobs
from machine import GIB
from rig import GPUGATE
from shards import record, write_history

pytestmark = pytest.mark.native


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["1.xml"], "shard 2/2: it is missing"),
        (["1.xml", "2.xml", "2.xml"], "shard 2/2: its report is there twice"),
        (["1.xml", "stale.xml"], "another history"),
    ],
)
def test_merged_reports_show_a_gap_among_the_shards(rig, files, cause):
    path = write_jobs(rig, *({"name": name, "run": "true"} for name in "abcd"))
    history = write_history(rig, [record("a", 900), *(record(name, 1) for name in "bcd")])
    for options in (
        ["--shard=1/2", "--junit=1.xml"],
        ["--shard=2/2", "--junit=2.xml"],
        ["--shard=2/2", "--junit=stale.xml", "--shard-history", history],
    ):
        rig.gpugate("submit", "--wait", *options, path)
    result = rig.gpugate("merge", *files)
    assert result.returncode == 1
    assert re.search(cause, result.stderr)
    assert ElementTree.fromstring(result.stdout).find(".//testcase/error") is not None


def test_any_junit_merges_with_its_text_intact(rig):
    case = '<testcase name="a&lt;é"><failure message="x&#10;y"><![CDATA[<&>]]></failure></testcase>'
    rig.write("bare.xml", f"<testsuite name='one'><!-- <testcase/> -->{case}</testsuite>")
    wrapped = (
        "<testsuites><testsuite><testcase name='b'><skipped/></testcase></testsuite></testsuites>"
    )
    declared = f'<?xml version="1.0" encoding="UTF-16"?>\r\n{wrapped}'
    (rig.work / "wide.xml").write_text(declared, encoding="utf-16")
    merged = ElementTree.fromstring(rig.gpugate("merge", "bare.xml", "wide.xml").stdout)
    assert [merged.get(key) for key in ("tests", "failures", "skipped")] == ["2", "1", "1"]
    assert [case.get("name") for case in merged.findall("testsuite/testcase")] == ["a<é", "b"]
    assert (merged.find(".//failure").get("message"), merged.findtext(".//failure")) == (
        "x\ny",
        "<&>",
    )


def test_prefixes_that_the_top_declares_stay_bound(rig):
    suites = '<testsuite x:a="1"/><testsuite xmlns:x="own" x:a="2"/>'
    rig.write("in.xml", f'<testsuites xmlns:x="top">{suites}</testsuites>')
    merged = ElementTree.fromstring(rig.gpugate("merge", "in.xml").stdout)
    assert [suite.attrib for suite in merged] == [{"{top}a": "1"}, {"{own}a": "2"}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("<testsuite>\n<testcase>", "line 2: bad XML"), ("<html/>", "not JUnit"), ("", "one kind")],
)
def test_a_bad_input_leaves_the_output_as_it_was(rig, text, cause):
    output = rig.write("good.xml", "<testsuite/>")
    result = rig.gpugate("merge", "-o", output, output, rig.write("bad", text))
    assert (result.returncode, output.read_text()) == (2, "<testsuite/>")
    assert cause in result.stderr


def test_of_merged_histories_the_newest_record_wins_in_any_order(make_rig):
    """Each machine exports all that it had imported, so each file is stale for the other's test."""
    exports = []
    for name in "ab":
        rig = make_rig().start_daemon()
        old = [record(test, 5, 9, gpu=rig.card.model, at=1) for test in "ab"]
        rig.gpugate("history", "import", write_history(rig, old))
        rig.run([GPUGATE, "run", "--name", name, "--", *rig.program("linear 1024")])
        rig.gpugate("history", "export", "new.jsonl")
        exports.append(rig.work / "new.jsonl")
    for files in (exports, exports[::-1]):
        merged = map(json.loads, rig.gpugate("merge", *files).stdout.splitlines())
        assert sorted((r["test"], r["peak_bytes"] // GIB) for r in merged) == [("a", 1), ("b", 1)]
