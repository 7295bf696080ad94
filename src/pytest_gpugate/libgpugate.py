"""libgpugate, through ctypes.

The numbers, structures and signatures mirror gpugate.h, wire/protocol.h and client/private.h.
tests/e2e/test_ctypes_layouts.py compares them, and takes a structure's C name from its docstring.
"""

from __future__ import annotations

import ctypes
import enum
import os
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_int64, c_uint, c_uint64
from typing import Any

_GPUGATE_TASK_RERUNNABLE = 1
_WIRE_TASK_IN_GROUP = 256
_WIRE_TASK_TEARDOWN = 512
_WIRE_TASK_RETRIES = 2048
_WIRE_LANE_OBSERVER = 1
_WIRE_LANE_OWNER = 2
_WIRE_LANE_WORKER = 8
_WIRE_REQUEST_OR_LESS = 2
_WIRE_REQUEST_EXCLUSIVE = 16
_WIRE_REQUEST_PAUSE_CPU = 32
_WIRE_REQUEST_PLACES = 64
_WIRE_RECIPE_MAX = 8192


class GateError(Exception):
    """A call into the library failed. The text names the cause and the way out."""


class Outcome(enum.IntEnum):
    PASSED = 0
    FAILED = 1
    SKIPPED = 2


class Order(enum.IntEnum):
    INTERRUPTED = 5
    RUN_GROUP = 7
    SEND_PLAN = 8
    RETIRE = 9
    PLAN_DONE = 10


class KernelEvent(enum.IntEnum):
    WANTED = 0
    AWAITED = 1
    BEGUN = 2
    COMPILED = 3
    FOUND = 4
    FAILED = 5


class AdmitRequest(ctypes.Structure):
    """struct gpugate_private_request"""

    _fields_ = (
        ("vram", c_char_p),
        ("heap", c_int),
        ("gpu_count", c_int),
        ("flags", c_uint),
        ("locates", c_bool),
        ("only", c_bool),
    )

    @classmethod
    def for_test(
        cls, vram: str | None, gpu_count: int, *, exclusive: bool, pause_cpu: bool
    ) -> AdmitRequest:
        """A test that declares more than the GPU has gets what there is, and may fail or skip."""
        flags = _WIRE_REQUEST_OR_LESS
        if exclusive:
            flags |= _WIRE_REQUEST_EXCLUSIVE | (_WIRE_REQUEST_PAUSE_CPU if pause_cpu else 0)
        return cls(vram=None if vram is None else encode(vram), gpu_count=gpu_count, flags=flags)


class Task(ctypes.Structure):
    """struct gpugate_private_task"""

    _fields_ = (
        ("name", c_char_p),
        ("flags", c_uint),
        ("fixture_bytes", c_int64),
        ("retry_of", c_char_p),
    )

    @classmethod
    def of(
        cls,
        name: str,
        fixture_bytes: int,
        *,
        rerunnable: bool,
        in_group: bool,
        is_teardown: bool = False,
        retries: bool = False,
    ) -> Task:
        flags = _GPUGATE_TASK_RERUNNABLE if rerunnable else 0
        flags |= _WIRE_TASK_IN_GROUP if in_group else 0
        flags |= _WIRE_TASK_TEARDOWN if is_teardown else 0
        flags |= _WIRE_TASK_RETRIES if retries else 0
        return cls(encode(name), flags, fixture_bytes)


class AttemptInfo(ctypes.Structure):
    """struct gpugate_private_attempt"""

    _fields_ = (
        ("number", c_int),
        ("runs_before", c_int),
        ("ends_fixtures", c_bool),
        ("is_retry", c_bool),
    )
    number: int
    runs_before: int
    ends_fixtures: bool
    is_retry: bool


class _TaskResult(ctypes.Structure):
    """struct gpugate_private_result"""

    _fields_ = (
        ("outcome", c_uint),
        ("failure", c_char_p),
        ("is_final", c_bool),
        ("is_cancelled", c_bool),
        ("is_failure", c_bool),
        ("parts_are_judged", c_bool),
        ("wants_recent", c_bool),
        ("framework_known", c_bool),
        ("built_fixture", c_bool),
        ("framework_bytes", c_int64),
        ("compile_ms", c_int64),
        ("shared_bytes", c_int64),
    )


