"""status, top and metrics."""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import termios
import unicodedata

import pytest
from machine import DRIVER_BYTES, GIB, Card
from rig import GPUGATE, ROOT, wait_for
from test_limits import ACQUIRE, AMOUNT, BYTES, FLAGS, GPU, HELLO, VERSION, field, frame

pytestmark = pytest.mark.native

USAGE, OWN_LANE, NAME, HELD_BYTES, OWNER = 8, 8, 12, 21, 2
WIDE_NAME = "tests/test_漢字.py::test_" + "日本語" * 20 + "[e\u0301-end]"
HOSTILE_NAME = "a\x1b[2J\x1b]0;title\x07\r\n\x9b1m\u202ez"


def columns(line):
    wide = sum(unicodedata.east_asian_width(character) == "W" for character in line)
    return len(line) + wide - sum(map(bool, map(unicodedata.combining, line)))


def waits(rig):
    return {lane["task"]: lane["wait"] for lane in rig.status()["lanes"] if lane["wait"]}


def named_holder(rig, name, size="1G"):
    actor = rig.actor("--vram", size, "--name", name)
    actor.do("count")
    return actor


def bare_lane(rig, number, card, size, flags=0):
    """Asks for memory on the wire, which costs no process."""
    peer = socket.socket(socket.AF_UNIX)
    rig.on_close(peer.close)
    peer.connect(str(rig.folder / "state/gpugate.sock"))
    identity = field(OWN_LANE, number), field(NAME, b"task-%d\0" % number), field(FLAGS, flags)
    peer.sendall(frame(HELLO, field(VERSION, 1), *identity))
    peer.sendall(frame(ACQUIRE, amount(card, BYTES, size)))
    return peer


def amount(card, tag, size):
    return field(AMOUNT, field(GPU, card.address.encode() + b"\0") + field(tag, size))


class Terminal:
    """A shell in tmux. dash, unlike bash, does not repair the terminal after a command."""

    def __init__(self, rig, **env):
        if not shutil.which("tmux") or not shutil.which("dash"):
            pytest.skip("needs tmux and dash")
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", rig.folder / "tmux"]
        self._env = rig.env | {"LANG": "C.UTF-8", "PS1": "ready> "} | env
        self.ask("new-session", "-d", "-x80", "-y24", "dash", "-i")
        self._top_pid = rig.folder / "pid"
        rig.on_close(self._close)
        self.showing("ready>")

    def _close(self):
        """Kills top first: a hang-up's SIGCONT can leave LeakSanitizer spinning in its exit."""
        shell = int(self.ask("display", "-p", "#{pane_pid}"))
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if os.getsid(pid := int(self._top_pid.read_text())) == shell:
                os.kill(pid, signal.SIGKILL)
        self.ask("kill-server")

    def ask(self, *words):
        return subprocess.check_output([*self._tmux, *words], env=self._env, encoding="utf-8")

    def type(self, line):
        self.ask("send-keys", line, "Enter")

    def showing(self, *texts, colours=False):
        def look():
            screen = self.ask("capture-pane", "-pe" if colours else "-p")
            return all(text in screen for text in texts) and screen.splitlines()

        return wait_for(look, f"{texts} on the screen")

    def state(self):
        text = self.ask("display", "-p", "#{pane_tty} #{alternate_on} #{cursor_flag} #{wrap_flag}")
        path, *flags = text.split()
        device = os.open(path, os.O_RDONLY | os.O_NOCTTY)
        try:
            return flags, termios.tcgetattr(device)
        finally:
            os.close(device)

    def top(self):
        self.type(f"sh -c 'echo $$ >{self._top_pid}; exec {GPUGATE} top -d 50ms'")
        self.showing("q quits")


def test_the_parts_add_up_to_the_card_and_show_without_colour(make_rig):
    rig = make_rig(context_size="512M").start_daemon()
    rig.machine.pid_shift = 10**7  # the driver's figure for a process can blur who is foreign
    rig.machine.use_foreign(3 * GIB - DRIVER_BYTES)
    wait_for(lambda: rig.vram()["foreign_bytes"] == 3 * GIB)
    actor = rig.actor("--vram", "12G", "--name", "big")
    assert actor.do("linear 5632") == 0
    expected = {"held": 6, "floors": 0, "reserved": 6, "foreign": 3, "free": 9}
    wait_for(lambda: rig.vram()["parts"] == {f"{k}_bytes": v * GIB for k, v in expected.items()})

    text = rig.gpugate("status", env={"LANG": "C"}).stdout
    assert "\n" + "#" * 20 + "+" * 19 + "x" * 10 + "." * 29 + "\n" in text
    assert "# held 6.0G  = floors 0  + reserved 6.0G  x foreign 3.0G  . free 9.0G" in text
    assert re.search(rf"03:00.0 +{actor.process.pid} +12.0G +12.0G +- +\d+s  big\n", text)
    assert "\x1b" not in rig.gpugate("status", env={"TERM": "xterm"}).stdout


