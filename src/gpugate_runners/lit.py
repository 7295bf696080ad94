"""Follows lit, whose workers each run one test at a time. It is known to work from lit 14 on."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import io
import os
import re
import signal
import threading
from collections.abc import Iterator
from typing import Any
from xml.sax.saxutils import quoteattr

from . import has_all
from .shim import Outcome, Shim

_RECHECK_SECONDS = 0.05
_START_TAG = re.compile(r"(<testcase [^>]*?)(/?)>")


@contextlib.contextmanager
def _timers_on(shim: Shim) -> Iterator[None]:
    """Each of lit's test formats times its commands with a threading.Timer."""

    class Timer(threading.Timer):
        def run(self) -> None:
            deadline = shim.clock() + self.interval
            while (left := deadline - shim.clock()) > 0:
                if self.finished.wait(max(left, _RECHECK_SECONDS)):
                    return
            if not self.finished.is_set():
                self.function(*self.args, **self.kwargs)

    real = threading.Timer
    vars(threading)["Timer"] = Timer
    try:
        yield
    finally:
        vars(threading)["Timer"] = real


def _is_failure(test: Any, result: Any) -> bool:
    """lit applies XFAIL only as it stores the result."""
    judged = copy.copy(test)
    judged.setResult(copy.copy(result))
    return bool(judged.isFailure())


def _outcome_of(result: Any) -> Outcome:
    if result.code.name in ("UNSUPPORTED", "SKIPPED"):
        return Outcome.SKIPPED
    return Outcome.FAILED if result.code.isFailure else Outcome.PASSED


def _attempt(execute: Any, shim: Shim, test: Any, lit_config: Any) -> Any:
    # The GoogleTest format would take a discarded attempt's file for this one's.
    with contextlib.suppress(AttributeError, TypeError, OSError):
        os.remove(test.gtest_json_file)
    with _timers_on(shim):
        result = execute(test, lit_config)
    shim.end_attempt(
        _outcome_of(result),
        str(result.output),
        is_failure=_is_failure(test, result),
        timed_out=result.code.name == "TIMEOUT",
    )
    return result


def _execute(execute: Any, tests: Any, test: Any, lit_config: Any) -> Any:
    own_environment = test.config.environment
    result = tests.Result(tests.UNRESOLVED)
    with contextlib.closing(Shim(test.getFullName(), own_environment)) as shim:
        while environment := shim.next_attempt():
            test.config.environment = environment
            result = _attempt(execute, shim, test, lit_config)
    test.config.environment = own_environment
    if not shim.result.counts:
        result.code = tests.UNRESOLVED
    result.output += shim.result.note
    result.gpugate_properties = shim.result.properties
    return result


def _add_properties(write_test: Any) -> Any:
    def write(report: Any, file: Any, test: Any, *arguments: Any) -> None:
        properties = getattr(test.result, "gpugate_properties", {})
        elements = "".join(
            f"\n    <property name={quoteattr(name)} value={quoteattr(value)}/>"
            for name, value in properties.items()
        )

        def with_properties(tag: re.Match[str]) -> str:
            end = "\n</testcase>" if tag[2] else ""
            return f"{tag[1]}>\n  <properties>{elements}\n  </properties>{end}"

        text = io.StringIO()
        write_test(report, text, test, *arguments)
        file.write(
            _START_TAG.sub(with_properties, text.getvalue(), 1) if elements else text.getvalue()
        )

    return write


def follow(worker: Any) -> None:
    if not has_all("lit", worker, "_execute_test_handle_errors"):
        return
    tests = importlib.import_module("lit.Test")
    worker._execute_test_handle_errors = functools.partial(
        _execute, worker._execute_test_handle_errors, tests
    )
    with contextlib.suppress(ImportError, AttributeError):
        xunit = importlib.import_module("lit.reports").XunitReport
        xunit._write_test = _add_properties(xunit._write_test)


def take_one_interrupt(run: Any) -> None:
    """`gpugate run` passes on a SIGINT that lit may have had too, as one of its process group.

    A second interrupt would stop lit while it ends its workers, and it would then wait for them.
    """

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        raise KeyboardInterrupt

    def execute(*arguments: Any) -> Any:
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            return real(*arguments)
        signal.signal(signal.SIGINT, interrupt)
        try:
            return real(*arguments)
        finally:
            if signal.getsignal(signal.SIGINT) is interrupt:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    with contextlib.suppress(AttributeError):
        real, run.Run.execute = run.Run.execute, execute
