"""`gpugate run` as a wrapper: exit status, signals, timeouts, and what it says when it cannot."""

import os
import shutil
import signal
import subprocess

import pytest
from rig import BUILD, GPUGATE, ROOT, is_alive, wait_for

pytestmark = pytest.mark.native


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 7"], 7),
        (["sh", "-c", "kill -USR1 $$"], -signal.SIGUSR1),
        (["no-such-program"], 127),
        (["/dev/null"], 126),
    ],
)
@pytest.mark.parametrize("options", [[], ["--vram", "1G"]])
def test_the_exit_status_is_the_commands(rig, command, status, options):
    assert rig.run(rig.gated(command, *options)).returncode == status


def test_input_output_and_the_commands_own_options_pass_through(rig):
    result = rig.gpugate(
        "run", "--vram=1G", "sh", "-c", 'cat; echo "$@"', "sh", "--help", stdin=b"x"
    )
    assert (result.stdout, result.stderr) == ("x--help\n", "")


def test_ignored_signals_and_the_process_group_are_kept(rig):
    show = "grep -E 'SigIgn|SigBlk' /proc/self/status; cut -d' ' -f5 /proc/self/stat"
    script = f'trap \'\' HUP; sh -c "{show}"; {GPUGATE} run --vram 1G -- sh -c "{show}"'
    lines = rig.run(["sh", "-c", script]).stdout.splitlines()
    assert len(lines) == 6
    assert lines[:3] == lines[3:]


def test_a_signal_to_gpugate_reaches_the_command(rig):
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    process = rig.start(rig.gated(["sh", "-c", script]))
    process.stdout.readline()
    process.terminate()
    assert rig.finish(process).returncode == 9


def test_ctrl_c_ends_a_wait_for_admission(rig):
    rig.holder(14)
    process = rig.start(rig.gated(["true"], "--vram", "14G"))
    wait_for(lambda: rig.waiting() == 1)
    assert rig.kill(process, signal.SIGINT) == -signal.SIGINT
    wait_for(lambda: rig.waiting() == 0)


def test_a_timeout_ends_the_whole_tree(rig):
    script = "(setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 600' &); exec sleep 600"
    result = rig.run(rig.gated(["sh", "-c", script], "--timeout", "2s"))
    assert result.returncode == 124
    assert "timed out after 2.0 s" in result.stderr
    assert not is_alive(int(result.stdout))


def test_queue_time_does_not_count_against_the_timeout(rig):
    holder = rig.holder(14)
    process = rig.start(rig.gated(rig.program("linear 14336"), "--timeout", "4s"))
    wait_for(lambda: any(lane["waited_ms"] > 4500 for lane in rig.status()["lanes"]))
    holder.finish()
    assert rig.finish(process).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--vram", "lots", "true"], "--vram: 'lots' is not a size; write it like 512M"),
        (["--vram", "4", "true"], "--vram: '4' has no unit"),
        (["--vram", "25G", "true"], "25.0 GiB can never fit on GPU 0000:03:00.0, which has 24.0"),
        (["--vram", "--", "true"], "--vram needs a value"),
        (["--vrma=1G", "true"], "unknown option '--vrma=1G' (did you mean '--vram'?)"),
        (["--timeout", "soon", "true"], "--timeout: 'soon' is not a time; write it like"),
        (["--rerun", "--no-rerun", "true"], "contradict"),
        (["--trace", "/no/such/folder/t", "true"], "--trace: cannot write /no/such/folder/t"),
        ([], "no command given"),
    ],
)
def test_a_bad_option_is_explained_and_nothing_runs(rig, arguments, message):
    result = rig.gpugate("run", *arguments)
    assert (result.returncode, result.stdout) == (125, "")
    assert result.stderr.startswith("gpugate: ")
    assert message in result.stderr


def test_help_and_unknown_commands(rig):
    assert "--max-wait TIME" in rig.gpugate("run", "--help").stdout
    unknown = rig.gpugate("stats")
    assert unknown.returncode == 2
    assert "did you mean 'status'?" in unknown.stderr


def test_disable_runs_the_command_untouched(rig):
    env = {"GPUGATE_DISABLE": "1", "GPUGATE_SOCKET": "/nowhere"}
    assert rig.run(rig.gated(["env"]), env=env).stdout == rig.run(["env"], env=env).stdout


def test_the_whole_card_can_be_reserved(rig):
    assert rig.run(rig.gated(rig.program("linear 23552"), "--vram", "100%")).returncode == 0