def test_what_a_worker_keeps_between_tasks_is_its_floor(rig):
    peer = bare_lane(rig, 1, rig.card, 2 * GIB, OWNER)
    wait_for(lambda: rig.vram()["granted_bytes"])
    peer.sendall(frame(USAGE, amount(rig.card, HELD_BYTES, 2 * GIB)))
    wait_for(lambda: rig.held_gib() == 2)
    rig.machine.use_foreign(2 * GIB)
    wait_for(lambda: rig.vram()["parts"]["floors_bytes"] == 2 * GIB)
    assert sum(rig.vram()["parts"].values()) == rig.card.total
    assert re.search(r" - +2\.\dG +-  no task\n", rig.gpugate("status").stdout)


def test_each_waiter_is_shown_with_its_reason(make_rig):
    rig = make_rig(Card(), Card()).start_daemon()
    for name in ("first", "second"):
        named_holder(rig, name, "20G")
    rig.actor("--vram", "8G", "--name", "anywhere")
    rig.actor("--vram", "9G", "--gpus", "2", "--name", "both")
    wait_for(lambda: len(waits(rig)) == 2)
    rig.actor("--exclusive", "--name", "bench", env={"ROCR_VISIBLE_DEVICES": "1"})
    wait_for(lambda: len(waits(rig)) == 3)
    text = rig.gpugate("status").stdout
    assert re.search(r"\nany +\d+ +8.0G +\d+s  too little room +anywhere\n", text)
    assert re.search(r"\n2 GPUs +\d+ +9.0G +\d+s  too little room +both\n", text)
    assert re.search(r"\n13:00.0 +\d+ a turn +\d+s  needs the GPU alone +bench\n", text)
    assert waits(rig)["anywhere"]["gpus"] == [card.address for card in rig.machine.cards]


def test_an_exclusive_task_is_a_holder_though_it_has_no_memory(rig):
    rig.actor("--exclusive", "--name", "bench").do("count")
    rig.actor("--vram", "1G", "--name", "late")
    wait_for(lambda: waits(rig))
    text = rig.gpugate("status").stdout
    assert "(exclusive) bench\n" in text
    assert "an exclusive task  late\n" in text


def test_steps_that_wait_for_a_cpu_slot_are_counted(make_rig):
    rig = make_rig(cpu_slots=1).start_daemon()
    jobs = {"jobs": [{"name": "slow", "compile": ["sleep", "600"]}]}
    for number in ("1", "2"):
        assert rig.gpugate("submit", rig.write(f"{number}.json", json.dumps(jobs))).returncode == 0
        rig.on_close(lambda number=number: rig.gpugate("cancel", number))
    line = r"CPU #  1 slot: 0 tests, 1 job step, 1 queued for up to \d+s\n"
    wait_for(lambda: re.search(line, rig.gpugate("status", env={"LANG": "C"}).stdout))
    wait_for(lambda: rig.status()["cpu"]["longest_wait_ms"] > 0)


def test_the_manual_has_every_key(rig):
    def keys(value):
        if isinstance(value, dict):
            return set(value) | keys([v for key, v in value.items() if key != "verdicts"])
        return set().union(*map(keys, value)) if isinstance(value, list) else set()

    rig.holder(20)
    rig.actor("--vram", "8G")
    wait_for(rig.waiting)
    assert keys(rig.status()) <= set(
        re.findall(r"`(\w+)`", (ROOT / "docs/watching.md").read_text())
    )


def test_a_name_cannot_act_on_the_terminal(rig):
    named_holder(rig, HOSTILE_NAME)
    assert "  a?[2J?]0;title????1m?z\n" in rig.gpugate("status").stdout
    terminal = Terminal(rig)
    terminal.top()
    terminal.showing("HOLDS", "a?[2J?]0;title????1m?z")


