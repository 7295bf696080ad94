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


def add_figures(
    reports: Iterable[pytest.TestReport | None], peak_bytes: int, waited_ms: int
) -> None:
    """Adds the figures to the teardown's report, from which JUnit takes a test's properties."""
    for report in reports:
        if report and report.when == "teardown":
            report.user_properties += [
                ("gpugate_peak_bytes", peak_bytes),
                ("gpugate_waited_ms", waited_ms),
            ]
