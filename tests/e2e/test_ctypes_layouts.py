"""The plugin's copies of C structures, numbers and prototypes agree with the headers.

Each comparison is a static assertion in a generated C file. A structure's docstring is its C name,
and a constant `_WIRE_X` mirrors `WIRE_X`.
"""

import ctypes
import enum
import runpy
import subprocess

import pytest
from rig import ROOT

MIRROR = runpy.run_path(str(ROOT / "src/pytest_gpugate/libgpugate.py"))
HEADERS = '#include "client/private.h"'
ENUM_PREFIXES = {"Outcome": "GPUGATE_OUTCOME_", "Order": "WIRE_", "KernelEvent": "WIRE_KERNEL_"}

# The names with a width, such as c_int64 and c_size_t, are aliases of these.
SCALARS = {
    None: "void",
    ctypes.c_bool: "_Bool",
    ctypes.c_char: "char",
    ctypes.c_int: "int",
    ctypes.c_uint: "unsigned",
    ctypes.c_long: "long",
    ctypes.c_ulong: "unsigned long",
    ctypes.c_char_p: "char *",
    ctypes.c_void_p: "void *",
}


def c_type(kind):
    if kind in SCALARS:
        return SCALARS[kind]
    if issubclass(kind, ctypes.Structure):
        return kind.__doc__
    if issubclass(kind, ctypes.Array):
        return f"{c_type(kind._type_)}[{kind._length_}]"
    return f"{c_type(kind._type_)} *"


def holds(condition):
    return f'_Static_assert({condition}, "{condition}");'


def has_type(expression, name):
    return holds(f"__builtin_types_compatible_p(__typeof__({expression}), {name})")


def layout_checks(structure):
    name = c_type(structure)
    yield holds(f"sizeof({name}) == {ctypes.sizeof(structure)}")
    for field, kind in structure._fields_:
        yield holds(f"offsetof({name}, {field}) == {getattr(structure, field).offset}")
        yield has_type(f"(({name} *)0)->{field}", c_type(kind))
    # A field added in the padding moves nothing, but leaves this initializer one value short.
    aggregates = (ctypes.Array, ctypes.Structure)
    zeros = ("{0}" if issubclass(kind, aggregates) else "0" for _, kind in structure._fields_)
    yield f"{name} every_field_of_{structure.__name__} = {{{', '.join(zeros)}}};"


def compiler_errors(headers, checks):
    # ctypes has no `const`, so the macro takes that word out of the headers.
    source = "\n".join(["#define const", "#include <stddef.h>", headers, *checks])
    options = ["-std=c11", "-D_GNU_SOURCE", "-Werror=missing-field-initializers"]
    result = subprocess.run(
        ["cc", *options, f"-I{ROOT}/include", f"-I{ROOT}/src", "-fsyntax-only", "-xc", "-"],
        input=source,
        capture_output=True,
        text=True,
    )
    return [line for line in result.stderr.splitlines() if "error" in line], result.returncode


def assert_compiles(checks):
    assert checks
    assert compiler_errors(HEADERS, checks) == ([], 0)


def classes_derived_from(base):
    return [kind for kind in MIRROR.values() if isinstance(kind, type) and issubclass(kind, base)]


def test_structures_have_the_layouts_of_the_c_ones():
    structures = classes_derived_from(ctypes.Structure)
    assert_compiles([check for structure in structures for check in layout_checks(structure)])


def test_numbers_have_the_values_of_the_c_ones():
    numbers = {name.lstrip("_"): value for name, value in MIRROR.items() if type(value) is int}
    for kind in classes_derived_from(enum.IntEnum):
        numbers |= {ENUM_PREFIXES[kind.__name__] + member.name: member.value for member in kind}
    assert_compiles([holds(f"{name} == {value}") for name, value in numbers.items()])


def test_functions_have_the_prototypes_of_the_c_ones():
    checks = []
    for name, (result, arguments) in MIRROR["_SIGNATURES"].items():
        parameters = ", ".join(map(c_type, arguments or [None]))
        checks.append(has_type(f"gpugate_{name}", f"{c_type(result)}({parameters})"))
    assert_compiles(checks)


class Sample(ctypes.Structure):
    """struct sample"""

    _fields_ = (("low", ctypes.c_int), ("high", ctypes.c_int), ("flag", ctypes.c_bool))


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ("int high, low; _Bool flag;", "offsetof"),
        ("int low; short high, padding; _Bool flag;", "types_compatible"),
        ("int low; unsigned high; _Bool flag;", "types_compatible"),
        ("int low, top; _Bool flag;", "no member named"),
        ("int low, high; _Bool flag; int added;", "sizeof"),
        ("int low, high; _Bool flag, added_in_the_padding;", "missing"),
    ],
)
def test_a_change_on_the_c_side_is_noticed(fields, error):
    header = f"struct sample {{{fields}}};"
    errors, status = compiler_errors(header, layout_checks(Sample))
    assert status != 0
    assert any(error in line for line in errors), errors
