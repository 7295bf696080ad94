"""`pip install` of the wheel and of a git URL, into environments that know no checkout."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from machine import GIB
from main_job import check_main_job
from rig import ROOT, can_use_rocm_smi
from suite import write_suite

from doctor import doctor, found


def call(*command, **options):
    return subprocess.check_output([str(word) for word in command], text=True, **options)


def pip(environment, *arguments):
    """The tests' own pip, since giving each environment one would take several seconds."""
    call(sys.executable, "-m", "pip", "--python", environment / "bin/python", *arguments)


def make_environment(folder, *packages):
    pins = re.findall(
        r"^pytest(?:-xdist)?==.*", (ROOT / "tests/requirements.txt").read_text(), re.M
    )
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    pip(folder, "install", "--quiet", "--no-compile", *pins, *packages)
    return folder


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return tmp_path_factory.mktemp("build")


@pytest.fixture(scope="module")
def wheel(build):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    call("make", "-s", "wheel", f"BUILD={build}", f"PYTHON={sys.executable}", cwd=ROOT)
    [path] = build.glob("packages/*.whl")
    return path


@pytest.fixture(scope="module")
def environment(tmp_path_factory, wheel):
    """A space in its path, which LD_PRELOAD cannot express."""
    return make_environment(tmp_path_factory.mktemp("wheel") / "my venv", wheel)


def audited_tag(wheel):
    verdict = " ".join(call(sys.executable, "-m", "auditwheel", "show", wheel).split())
    return re.search(r'consistent with the following platform tag: "(\w+)"', verdict)[1]


def test_the_wheel_is_for_glibc_2_28_and_auditwheel_agrees(wheel):
    assert wheel.stem.rpartition("-")[2] == audited_tag(wheel) == "manylinux_2_28_x86_64"


def test_the_wheel_works_on_glibc_2_28(make_rig, build, environment):
    """The old loader is mounted over the system's, since the program also starts itself."""
    if not can_use_rocm_smi():
        pytest.skip("needs a mount namespace")
    sysroot = (build / "glibc-2.28/sysroot").resolve()
    actor = build / "tests/amd/actor"
    call("make", "-s", actor, f"BUILD={build}", f"GLIBC_SYSROOT={sysroot}", "CFLAGS=", cwd=ROOT)
    rig = make_rig().start_on_demand()
    script = 'mount --bind "$0" /lib64 && LD_LIBRARY_PATH=$0:$EMULATED_GPU_LIBRARIES exec "$@"'
    prefix = [*rig.machine.mount_command(), "sh", "-c", script, sysroot / "lib64"]
    program = environment / "bin/gpugate"
    rig.env["EMULATED_GPU_LIBRARIES"] = str(actor.parent)

    def gpugate(*arguments):
        result = rig.run([*prefix, program, *arguments])
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    assert gpugate("run", "--name=old", "--", actor, "linear 2048") == "0\n"
    [record] = json.loads(gpugate("history", "list", "--json"))["tests"]
    assert (record["test"], record["peak_bytes"]) == ("old", 2 * GIB)
    rig.write("a.xml", "<testsuite><testcase name='parsed'/></testsuite>")
    gpugate("merge", "-o", "all.xml", "a.xml")
    assert 'name="parsed"' in (rig.work / "all.xml").read_text()
    document = doctor(rig, program=program, prefix=prefix)
    assert document["system"]["glibc"] == "2.28"
    assert "waited at the gate" in found(document, "self-test", "ok")


def test_the_wheel_runs_the_main_job_without_being_on_path(make_rig, environment):
    command = [environment / "bin/pytest"]
    check_main_job(make_rig().start_on_demand(), command, [*command, "--gpugate"])


def test_under_its_own_run_the_plugin_is_loaded_once(make_rig, environment):
    rig = make_rig().start_on_demand()
    write_suite(rig, "def test_it():\n    torch.empty(1)")
    pytest_command = [environment / "bin/python", "-m", "pytest", "-W", "error", "--gpugate"]
    result = rig.run([environment / "bin/gpugate", "run", "--", *pytest_command])
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert result.stdout.count("gpugate-0") == result.stdout.count("gpugate: peak use") == 1


def test_a_c_program_links_against_the_environment(make_rig, environment):
    rig = make_rig()
    rig.write("a.c", "#include <gpugate.h>\nint main(void) { return !gpugate_version(); }")
    flags = [f"-I{environment}/include", f"-L{environment}/lib", "-lgpugate"]
    assert rig.run(["cc", "a.c", *flags]).stderr == ""
    assert rig.run(["./a.out"], env={"LD_LIBRARY_PATH": f"{environment}/lib"}).returncode == 0


def test_the_daemon_reads_the_card_through_the_environments_rocm_smi(make_rig, environment):
    if not can_use_rocm_smi():
        pytest.skip("needs librocm_smi64 and a mount namespace")
    rig = make_rig()
    [site] = environment.glob("lib/python3*/site-packages")
    bundled = site / "_rocm_sdk_core/lib/librocm_smi64.so.1"
    bundled.parent.mkdir(parents=True)
    shutil.copy(call("cc", "-print-file-name=librocm_smi64.so.1").strip(), bundled)
    daemon = rig.start([*rig.machine.mount_command(), environment / "bin/gpugate", "daemon"])
    assert b"with 1 GPU" in daemon.stderr.readline()
    sampler = call("pgrep", "-P", daemon.pid).strip()
    with open(f"/proc/{sampler}/maps") as maps:
        assert str(bundled) in maps.read()


def test_a_git_url_runs_the_main_job_and_uninstalls_whole(make_rig, tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")  # twice as quick to build; the wheel's tests have -O2
    clone = tmp_path / "clone"
    listing = call("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listing.split("\0")):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in ["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "The working tree"]:
        call("git", *arguments, cwd=clone)
    environment = make_environment(tmp_path / "venv", f"git+file://{clone}")
    shutil.rmtree(clone)
    [metadata] = environment.glob("lib/python3*/site-packages/gpugate-*.dist-info/WHEEL")
    symbols = call("objdump", "-T", environment / "bin/gpugate")
    minor = max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols)))
    assert f"Tag: py3-none-manylinux_2_{minor}_" in metadata.read_text()

    rig = make_rig().start_on_demand()
    command = [environment / "bin/python", "-m", "pytest"]
    check_main_job(rig, command, [environment / "bin/gpugate", "run", "--", *command])
    pip(environment, "uninstall", "--yes", "gpugate")
    left = [path for path in environment.rglob("*gpugate*") if path.is_file()]
    assert left == []


def test_a_build_without_its_libraries_says_what_to_install(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    env = os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert result.returncode != 0
    assert "needs libuv, jansson, sqlite3" in result.stderr
    assert "apt install build-essential pkg-config libuv1-dev" in result.stderr


def test_without_micromamba_make_wheel_names_the_other_way(tmp_path):
    for tool in ("make", "sed"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    command = ["make", "-s", "wheel", f"BUILD={tmp_path}"]
    result = subprocess.run(command, cwd=ROOT, env={"PATH": str(tmp_path)}, capture_output=True)
    assert result.returncode != 0
    assert b"`pip wheel .` builds a wheel for the glibc of this machine" in result.stderr
