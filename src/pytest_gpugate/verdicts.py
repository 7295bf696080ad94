"""Puts a verdict and its advice where pytest shows a failure, and those and figures into JUnit."""

from __future__ import annotations

from collections.abc import Iterable

import pytest

from .library import Judgement


def properties(judgement: Judgement) -> list[tuple[str, object]]:
    return [("gpugate_verdict", judgement.name), ("gpugate_advice", judgement.advice_text)]


def line(judgement: Judgement) -> str:
    return f"gpugate: {judgement.name}: {judgement.advice_text}"


def annotate(item: pytest.Item, report: pytest.TestReport, judgement: Judgement) -> None:
    if judgement.denied and report.skipped:  # which it might not have been without gpugate
        vars(report).pop("wasxfail", None)
        report.outcome, report.longrepr = "failed", line(judgement)
    if not judgement.advice or not report.failed:
        return
    if not any(name == "gpugate_verdict" for name, _ in item.user_properties):
        item.user_properties.extend(properties(judgement))
        report.user_properties.extend(properties(judgement))
    add_section = getattr(report.longrepr, "addsection", None)
    if add_section:
        add_section("gpugate", f"{judgement.name}: {judgement.advice_text}")


def add_figures(
    reports: Iterable[pytest.TestReport | None], peak_bytes: int, waited_ms: int
) -> None:
    """JUnit takes a test's properties from the report on its teardown."""
    for report in reports:
        if report and report.when == "teardown":
            report.user_properties += [
                ("gpugate_peak_bytes", peak_bytes),
                ("gpugate_waited_ms", waited_ms),
            ]
