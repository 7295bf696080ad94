"""Writes each fuzzer's first inputs into FOLDER/TARGET: seeds.py FOLDER"""

import json
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/e2e"))

import wire  # noqa: E402

CLOSE, TIME = 100, 101  # see script.h
PEERS = 8
GPU = "0000:03:00.0"
GIB = 1 << 30

UNITS = ["512M", "1.5 GiB", "24gb", "4096B", "0", "40%", "256T", "500ms", "90s", "1.5m", "2h", "7"]

CONFIGS = [
    {"headroom": "2%", "max_wait": 30, "cpu_slots": 4, "backend": "sysfs", "sysfs_root": "/s"},
    {"budgets": {"0000:0A:00.0": "20G", "0000:03:00.0": "1G"}},
    {"signatures": {"fault": ["ECC*uncorrectable"], "out_of_memory": ["no room", "a*b*"]}},
    {"headrom": "1G"},
]

JOBS = [
    {"name": "a", "compile": ["cc", "a.c"], "run": "./a", "vram": "4G", "heap": "gtt", "//": ""},
    {"name": "b[é]", "run": ["b"], "after": "a", "env": {"A": "1", "B": None}, "cwd": "sub"},
    {"name": "c", "run": "c", "after": ["a", "b[é]"], "priority": -3, "timeout": 1.5, "gpus": 2},
    {"name": "d", "run": "d", "exclusive": True, "pause_cpu": True, "rerun": False, "limit": "9%"},
    {"name": "e", "compile": "e", "max-wait": "1m", "gpus": "all", "no_rerun": True},
]
CYCLE = [{"name": str(i), "run": "x", "after": str((i + 1) % 8)} for i in range(8)]


def in_each_encoding(document):
    text = json.dumps(document, ensure_ascii=False)
    return [text.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be")]


def recorded_scripts():
    """Real clients' frames, cut wherever no client is connected."""
    for path in ROOT.glob("tests/fixtures/*/wire.jsonl"):
        script, connected = b"", set()
        for event in map(json.loads, path.read_text().splitlines()):
            peer = event["peer"] % PEERS
            if "sends" in event:
                frame = bytes.fromhex(event["sends"])
                length, kind, _ = wire.HEADER.unpack_from(frame)
                script += wire.HEADER.pack(length, kind, peer) + frame[wire.HEADER.size :]
                connected.add(peer)
            elif "closes" in event:
                script += wire.frame(CLOSE, peer) + wire.frame(TIME, WAITED_MS=60)
                connected.discard(peer)
            if script and not connected:
                yield script
                script = b""


def deadlock():
    """Three tasks that each hold a little and then want a lot, while time passes."""
    steps = [
        lambda peer: wire.frame("HELLO", peer, VERSION=1, RUN=1, OWN_LANE=1 + peer, FLAGS=2),
        lambda peer: wire.frame("TASK_BEGIN", peer, NAME=f"t[{peer}]", FLAGS=1),
        lambda peer: wire.frame("ACQUIRE", peer, AMOUNT={"GPU": GPU, "BYTES": GIB}),
        lambda peer: wire.frame("USAGE", peer, AMOUNT={"GPU": GPU, "HELD_BYTES": GIB}),
        lambda peer: wire.frame("ACQUIRE", peer, AMOUNT={"GPU": GPU, "BYTES": 22 * GIB}),
        lambda peer: wire.frame(TIME, WAITED_MS=100),
        lambda peer: wire.frame("TASK_END", peer, OUTCOME=1, TEXT="HIP out of memory"),
    ]
    return b"".join(step(peer) for step in steps for peer in range(3))


def falling_floor():
    """A floor that grows over several tasks, and then falls."""
    script = wire.frame("HELLO", 0, VERSION=1, RUN=1, OWN_LANE=1, FLAGS=2)
    for gib in (1, 2, 3, 4, 0):
        script += wire.frame("TASK_BEGIN", 0, NAME=f"t[{gib}]")
        script += wire.frame(
            "USAGE", 0, AMOUNT={"GPU": GPU, "HELD_BYTES": gib * GIB, "BYTES": -4 * GIB}
        )
        script += wire.frame("TASK_END", 0)
    return script


def compiles():
    """A test that wants two kernels, and a compile worker that takes one and dies on the other."""
    return b"".join(
        [
            wire.frame("HELLO", 0, VERSION=1, RUN=1, OWN_LANE=1, FLAGS=2),
            wire.frame("HELLO", 1, VERSION=1, RUN=1, FLAGS=1),
            wire.frame("TASK_BEGIN", 0, NAME="t"),
            wire.frame("KERNELS", 0, KIND=0, RECIPE=["a", "b"], NAME="c", AUDIENCE=5),
            wire.frame("NEXT_KERNEL", 1),
            wire.frame("KERNELS", 0, KIND=1, RECIPE="a"),
            wire.frame("NEXT_KERNEL", 1, LAST=1),
            wire.frame("KERNELS", 0, KIND=4, RECIPE="a"),
            wire.frame(CLOSE, 1),
            wire.frame("TASK_END", 0),
            wire.frame("PLAN", 0, GROUP={"NAME": "t"}, LAST=1),
        ]
    )


def seeds():
    return {
        "protocol": [*recorded_scripts(), deadlock(), falling_floor(), compiles()],
        "units": [text.encode() for text in UNITS],
        "config": [
            (ROOT / "config/gpugate.json").read_bytes(),
            *(json.dumps(config).encode() for config in CONFIGS),
            *in_each_encoding(CONFIGS[0]),
        ],
        "jobs": [
            *in_each_encoding({"jobs": JOBS[:2]}),
            *(json.dumps(jobs).encode() for jobs in (JOBS, CYCLE, *JOBS)),
            "\r\n".join(map(json.dumps, JOBS)).encode(),
        ],
    }


if __name__ == "__main__":
    for target, inputs in seeds().items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(inputs):
            (folder / f"seed-{number}").write_bytes(content)