class VerdictInfo(ctypes.Structure):
    """struct gpugate_private_verdict"""

    _fields_ = (
        ("verdict", c_uint),
        ("verdict_name", c_char_p),
        ("again", c_bool),
        ("move", c_bool),
        ("denied", c_bool),
        ("is_retry", c_bool),
        ("waited_ms", c_int64),
        ("peak_bytes", c_int64),
        ("recent_bytes", c_int64),
        ("advice", ctypes.c_char * 1024),
    )
    verdict_name: bytes
    again: bool
    move: bool
    denied: bool
    is_retry: bool
    waited_ms: int
    peak_bytes: int
    advice: bytes

    @property
    def name(self) -> str:
        return self.verdict_name.decode()

    @property
    def advice_text(self) -> str:
        return self.advice.decode(errors="replace")


class _Group(ctypes.Structure):
    """struct gpugate_private_group"""

    _fields_ = (
        ("index", c_int64),
        ("ordered", c_bool),
        ("is_final", c_bool),
        ("own_compiles", c_bool),
        ("locality", c_char_p),
        ("names", c_char_p),
    )


class RestartPlan(ctypes.Structure):
    """struct gpugate_private_restart"""

    _fields_ = (
        ("arguments", POINTER(c_char_p)),
        ("environment", POINTER(c_char_p)),
        ("folder", c_char_p),
        ("streams", c_int * 3),
    )

    @classmethod
    def of(
        cls, arguments: list[str], variables: list[str], folder: str, streams: list[int]
    ) -> RestartPlan:
        def array(words: list[str]) -> object:
            return (c_char_p * (len(words) + 1))(*map(os.fsencode, words))

        return cls(array(arguments), array(variables), os.fsencode(folder), tuple(streams))


_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "last_error": (c_char_p, []),
    "private_begin_run": (c_uint64, []),
    "private_join": (c_int, [c_uint, POINTER(c_uint64)]),
    "private_task_begin": (c_int, [POINTER(Task), POINTER(AttemptInfo)]),
    "private_admit": (c_int, [POINTER(AdmitRequest), POINTER(c_char_p)]),
    "private_survey": (c_int, [POINTER(c_char_p)]),
    "private_task_judge": (c_int, [c_bool, POINTER(_TaskResult), POINTER(VerdictInfo)]),
    "private_autopsy": (c_int, [c_char_p, POINTER(_TaskResult), POINTER(VerdictInfo)]),
    "private_held_bytes": (c_int64, []),
    "private_summary": (c_int, [c_bool, POINTER(c_char_p)]),
    "private_free": (None, [ctypes.c_void_p]),
    "private_is_retired": (c_bool, []),
    "private_next": (c_int, [POINTER(c_int64)]),
    "private_plan_add": (c_int, [POINTER(_Group)]),
    "private_plan_seal": (c_int, []),
    "private_kernels": (None, [c_uint, c_char_p, c_char_p, c_int64]),
    "private_next_kernel": (c_int, [c_int64, c_bool, POINTER(c_char_p)]),
    "private_restart": (c_int, [POINTER(RestartPlan)]),
    "private_restart_on_death": (None, [POINTER(RestartPlan)]),
}


def encode(text: str) -> bytes:
    return text.replace("\0", "\\0").encode("utf-8", "backslashreplace")


def can_send(recipe: str) -> bool:
    return len(encode(recipe)) <= _WIRE_RECIPE_MAX