def test_top_fits_wide_names_and_follows_the_size(rig):
    named_holder(rig, WIDE_NAME)
    terminal = Terminal(rig)
    terminal.top()
    for width in (80, 101, 64):
        terminal.ask("resize-window", "-x", str(width), "-y24")

        def fits(width=width):
            lines = terminal.showing("-end]")
            bars = [line for line in lines if set(line) == set("▒·")]
            row = next(line for line in lines if "-end]" in line)
            return [len(bar) for bar in bars] == [width] and width - 1 <= columns(row) <= width

        wait_for(fits, f"a picture {width} wide")
    terminal.ask("resize-window", "-x5", "-y2")
    wait_for(lambda: [line[:4] for line in terminal.showing()] == ["gpug", "CPU "])


def test_top_fits_eight_gpus_and_a_thousand_lanes(make_rig):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < 2000:
        pytest.skip("too few descriptors are allowed here")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    rig = make_rig(*(Card() for _ in range(8))).start_daemon()
    with rig.daemon_stopped():  # so that it decides once, and not a thousand times
        for i in range(1000):
            bare_lane(rig, i + 1, rig.machine.cards[i % 8], 16 * GIB)
    terminal = Terminal(rig)
    terminal.top()
    lines = terminal.showing("8 running, 992 waiting", "rows 1-3 of 8;", "rows 1-3 of 992;")
    assert [line.split()[0] for line in lines[4:12]] == [f"{i}3:00.0" for i in range(8)]
    assert lines[23] == "rows 1-3 of 992; arrows scroll"
    assert rig.gpugate("status").stdout.count("  task-") == 1000
    terminal.ask("resize-window", "-x80", "-y14")
    terminal.showing("rows 1-4 of 8;")
    terminal.ask("send-keys", "End")
    lines = terminal.showing("rows 5-8 of 8;")
    assert [line.split()[0] for line in lines[4:8]] == [f"{i}3:00.0" for i in range(4, 8)]


def task_names(text):
    return re.findall(r"task-\d+", text)


class CrowdedTop(Terminal):
    """top, with one holder and forty waiters. `peers` has the waiters in the order of `status`."""

    def __init__(self, rig):
        rig.holder(20)
        peers = {f"task-{i}": bare_lane(rig, i, rig.card, 16 * GIB) for i in range(1, 41)}
        wait_for(lambda: len(waits(rig)) == 40)
        self.peers = {name: peers[name] for name in task_names(rig.gpugate("status").stdout)}
        super().__init__(rig)
        self.top()

    def assert_rows(self, first, last):
        rows = f"rows {first}-{last} of {len(self.peers)};"
        names = list(self.peers)[first - 1 : last]

        def are_shown():
            return task_names("\n".join(self.showing(rows, "q quits", "HOLDS", "WAITS"))) == names

        wait_for(are_shown, f"{names} on the screen")

    def keep(self, count):
        while len(self.peers) > count:
            self.peers.popitem()[1].close()


@pytest.mark.slow
def test_top_scrolls_with_the_usual_keys(rig):
    top = CrowdedTop(rig)
    top.assert_rows(1, 12)
    for keys, first in [
        ("Up Down", 2),
        ("j j k", 3),
        ("PgDn", 15),
        ("PgDn PgDn Down", 29),
        ("Up PgUp", 16),
        ("Home", 1),
        ("End", 29),
        ("Escape O H", 1),  # xterm's Home, in pieces
        ("F2 C-Left Escape j", 2),  # F2 ends in a Q
    ]:
        for key in keys.split():
            top.ask("send-keys", key)
        top.assert_rows(first, first + 11)


@pytest.mark.slow
def test_top_keeps_its_place_as_the_terminal_and_the_list_change(rig):
    top = CrowdedTop(rig)
    top.ask("send-keys", "End")
    top.assert_rows(29, 40)
    top.ask("resize-window", "-x80", "-y18")
    top.assert_rows(29, 34)
    top.ask("resize-window", "-x80", "-y32")
    top.assert_rows(21, 40)
    top.keep(25)
    top.assert_rows(6, 25)
    top.keep(3)
    wait_for(lambda: "scroll" not in "".join(top.showing(" 3 waiting")))
    assert task_names("\n".join(top.showing())) == list(top.peers)