def test_it_says_when_no_process_reached_the_gate(rig):
    hidden = rig.run(rig.gated(["env", "-u", "LD_PRELOAD", *rig.program("linear 1")]))
    assert "no process reached the gate" in hidden.stderr
    assert "LD_PRELOAD" in hidden.stderr
    assert rig.run(rig.gated(rig.program("linear 1"))).stderr == ""


def copy_build(rig, name):
    for part in ("bin", "lib"):
        shutil.copytree(BUILD / part, rig.folder / name / part, symlinks=True)
    return rig.folder / name


def test_a_build_works_from_a_path_with_spaces(rig):
    program = copy_build(rig, "my tools") / "bin/gpugate"
    result = rig.run([program, "run", *rig.program("linear 1")])
    assert (result.returncode, result.stderr) == (0, "")


def test_nothing_runs_if_the_gate_does_not_load(rig):
    prefix = copy_build(rig, "broken")
    (prefix / "lib/gpugate/libgpugate-preload.so").write_text("not a library")
    result = rig.run([prefix / "bin/gpugate", "run", "echo", "ran"])
    assert (result.returncode, result.stdout) == (125, "")
    assert "the gate does not load" in result.stderr


def compile_c(rig, name, source, *flags):
    subprocess.run(
        ["cc", rig.write(f"{name}.c", source), "-o", rig.work / name, *flags], check=True
    )
    return rig.work / name


LAUNCHER = (
    "#include <unistd.h>\nint main(int c, char **v) { return c > 1 ? execv(v[1], v + 1) : 0; }"
)


@pytest.mark.parametrize("kind", ["statically linked", "setuid"])
def test_a_program_that_the_gate_cannot_enter_is_admitted_whole(rig, kind):
    program = compile_c(rig, "closed", LAUNCHER, *(["-static"] if kind != "setuid" else []))
    if kind == "setuid":
        if os.geteuid() != 0:
            pytest.skip("only root can make a program setuid to someone else")
        os.chown(program, 65534, -1)
        program.chmod(0o4755)
    holder = rig.holder(1)
    process = rig.start(rig.gated([program]))
    wait_for(lambda: rig.waiting() == 1)
    holder.finish()
    result = rig.finish(process)
    assert result.returncode == 0
    assert f"is {kind}, so the gate cannot enter it" in result.stderr


def test_a_static_launcher_gives_the_card_back_to_what_it_launches(rig):
    launcher = compile_c(rig, "launcher", LAUNCHER, "-static")
    process = rig.start(rig.gated([launcher, *rig.program()]))
    process.stdin.write(b"linear 1024\n")
    assert process.stdout.readline() == b"0\n"
    wait_for(lambda: rig.vram()["room_bytes"] > 20 << 30)


def test_a_program_built_with_address_sanitizer_is_gated(rig):
    source = (ROOT / "tests/programs/actor.c").read_text()
    flags = ["-fsanitize=address", "-D_GNU_SOURCE", "-ldl", "-pthread"]
    flags += [f"-I{ROOT}/tests/{folder}" for folder in ("emulator", "programs")]
    program = compile_c(rig, "sanitized", source, *flags)
    holder = rig.holder(14)
    process = rig.start(rig.gated([program, "linear 14336"]))
    wait_for(lambda: rig.waiting() == 1)
    holder.finish()
    assert rig.finish(process).returncode == 0


@pytest.mark.parametrize("real_one", ["RTLD_NEXT", 'dlopen("libamdhip64.so", RTLD_NOW)'])
def test_another_preloaded_library_keeps_working(rig, real_one):
    source = f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int hipMalloc(void **out, size_t size) {{
            int (*real)(void **, size_t) = dlsym({real_one}, "hipMalloc");
            puts("traced");
            return real(out, size);
        }}"""
    tracer = compile_c(rig, "tracer.so", source, "-shared", "-fPIC", "-ldl")
    holder = rig.holder(14)
    command = [
        "sh",
        "-c",
        f'LD_PRELOAD={tracer} exec "$@"',
        "sh",
        *rig.gated(rig.program("linear 14336")),
    ]
    process = rig.start(command, env={"ASAN_OPTIONS": "verify_asan_link_order=0"})
    wait_for(lambda: rig.waiting() == 1)
    holder.finish()
    assert rig.finish(process).stdout == "traced\n0\n"


def test_the_gate_is_not_mistaken_for_a_runtime(rig):
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        int main(void) { return dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") || !dlerror(); }"""
    assert rig.run(rig.gated([compile_c(rig, "probe", source, "-ldl")])).returncode == 0