def _pack(names: Sequence[str]) -> bytes:
    """ctypes adds the empty name that ends the list."""
    return b"".join(encode(name) + b"\0" for name in names if name)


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
        """Opens this process's lane. Returns None if the process is inside another's task."""
        token = c_uint64()
        self._call("join", _WIRE_LANE_OWNER | (_WIRE_LANE_WORKER if worker else 0), byref(token))
        return token.value or None

    def observe(self) -> None:
        """Joins the run with no lane."""
        self._call("join", _WIRE_LANE_OBSERVER, byref(c_uint64()))

    def _call_for_lines(self, name: str, *arguments: object) -> list[str]:
        text = c_char_p()
        self._call(name, *arguments, byref(text))
        lines = (text.value or b"").decode(errors="replace").splitlines()
        self._functions["private_free"](text)
        return lines

    def _call_for_variables(self, name: str, *arguments: object) -> dict[str, str]:
        return dict(line.split("=", 1) for line in self._call_for_lines(name, *arguments))

    def _call_for_verdict(self, name: str, subject: object, result: _TaskResult) -> VerdictInfo:
        verdict = VerdictInfo()
        self._call(name, subject, byref(result), byref(verdict))
        return verdict

    def list_gpus(self) -> dict[str, str]:
        """Returns variables that tell how the GPUs are numbered, so that no worker has to probe."""
        return self._call_for_variables("survey")

    def place_worker(self) -> dict[str, str]:
        """Returns variables that make the GPU chosen for this worker the first that it sees."""
        return self._call_for_variables("admit", byref(AdmitRequest(flags=_WIRE_REQUEST_PLACES)))

    def begin_task(self, task: Task) -> AttemptInfo:
        attempt = AttemptInfo()
        self._call("task_begin", byref(task), byref(attempt))
        return attempt

    def admit(self, request: AdmitRequest) -> None:
        """Waits until the task may start."""
        self._call("admit", byref(request), None)

    def judge(
        self,
        outcome: Outcome,
        failure: str = "",
        *,
        built_fixture: bool = False,
        is_failure: bool = False,
    ) -> VerdictInfo:
        result = _TaskResult(
            outcome, encode(failure), built_fixture=built_fixture, is_failure=is_failure
        )
        return self._call_for_verdict("task_judge", False, result)

    def end_task(
        self,
        outcome: Outcome,
        failure: str,
        *,
        reported: bool,
        framework_bytes: int | None,
        shared_bytes: int,
        is_failure: bool = False,
        is_cancelled: bool = False,
    ) -> VerdictInfo:
        result = _TaskResult(
            outcome,
            encode(failure),
            reported,
            is_cancelled=is_cancelled,
            is_failure=is_failure,
            framework_known=framework_bytes is not None,
            framework_bytes=framework_bytes or 0,
            shared_bytes=shared_bytes,
        )
        return self._call_for_verdict("task_judge", True, result)

    def judge_lost_task(self, name: str, crash_stderr: str, *, reported: bool) -> VerdictInfo:
        """Judges a test whose worker has died."""
        result = _TaskResult(
            Outcome.FAILED, encode(crash_stderr), reported, is_failure=not reported
        )
        return self._call_for_verdict("autopsy", encode(name), result)

    def held_bytes(self) -> int:
        return self._call("held_bytes")

    def summary(self) -> list[str]:
        return self._call_for_lines("summary", False)

    def is_retired(self) -> bool:
        return bool(self._call("is_retired"))

    def next_order(self) -> tuple[Order, int]:
        index = c_int64()
        return Order(self._call("next", byref(index))), index.value

    def add_to_plan(
        self,
        index: int,
        locality: str,
        names: Sequence[str],
        *,
        ordered: bool,
        final: bool = False,
        own_compiles: bool = False,
    ) -> None:
        group = _Group(index, ordered, final, own_compiles, encode(locality) or None, _pack(names))
        self._call("plan_add", byref(group))

    def seal_plan(self) -> None:
        self._call("plan_seal")

    def tell_of_kernels(
        self, event: KernelEvent, recipes: Sequence[str], keys: Sequence[str], audience: int
    ) -> None:
        self._functions["private_kernels"](event, _pack(recipes), _pack(keys), audience)

    def next_kernel(self, audience: int, has_compiled: bool) -> str | None:
        """Waits for a core and a kernel to compile on it. Returns None if none will come."""
        return "\n".join(self._call_for_lines("next_kernel", audience, has_compiled)) or None

    def restart(self, plan: RestartPlan) -> None:
        self._call("restart", byref(plan))

    def restart_on_death(self, plan: RestartPlan | None) -> None:
        """The caller keeps the plan alive until it has called this with None."""
        self._functions["private_restart_on_death"](plan and byref(plan))
