"""Keeps the data that pytest-cov has gathered in workers that are gone."""

from __future__ import annotations

import os
from collections.abc import Generator

import pytest

from . import assignments


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Sets --cov-append in a worker, or pytest-cov would erase the data as the worker starts."""
    if assignments.VARIABLE in os.environ:
        early_config.known_args_namespace.cov_append = True
    yield