@pytest.mark.parametrize("way", ["q", "C-c", "C-z", "SIGTERM"])
def test_top_gives_the_terminal_back(rig, way):
    terminal = Terminal(rig)
    before = terminal.state()
    terminal.top()
    assert terminal.state()[0] != before[0]
    assert terminal.state()[1] != before[1]
    if way == "SIGTERM":
        os.kill(int((rig.folder / "pid").read_text()), signal.SIGTERM)
    else:
        terminal.ask("send-keys", way)
    wait_for(lambda: "\n".join(terminal.showing("ready>")).count("ready>") == 2, "the prompt")
    assert terminal.state() == before
    terminal.type("echo status $?")
    terminal.showing(f"status {({'q': 0, 'C-c': 130, 'C-z': 148, 'SIGTERM': 143})[way]}")
    if way == "C-z":
        terminal.type("fg")
        terminal.showing("q quits")
        terminal.ask("send-keys", "q")
        wait_for(lambda: terminal.state() == before)


def test_top_outlives_the_daemon_and_says_when_it_is_out_of_date(rig):
    terminal = Terminal(rig, GPUGATE_SOCKET=str(rig.folder / "state/gpugate.sock"))
    terminal.top()
    rig.stop_daemon()
    terminal.showing("Out of date")
    rig.start_daemon()
    terminal.showing(f"pid {rig.daemon.pid}")
    with rig.daemon_stopped():
        terminal.ask("send-keys", "q")
        terminal.showing("ready>")


@pytest.mark.parametrize(
    ("env", "coloured"),
    [("", True), ("NO_COLOR=", True), ("NO_COLOR=1", False), ("TERM=dumb", False)],
)
def test_colour_follows_the_environment(rig, env, coloured):
    terminal = Terminal(rig)
    terminal.type(f"{env} {GPUGATE} status")
    assert ("\x1b[" in "".join(terminal.showing("foreign 16M", colours=True))) == coloured


def test_top_in_a_pipe_prints_the_status_and_ends(rig):
    env = {"TERM": "xterm"}
    assert rig.gpugate("top", env=env).stdout == rig.gpugate("status", env=env).stdout
    assert rig.gpugate("top", "-n", "3", "-d", "50ms").stdout.count("\nCPU ") == 3
    for bad in ("--count=0", "--count=x", "--interval=1ms", "--interval=x"):
        result = rig.gpugate("top", bad)
        assert result.returncode == 2
        assert result.stderr.startswith(f"gpugate: {bad.partition('=')[0]}: ")


@pytest.fixture
def busy(make_rig):
    rig = make_rig(Card(model='a "quoted" \\ model'), Card(), vendor="nvidia").start_daemon()
    assert rig.run(rig.gated(rig.program("linear 1"), "--vram", "1G")).returncode == 0
    for name in ("secret", "secret too"):
        named_holder(rig, name, "20G")
    rig.actor("--vram", "8G")
    wait_for(rig.waiting)
    return rig


def metrics(rig):
    lines = rig.gpugate("metrics").stdout.splitlines()
    pairs = (line.removeprefix("gpugate_").rsplit(" ", 1) for line in lines if line[0] != "#")
    return {name: float(value) for name, value in pairs}


def test_metrics_have_the_figures_and_no_names(busy):
    figures = metrics(busy)
    assert figures['tasks_total{verdict="passed"}'] == 1
    assert figures['lanes{state="running"}'] == 2
    assert figures['waiters{cause="room"}'] == 1
    assert figures["longest_wait_seconds"] >= 0.1
    part = 'heap_part_bytes{gpu="0000:03:00.0"'
    assert sum(value for name, value in figures.items() if name.startswith(part)) == 24 * GIB
    assert "secret" not in str(figures)

    busy.machine.set_readable(False)
    wait_for(lambda: metrics(busy)['heap_readable{gpu="0000:03:00.0",heap="vram"}'] == 0)
    assert not [name for name in metrics(busy) if name.startswith(part)]
    assert "Its use cannot be read" in busy.gpugate("status").stdout


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_metrics_pass_promtool(busy):
    assert busy.gpugate("metrics", "--output", "gpugate.prom").returncode == 0
    text = (busy.work / "gpugate.prom").read_bytes()
    assert rb'model="a \"quoted\" \\ model"' in text
    result = busy.run(["promtool", "check", "metrics"], stdin=text)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
