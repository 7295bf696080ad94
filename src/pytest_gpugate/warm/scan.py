"""Reads from a module's source which imports it is sure to make, and which variables it sets."""

from __future__ import annotations

import ast
import importlib.util
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Union

_IMPORT_CALLS = ("importorskip", "import_module")
_ENDING_CALLS = ("skip", "exit")
_SETTING_CALLS = ("load_dotenv", "putenv", "setenv")
_WORKER_IDENTITY = re.compile(rb"PYTEST_XDIST_|workerinput|worker_id")
_LAST_OF_INTEREST = re.compile(
    rb"(?s:.*)^(?:import |from |try:|[^\s#].*(?:importorskip|import_module|environ))", re.MULTILINE
)
_DEFINITION = re.compile(rb"^(?:def |class |async def |@)", re.MULTILINE)
_AFTER_LAST_LINE = 1 << 30


class Import(NamedTuple):
    line: int
    module: str
    member: str = ""
    group: int = 0  # if a module is missing, its group is not imported. Group 0 is the whole file.

    @property
    def target(self) -> str:
        return f"{self.module}.{self.member}" if self.member else self.module


class SetVariable(NamedTuple):
    line: int
    name: str  # empty if only running the module would tell
    value: str | None  # and this is None then, or if the value is computed
    keeps_old: bool = False


class MayEnd(NamedTuple):
    """The module may skip itself or raise here, so the imports that follow are not sure."""

    line: int


Statement = Union[Import, SetVariable, MayEnd]


class Source(NamedTuple):
    statements: list[Statement]
    asks_which_worker: bool


def read(file: str, package: str) -> Source:
    """`package` is the one that relative imports start from. A faulty file has no statements."""
    try:
        text = Path(file).read_bytes()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text if file.endswith("/conftest.py") else _without_tail(text))
        statements = [each for node in tree.body for each in _statements(node, package, 0)]
    except (OSError, SyntaxError, ValueError, ImportError, RecursionError):
        return Source([], False)
    return Source(statements, bool(_WORKER_IDENTITY.search(text)))


def _without_tail(text: bytes) -> bytes:
    """Most of a module comes after its last import, and need not be parsed."""
    head = _LAST_OF_INTEREST.match(text)
    tail = _DEFINITION.search(text, head.end() if head else 0)
    return text[: tail.start()] if tail else text


def _statements(node: ast.stmt, package: str, group: int) -> Iterator[Statement]:
    line = node.lineno
    if isinstance(node, ast.Import):
        yield from (Import(line, alias.name, "", group) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (Import(line, module, alias.name.strip("*"), group) for alias in node.names)
    elif isinstance(node, ast.Try):
        inner = group if any(map(_may_end, node.handlers)) else line
        for child in node.body:
            yield from _statements(child, package, inner)
    elif isinstance(node, ast.FunctionDef):
        if node.name.startswith("pytest_"):
            yield from (SetVariable(_AFTER_LAST_LINE, v.name, None) for v in _all_variables(node))
    elif isinstance(node, (ast.Assign, ast.Expr)):
        yield from _all_variables(node)
        yield from _imports_by_name(node, group)
    elif not isinstance(node, (ast.ClassDef, ast.AsyncFunctionDef)):
        yield from (SetVariable(line, each.name, None) for each in _all_variables(node))
        if _may_end(node) and "__main__" not in ast.dump(getattr(node, "test", node)):
            yield MayEnd(line)
    if isinstance(node, ast.Expr) and _may_end(node):
        yield MayEnd(line)


def _last_name(node: ast.AST) -> str:
    """`b` of `a.b` or of `b`."""
    return str(getattr(node, "attr", getattr(node, "id", "")))


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _may_end(node: ast.AST) -> bool:
    return any(
        isinstance(each, ast.Raise)
        or (isinstance(each, ast.Call) and _last_name(each.func) in _ENDING_CALLS)
        for each in ast.walk(node)
    )


def _imports_by_name(node: ast.Assign | ast.Expr, group: int) -> Iterator[Import]:
    value = node.value
    if isinstance(value, ast.Call) and _last_name(value.func) in _IMPORT_CALLS and value.args:
        if (name := _text(value.args[0])) and not name.startswith("."):
            yield Import(node.lineno, name, "", group)
    elif isinstance(node, ast.Assign) and _last_name(node.targets[0]) == "pytest_plugins":
        for number, each in enumerate(ast.walk(value), 1):
            if name := _text(each):
                yield Import(_AFTER_LAST_LINE, name, "", -number)


def _all_variables(node: ast.AST) -> Iterator[SetVariable]:
    return (variable for each in ast.walk(node) for variable in _variables(each))


def _variables(node: ast.AST) -> Iterator[SetVariable]:
    """The variables that this one assignment or call sets."""
    pairs: list[tuple[str | None, ast.AST | None]] = []
    method = ""
    if isinstance(node, (ast.Assign, ast.AugAssign)):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if isinstance(target, ast.Subscript) and _last_name(target.value) == "environ":
            pairs = [(_text(target.slice), node.value if isinstance(node, ast.Assign) else None)]
    elif isinstance(node, ast.Call) and _last_name(getattr(node.func, "value", node)) == "environ":
        method = _last_name(node.func)
        if method == "setdefault" and len(node.args) == 2:
            pairs = [(_text(node.args[0]), node.args[1])]
        elif method == "pop" and node.args:
            pairs = [(_text(node.args[0]), None)]
        elif method == "update":
            pairs = [(keyword.arg, keyword.value) for keyword in node.keywords]
            for mapping in node.args:
                if isinstance(mapping, ast.Dict):
                    pairs += zip(map(_text, mapping.keys), mapping.values)
                else:
                    pairs.append((None, None))
    elif isinstance(node, ast.Call) and _sets_any_variable(node):
        pairs = [(None, None)]
    line = getattr(node, "lineno", 0)
    for name, value in pairs:
        yield SetVariable(line, name or "", _text(value) if name else None, method == "setdefault")


def _sets_any_variable(call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute) and call.func.attr == "dict":  # as in mock.patch.dict
        return any("environ" in ast.dump(argument) for argument in call.args)
    return _last_name(call.func) in _SETTING_CALLS
