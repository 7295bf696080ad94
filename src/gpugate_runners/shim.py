"""A runner's end of its talk with the shim of one test. supervise/remote.h has the messages."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence

_TEXT_END_CHARACTERS = 1 << 15
_READ_BYTES = 1 << 16
_EXIT_SECONDS = 2


class Outcome(enum.IntEnum):
    PASSED = 0
    FAILED = 1
    SKIPPED = 2


@dataclasses.dataclass
class Result:
    """What gpugate adds to the runner's own result."""

    counts: bool = False  # otherwise gpugate has kept the test from running as it would alone
    note: str = ""
    properties: dict[str, str] = dataclasses.field(default_factory=dict)  # for JUnit


def _result_of(fields: Mapping[str, str]) -> Result:
    shown = ["peak_bytes", "waited_ms"]
    if fields["advice"]:
        shown += ["verdict", "advice"]
    properties = {f"gpugate_{name}": fields[name] for name in shown}
    if fields["retried_alone"] == "1":
        properties["gpugate_retried_alone"] = "true"
    note = fields["advice"] and f"gpugate: {fields['verdict']}: {fields['advice']}\n"
    return Result(fields["denied"] == "0", note, properties)


def _variables_of_run() -> dict[str, str]:
    """A runner may drop these. A shard is left out, or a suite inside a test would take it."""
    others = os.environ.get("GPUGATE_ALSO_SET", "").split(":")
    return {
        name: value
        for name, value in os.environ.items()
        if name in others or (name.startswith("GPUGATE_") and not name.startswith("GPUGATE_SHARD"))
    }


class Shim:
    """Call next_attempt() until it returns None, and end_attempt() after each. Then see result."""

    def __init__(
        self, name: str, environment: Mapping[str, str], command: Sequence[str] = ()
    ) -> None:
        self.result = Result()
        self._lock = threading.Lock()  # a timer's thread reads the clock
        self._is_in_attempt = False
        # A session of its own keeps Ctrl-C from the shim, which the runner dismisses by itself.
        self._process = subprocess.Popen(
            [os.environ["GPUGATE_PROGRAM"], "shim", "--remote", f"--name={name}", "--", *command],
            env={**_variables_of_run(), **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def fileno(self) -> int:
        """Becomes readable once next_attempt() would not wait."""
        return self._replies.fileno()

    def next_attempt(self) -> dict[str, str] | None:
        """Waits for admission, and returns the attempt's environment."""
        kind, fields = self._receive()
        self._is_in_attempt = kind == "attempt"
        if self._is_in_attempt:
            return fields
        if kind == "result":
            self.result = _result_of(fields)
        else:
            self.result = Result(note=f"gpugate: {fields.get('text', 'its shim has died')}\n")
        if "cards" in fields:
            os.environ["GPUGATE_CARDS"] = fields["cards"]
        return None

    def end_attempt(
        self, outcome: Outcome, text: str, *, is_failure: bool, timed_out: bool
    ) -> None:
        if outcome == Outcome.PASSED:
            text = ""
        if len(text) > 2 * _TEXT_END_CHARACTERS:
            text = f"{text[:_TEXT_END_CHARACTERS]}\n{text[-_TEXT_END_CHARACTERS:]}"
        with self._lock:
            self._is_in_attempt = False
            self._send(
                "ended",
                f"outcome={outcome:d}",
                f"is_failure={is_failure:d}",
                f"timed_out={timed_out:d}",
                f"text={text}",
            )

    def clock(self) -> float:
        """Seconds, on a clock that stops while the attempt is queued."""
        with self._lock:
            if not self._is_in_attempt:
                return time.monotonic()
            self._send("clock")
            return time.monotonic() - int(self._receive()[1].get("queued_ms", 0)) / 1000

    def close(self) -> None:
        """Cancels a test that has no result yet. A shim that is queued would not hear of that."""
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        if self._is_in_attempt:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        self._process.wait()
        self._replies.close()

    def _send(self, *words: str) -> None:
        message = "".join(word.replace("\0", " ") + "\0" for word in (*words, ""))
        with contextlib.suppress(BrokenPipeError):  # the next reply shows that the shim has gone
            self._requests.write(message.encode(errors="replace"))
            self._requests.flush()

    def _receive(self) -> tuple[str, dict[str, str]]:
        message = b""
        while not message.endswith(b"\0\0"):
            piece = os.read(self.fileno(), _READ_BYTES)
            if not piece:
                return "", {}
            message += piece
        kind, *fields = os.fsdecode(message[:-2]).split("\0")
        return kind, dict(field.split("=", 1) for field in fields)
