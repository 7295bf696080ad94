"""Emulated GPUs: the part that a real machine has in its kernel and on its cards.

The stand-in libraries in this folder, and the emulated kernel driver in kfd/, ask it for memory
over a socket. It has a finite amount, really refuses, charges for contexts, and can give freed
memory back late. It publishes its state as amdgpu's sysfs tree, which AMD's own libraries read.
"""

import collections
import contextlib
import heapq
import selectors
import socket
import struct
import threading
import time
from pathlib import Path

from card import DRIVER_BYTES, GIB, MIB, Card, install, partitions, visible
from namespace import Namespace
from sysfs import Sysfs

__all__ = ["DRIVER_BYTES", "GIB", "MIB", "Card", "Machine", "partitions"]

REFUSED = "0"


class _Client:
    """One library's connection."""

    def __init__(self, pid):
        self.pid = pid  # as the driver reports it
        self.held = collections.Counter()  # by (card's index, heap)
        self.contexts = set()  # cards' indices


class Machine:
    def __init__(self, folder: Path, cards: list[Card], *, publish: bool = True):
        install(cards)
        self.cards = cards
        self.socket_path = folder / "gpu.sock"
        self.sysfs = folder / "sys"
        self.pid_shift = 0  # added to the PIDs of later processes, which is how a container sees it
        (self.sysfs / "class").mkdir(parents=True)
        self._files = Sysfs(self.sysfs, cards) if publish else None
        self._namespace = Namespace(folder, self.sysfs, cards)
        self._holding_back = False
        self._lock = threading.Lock()
        self._late = []  # (when, card's index, heap, bytes)
        self._clients = {}  # by connection
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(self.socket_path))
        self._listener.listen(256)
        self._stop, self._stopped = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._stop.close()
        self._thread.join()

    def use_foreign(self, size: int, index: int = 0, heap: str = "vram"):
        """Changes the use that no process accounts for. "visible" counts in "vram" too."""
        with self._lock:
            self._change(index, heap, size)

    def set_readable(self, readable: bool, index: int = 0):
        """An unreadable card has no memory files, and NVML refuses to give its figures."""
        with self._lock:
            self.cards[index].readable = readable
            if self._files:
                self._files.publish_heaps(self.cards[index])

    def reset(self, index: int = 0):
        """Each process that has a context on the card aborts in its next call to the runtime."""
        with self._lock:
            for connection, client in self._clients.items():
                if index in client.contexts:
                    with contextlib.suppress(ConnectionError):
                        connection.send(f"!{self.cards[index].ordinal + 1}".encode())

    def free_all_unseen(self, index: int = 0):
        """Each process frees its VRAM by a way that passes no library."""
        with self._lock:
            for client in self._clients.values():
                if index in client.contexts:
                    self._give(client, index, client.held[index, "vram"])
                    self._account(client, index)

    def process_use(self, index: int = 0) -> dict[int, int]:
        """What the driver reports: the VRAM of each process that has a context on the card."""
        with self._lock:
            return dict(self._process_use(index))

    @contextlib.contextmanager
    def frees_held_back(self):
        """However slow the test is, nothing that is freed late comes back inside this block."""
        self._holding_back = True
        try:
            yield
        finally:
            self._holding_back = False

    def pci_folder(self, index: int = 0) -> Path:
        return self._files.pci_folder(self.cards[index])

    def mount_command(self, *, devices: bool = False) -> list[str]:
        """Runs what follows it with this machine's cards in /sys, and with `devices` in /dev."""
        return self._namespace.command(devices)

    def _change(self, index, heap, size):
        card = self.cards[index]
        if heap == "gtt":
            card.gtt_used += size
        elif heap == "visible":
            card.visible_used += size
            self._change(index, "vram", size)
        else:
            card.used += size
            setattr(card, "freed_at" if size < 0 else "taken_at", time.monotonic())
            card.peak = max(card.peak, card.used)
        if self._files:
            self._files.publish_used(card, heap)

    def _process_use(self, index):
        use = collections.Counter()
        for client in self._clients.values():
            if index in client.contexts:
                use[client.pid] += client.held[index, "vram"]
        return use

    def _account(self, client, index):
        card, use = self.cards[index], self._process_use(index)
        card.processes = len(use)
        card.peak_processes = max(card.peak_processes, card.processes)
        if not self._files:
            return
        if any(other.contexts for other in self._clients.values() if other.pid == client.pid):
            self._files.publish_process(client.pid, card, use[client.pid])
        else:
            self._files.remove_process(client.pid)

    def _take(self, client, index, size, heap="vram"):
        card = self.cards[index]
        if not card.has_room(card.real_heap(heap), size):
            card.refusals += size <= card.compute_total
            return False
        client.held[index, heap] += size
        self._change(index, card.real_heap(heap), size)
        return True

    def _give(self, client, index, size, heap="vram"):
        client.held[index, heap] -= size
        heap = self.cards[index].real_heap(heap)
        if lag := self.cards[index].free_lag:
            heapq.heappush(self._late, (time.monotonic() + lag, index, heap, size))
        else:
            self._change(index, heap, -size)

    def _move_memory(self, client, verb, index, size, *heap):
        """Opening and closing a context take and give its memory."""
        if verb in ("give", "close"):
            self._give(client, index, size, *heap)
        elif not self._take(client, index, size, *heap):
            return REFUSED
        if verb == "open":
            client.contexts.add(index)
        is_compute = index in client.contexts
        if verb == "close":
            client.contexts.discard(index)
        if is_compute:
            self._account(client, index)
        return "1"

    def _answer(self, client, request):
        head, *variables = request.split("\n")
        verb, *words = head.split()
        if verb == "enumerate":
            seen = visible(self.cards, words[0], dict(line.split("=", 1) for line in variables))
            return "cards " + "".join(str(self.cards.index(card)) for card in seen)
        index, size = int(words[0]), int(words[1])
        if index >= len(self.cards):
            return REFUSED
        card = self.cards[index]
        if verb == "describe":
            figures = f"{card.compute_total} {card.compute_used} {card.context} {card.readable:d}"
            return f"{figures} {card.address} {card.uuid} {card.model}"
        if verb == "gpu-id":
            return str(card.gpu_id)
        if verb == "processes":
            return "1" + "".join(f" {pid} {n}" for pid, n in self._process_use(index).items())
        if verb == "write":
            health = card.health  # first, so that a test may change it once it sees the count
            card.probes += 1
            return health
        return self._move_memory(client, verb, index, size, *words[2:])

    def _admit(self, selector):
        connection, _ = self._listener.accept()
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self._clients[connection] = _Client(struct.unpack("3i", credentials)[0] + self.pid_shift)
        selector.register(connection, selectors.EVENT_READ)

    def _attend(self, selector, connection):
        client, request = self._clients[connection], b""
        with contextlib.suppress(ConnectionError):
            request = connection.recv(4096)
            if request:
                connection.send(self._answer(client, request.decode()).encode())
        if not request:
            selector.unregister(connection)
            connection.close()
            del self._clients[connection]
            for index in client.contexts:  # as in KFD, the entry goes before the memory does
                self._account(client, index)
            for (index, heap), size in list(client.held.items()):
                self._give(client, index, size, heap)

    def _serve(self):
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._stopped, selectors.EVENT_READ)
            running = True
            while running:
                ready = selector.select(0.002 if self._late else None)
                with self._lock:
                    now = 0 if self._holding_back else time.monotonic()
                    while self._late and self._late[0][0] <= now:
                        _, index, heap, size = heapq.heappop(self._late)
                        self._change(index, heap, -size)
                    for key, _ in ready:
                        if key.fileobj is self._stopped:
                            running = False
                        elif key.fileobj is self._listener:
                            self._admit(selector)
                        else:
                            self._attend(selector, key.fileobj)
            for key in list(selector.get_map().values()):
                key.fileobj.close()
