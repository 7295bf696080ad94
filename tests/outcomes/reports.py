"""Reads outcomes where a user would: in pytest's JUnit report, and in ctest's output.

Both readers give a list for each test's name, with one outcome for each time it was reported.
"""

import collections
from xml.etree import ElementTree

from ctest_trees import VERDICT

JUNIT_TAGS = {"failure": "failed", "error": "error", "skipped": "skipped"}


def read_junit(path):
    found = collections.defaultdict(list)
    for case in ElementTree.parse(path).iter("testcase") if path.exists() else []:
        words = [
            "xfailed" if child.get("type") == "pytest.xfail" else JUNIT_TAGS[child.tag]
            for child in case
            if child.tag in JUNIT_TAGS
        ]
        found[case.get("name")].append("+".join(words) or "passed")
    return dict(found)


def read_ctest(output):
    found = collections.defaultdict(list)
    for name, verdict in VERDICT.findall(output):
        found[name].append(verdict.lower())
    return dict(found)
