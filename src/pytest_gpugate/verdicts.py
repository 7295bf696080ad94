"""Adds a verdict and its advice to a failure's report, and a test's figures to JUnit."""

from __future__ import annotations

from collections.abc import Iterable

import pytest

from .libgpugate import VerdictInfo


def properties(verdict: VerdictInfo) -> list[tuple[str, object]]:
    return [("gpugate_verdict", verdict.name), ("gpugate_advice", verdict.advice_text)]


def line(verdict: VerdictInfo) -> str:
    return f"gpugate: {verdict.name}: {verdict.advice_text}"


def annotate(item: pytest.Item, report: pytest.TestReport, verdict: VerdictInfo) -> None:
    # A test that skips after gpugate denied it memory fails, as it might not have skipped alone.
    if verdict.denied and report.skipped:
        vars(report).pop("wasxfail", None)
        report.outcome, report.longrepr = "failed", line(verdict)
    if not verdict.advice or not report.failed:
        return
    if not any(name == "gpugate_verdict" for name, _ in item.user_properties):
        item.user_properties.extend(properties(verdict))
        report.user_properties.extend(properties(verdict))
    add_section = getattr(report.longrepr, "addsection", None)
    if add_section:
        add_section("gpugate", f"{verdict.name}: {verdict.advice_text}")


def label_rerun(report: pytest.TestReport, runs: int, *, in_process: bool) -> None:
    """Says in a failure that its test has run before, since that may be the cause."""
    if not report.failed:
        return
    where = ", in this same process" if in_process else ""
    text = (
        f"this test ran {'twice' if runs == 2 else f'{runs} times'}{where}: gpugate discarded an "
        "attempt, whose side effects remain. If those made it fail, mark it with "
        "@pytest.mark.gpugate(rerun=False)"
    )
    add_section = getattr(report.longrepr, "addsection", None)
    if add_section:
        add_section("gpugate", text)
    else:
        report.longrepr = f"{report.longrepr}\ngpugate: {text}"


def rerun_properties(runs: int, *, in_process: bool) -> list[tuple[str, object]]:
    process = "same" if in_process else "other"
    return [("gpugate_attempts", runs), ("gpugate_rerun_process", process)] if runs > 1 else []


def add_to_junit(
    reports: Iterable[pytest.TestReport | None], added: list[tuple[str, object]]
) -> None:
    """Adds to the teardown's report, from which JUnit takes a test's properties."""
    for report in reports:
        if report and report.when == "teardown":
            names = {name for name, _ in report.user_properties}
            report.user_properties += [each for each in added if each[0] not in names]
