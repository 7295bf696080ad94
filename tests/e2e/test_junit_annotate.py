"""`gpugate ctest` adds properties to ctest's JUnit file, and changes no other byte."""

import re
from xml.etree import ElementTree

import pytest
from ctest_trees import FOLDERS, Tree, tree, version  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.native

OUTPUTS = {
    "controls": b"a\x01\x1b[31m\x00b\r\n\x7f",
    "not_utf8": b"\xff\xfe \xc3 \xed\xa0\x80 \xef\xbf\xbe",
    "markup": b']]> <testcase name="controls"> &amp; </testsuite>',
    "cut_in_a_character": b"a" + "é".encode() * 2000,
}
ODD_NAMES = ["q\"<&>'é", "a b", "a\tb\nc d", "only\ttab"]


def figures(path):
    """The names of gpugate's properties on each test case, in the file's order."""
    return [
        [item.get("name") for item in case.iter("property") if "gpugate" in item.get("name")]
        for case in ElementTree.parse(path).iter("testcase")
    ]


def run_then_replace_report(rig, report, *options):
    """Runs the tests `a` and `b` under a ctest that leaves `report` as its JUnit file."""
    (rig.work / "given.xml").write_bytes(report)
    script = f"""#!/bin/sh
        {FOLDERS["system"]}/ctest "$@" && cp {rig.work}/given.xml {rig.work}/r.xml
    """
    rig.write("bin/ctest", script)
    (rig.work / "bin/ctest").chmod(0o755)
    tree = Tree(rig).write_tests("add_test(a true)\nadd_test(b true)")
    env = {"PATH": f"{rig.work}/bin:{rig.env['PATH']}"}
    result = tree.gated("--output-junit", rig.work / "r.xml", *options, env=env)
    assert result.returncode == 0
    return (rig.work / "r.xml").read_bytes(), result.stderr


def test_any_name_and_any_output_get_their_figures(rig, tree):
    for name, output in OUTPUTS.items():
        (rig.work / name).write_bytes(output)
    tests = [f"add_test({name} cat {rig.work / name})" for name in OUTPUTS]
    tests += [f"add_test([=[{name}]=] true)" for name in ODD_NAMES]
    assert tree.write_tests("\n".join(tests)).gated("--output-junit", "r.xml").returncode == 0
    expected = ["gpugate_peak_bytes", "gpugate_waited_ms"]
    assert figures(tree.build / "r.xml") == [expected] * len(tests)


@pytest.mark.parametrize(
    ("children", "after_the_figures"),
    [
        (b"<system-out>&#x41;</system-out>", b"      </properties><system-out>&#x41;</system-out>"),
        (b"\n<properties/>\n", b"      </properties>\n"),
        (b"<properties><property name='x'/></properties>", b"<property name='x'/></properties>"),
    ],
    ids=["no properties", "empty properties", "its own properties"],
)
def test_all_other_bytes_stay_as_they_are(rig, children, after_the_figures):
    start = b'<testsuite\ta="1"\r\n><!-- <testcase name="b"> --><testcase name="a"  x=\'>\'>'
    end = b'</testcase><testcase name="b"/><testcase name="other"> </testcase></testsuite>\n'
    written, _ = run_then_replace_report(rig, start + children + end)
    added = rb'\n +<properties>\n(?: +<property name="gpugate_\w+" value="\d+"/>\n){2}'
    assert re.split(added, written) == [start, after_the_figures + end]


def test_an_empty_suite_gets_its_shards_label(rig):
    written, _ = run_then_replace_report(rig, b'<testsuite name="s"/>', "--shard=1/1")
    found = {
        p.get("name"): p.get("value") for p in ElementTree.fromstring(written).iter("property")
    }
    assert found["gpugate_shard"].startswith("1/1 ")
    assert found["gpugate_unfinished"] == "2"


def test_a_file_that_is_not_well_formed_is_left_intact(rig):
    report = b'<testsuite name="s">\n<testcase name="a"></testcase>\n<testcase name="b">\x01'
    written, messages = run_then_replace_report(rig, report)
    assert written == report
    assert "JUnit file gets no figures or shard label: line 3: bad XML" in messages
