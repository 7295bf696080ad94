"""The doctor's advice fits the way in which one of its children has failed."""

import pytest
from rig import PATIENCE

from doctor import doctor, found

pytestmark = [pytest.mark.native, pytest.mark.slow]

HANG = "a hung GPU needs a reset"
VERSION = "install the version that goes with the driver"
MEMORY = "ran out of memory, and try again"
FAULTS = {
    "abort()": VERSION,
    "_exit(7)": VERSION,
    "raise(SIGKILL)": MEMORY,
    "pause()": HANG,
}
ADVICE = {*FAULTS.values(), "another program has taken the memory"}


def build(rig, name, source, *options):
    """Puts a library in front of the stand-in of that name. Returns the environment for that."""
    headers = "".join(f"#include <{header}.h>\n" for header in ("signal", "stdlib", "unistd"))
    path = rig.write("front/source.c", headers + source)
    flags = ["-shared", "-fPIC", "-Wl,--no-as-needed", *options]
    assert rig.run(["cc", path, *flags, "-o", path.with_name(name)]).stderr == ""
    return {"LD_LIBRARY_PATH": f"{path.parent}:{rig.libraries}"}


def break_hip(rig, source):
    """The functions that the source leaves out come from a copy of the stand-in."""
    rest = (rig.libraries / "libamdhip64.so").read_bytes()
    (rig.work / "libamdhipXX.so").write_bytes(rest.replace(b"libamdhip64.so", b"libamdhipXX.so"))
    options = [rig.work / "libamdhipXX.so", f"-Wl,-rpath,{rig.work}"]
    return build(rig, "libamdhip64.so", source, *options)


def advice(text):
    return {words for words in ADVICE if words in text}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("function", "check", "level"),
    [
        ("hipRuntimeGetVersion", "libraries", "warning"),
        ("hipGetDeviceCount", "numbering", "failure"),
        ("hipMalloc", "self-test", "failure"),
        ("hipMalloc", "load", "failure"),
    ],
)
def test_each_check_tells_the_ways_apart(ready, function, check, level, fault):
    rig = ready()
    env = break_hip(rig, f"int {function}(void) {{ {fault}; return 0; }}")
    options = ["--load"] * (check == "load")
    for seconds in (1, 5, PATIENCE) if fault == "pause()" else [PATIENCE]:
        text = found(doctor(rig, *options, f"--timeout={seconds}s", env=env), check, level)
        if HANG in text:  # on a busy machine, an earlier step may run out first
            break
    assert advice(text) == {FAULTS[fault]}, text


def test_a_runtime_that_gives_an_error_is_not_called_hung(ready):
    rig = ready()
    env = break_hip(rig, "int hipDeviceGetPCIBusId(void) { return 1; }")
    text = found(doctor(rig, env=env), "numbering", "failure")
    assert "asking for a GPU's address" in text
    assert advice(text) == {VERSION}


@pytest.mark.parametrize(
    ("vendor", "name"), [("amd", "libamdhip64.so"), ("nvidia", "libcuda.so.1")]
)
def test_a_library_that_lacks_a_function_is_named(ready, vendor, name):
    rig = ready(vendor=vendor)
    env = build(rig, name, "") | {"ROCM_PATH": str(rig.work)}
    (rig.work / "lib").symlink_to("front")
    text = found(doctor(rig, env=env), "numbering", "failure")
    assert f"{name}: undefined symbol" in text
    assert "too old, or a stub" in text
    assert not advice(text)


def test_a_library_that_does_not_load_is_not_called_absent(ready):
    rig = ready(vendor="nvidia")
    env = build(rig, "libcuda.so.1", "extern int absent; int *needed = &absent;")
    text = found(doctor(rig, env=env), "libraries", "failure")
    assert "undefined symbol: absent. repair or remove that file" in text


def test_a_daemon_that_does_not_answer_is_to_be_restarted(ready):
    rig = ready()
    with rig.daemon_stopped():
        text = found(doctor(rig, "--timeout=1s"), "daemon", "failure")
    assert "the daemon is stopped or stuck" in text
