"""Histories for shards, and the JUnit that they leave."""

import json
from xml.etree import ElementTree

from machine import GIB


def record(name, ms, gib=0, **fields):
    return {"test": name, "ms": ms, "events": [[0, int(gib * GIB)]], **fields}


def write_history(rig, records, name="history.jsonl"):
    return rig.write(name, "".join(json.dumps(line) + "\n" for line in records))


def cases(path):
    return sorted(case.get("name") for case in ElementTree.parse(path).iter("testcase"))
