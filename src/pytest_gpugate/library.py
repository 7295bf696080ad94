"""libgpugate, through ctypes. The numbers here mirror gpugate.h and wire/protocol.h."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint, c_uint64
from typing import Any

_TASK_RERUNNABLE = 1
_LANE_OWNER = 2
_LANE_WORKER = 8
_REQUEST_OR_LESS = 2
_VERDICT_CROWDED_OUT = 3


class GateError(Exception):
    """A call into the library failed. The text names the cause and the way out."""


class Outcome(enum.IntEnum):
    PASSED = 0
    FAILED = 1
    SKIPPED = 2


class Order(enum.IntEnum):
    INTERRUPTED = 5
    RUN_UNIT = 7
    SEND_PLAN = 8
    RETIRE = 9
    PLAN_DONE = 10


class Judgement(ctypes.Structure):
    _fields_ = (("verdict", c_int64), ("move", c_int64), ("waited_ms", c_int64))
    verdict: int
    move: int
    waited_ms: int

    @property
    def discarded(self) -> bool:
        return self.verdict == _VERDICT_CROWDED_OUT


_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "last_error": (c_char_p, []),
    "private_begin_run": (c_uint64, []),
    "private_join": (c_int, [c_uint, POINTER(c_uint64)]),
    "private_task_begin": (c_int, [c_char_p, c_char_p, c_uint, c_uint, POINTER(c_int)]),
    "private_declare": (c_int, [c_char_p, c_uint]),
    "private_task_judge": (c_int, [c_bool, c_int, c_char_p, POINTER(Judgement)]),
    "private_held_bytes": (c_int64, []),
    "private_summary": (c_int, [POINTER(c_char_p)]),
    "private_free": (None, [c_char_p]),
    "private_next": (c_int, [POINTER(c_int64)]),
    "private_plan_add": (c_int, [c_int64, c_bool, c_char_p, c_char_p, c_size_t]),
    "private_plan_seal": (c_int, []),
}


def _encode(text: str) -> bytes:
    return text.replace("\0", "\\0").encode("utf-8", "backslashreplace")


class Library:
    def __init__(self, path: str) -> None:
        loaded = ctypes.CDLL(path)
        self._functions: dict[str, Any] = {}
        for name, (result, arguments) in _SIGNATURES.items():
            function = self._functions[name] = loaded[f"gpugate_{name}"]
            function.restype, function.argtypes = result, arguments

    def _call(self, name: str, *arguments: object) -> int:
        result: int = self._functions[f"private_{name}"](*arguments)
        if result < 0:
            raise GateError(self._functions["last_error"]().decode(errors="replace"))
        return result

    def begin_run(self) -> int:
        return self._call("begin_run")

    def join(self, *, worker: bool) -> int | None:
        """Opens this process's lane. Gives None if the process is part of another's task."""
        token = c_uint64()
        self._call("join", _LANE_OWNER | (_LANE_WORKER if worker else 0), byref(token))
        return token.value or None

    def begin_task(self, name: str, *, rerunnable: bool) -> int:
        """Returns how many attempts came before. The task has begun even if this raises."""
        attempt = c_int()
        flags = _TASK_RERUNNABLE if rerunnable else 0
        self._call("task_begin", _encode(name), None, flags, 0, byref(attempt))
        return attempt.value

    def declare(self, vram: str) -> None:
        """Waits until `vram` is reserved, or as much of it as the card has."""
        self._call("declare", _encode(vram), _REQUEST_OR_LESS)

    def judge(self, outcome: Outcome, failure: str = "", *, end: bool = False) -> Judgement:
        judgement = Judgement()
        self._call("task_judge", end, outcome, _encode(failure), byref(judgement))
        return judgement

    def held_bytes(self) -> int:
        return self._call("held_bytes")

    def summary(self) -> list[str]:
        text = c_char_p()
        self._call("summary", byref(text))
        lines = (text.value or b"").decode(errors="replace").splitlines()
        self._functions["private_free"](text)
        return lines

    def next_order(self) -> tuple[Order, int]:
        index = c_int64()
        return Order(self._call("next", byref(index))), index.value

    def add_to_plan(
        self, index: int, locality: str, names: Sequence[str], *, ordered: bool
    ) -> None:
        packed = b"".join(_encode(name) + b"\0" for name in names)
        self._call("plan_add", index, ordered, _encode(locality) or None, packed, len(names))

    def seal_plan(self) -> None:
        self._call("plan_seal")
