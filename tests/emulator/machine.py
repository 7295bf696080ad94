"""Emulated GPUs: the part that a real machine has in its kernel and on its cards.

The stand-in libraries in this folder ask it for memory over a socket. It has a finite amount,
really refuses, charges for contexts, and can give freed memory back late. It publishes its state as
the sysfs tree that amdgpu would, which the real ROCm SMI library reads.
"""

import collections
import contextlib
import dataclasses
import heapq
import os
import selectors
import socket
import threading
import time
from pathlib import Path

MIB = 1 << 20
GIB = 1 << 30
DRIVER_BYTES = 16 * MIB  # a working card is never empty


@dataclasses.dataclass
class Card:
    total: int = 24 * GIB
    context: int = 512 * MIB
    free_lag: float = 0.0  # seconds until freed memory can be had again
    address: str = "0000:03:00.0"
    used: int = DRIVER_BYTES
    peak: int = 0
    refusals: int = 0
    freed_at: float = 0.0  # when its use last fell, and last rose
    taken_at: float = 0.0


class Machine:
    def __init__(self, folder: Path, cards: list[Card], *, publish: bool = True):
        self.cards = cards
        self.socket_path = folder / "gpu.sock"
        self.sysfs = folder / "sys"
        self._publishes = publish
        self._holding_back = False
        self._lock = threading.Lock()
        self._late = []  # (when, card's index, bytes)
        self._held = {}  # by connection, then by card's index
        (self.sysfs / "class").mkdir(parents=True)
        for index in range(len(cards) if publish else 0):
            self._build_sysfs(index)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(self.socket_path))
        self._listener.listen(256)
        self._stop, self._stopped = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._stop.close()
        self._thread.join()

    def use_foreign(self, size: int, index: int = 0):
        """Changes the use that no process accounts for."""
        with self._lock:
            self._change(index, size)

    @contextlib.contextmanager
    def frees_held_back(self):
        """However slow the test is, nothing that is freed late comes back inside this block."""
        self._holding_back = True
        try:
            yield
        finally:
            self._holding_back = False

    def pci_folder(self, index: int = 0) -> Path:
        return self.sysfs / "class/.pci" / self.cards[index].address

    def _build_sysfs(self, index):
        card, pci, root = self.cards[index], self.pci_folder(index), self.sysfs / "class"
        node = root / f"kfd/kfd/topology/nodes/{index + 1}"
        for folder in (node / "io_links", root / "kfd/kfd/proc", root / "drm"):
            folder.mkdir(parents=True, exist_ok=True)
        for name in (f"card{index}", f"renderD{128 + index}"):
            (pci / "drm" / name).mkdir(parents=True)
            (pci / "drm" / name / "device").symlink_to("../..")
            (root / "drm" / name).symlink_to(f"../.pci/{card.address}/drm/{name}")
        files = {
            "vendor": "0x1002",
            "vbios_version": "emulated",
            "product_name": "Emulated Radeon",
            "unique_id": f"{0xA0 + index:016x}",
            "gpu_busy_percent": 0,
            "mem_info_vram_total": card.total,
            "mem_info_vis_vram_total": 256 * MIB,
            "mem_info_vis_vram_used": 0,
            "mem_info_gtt_total": 8 * GIB,
            "mem_info_gtt_used": 0,
        }
        for name, value in files.items():
            (pci / name).write_text(f"{value}\n")
        properties = {
            "location_id": int(card.address.split(":")[1], 16) << 8,
            "domain": 0,
            "hive_id": 0,
            "simd_arrays_per_engine": 1,
            "array_count": 8,
            "cu_per_simd_array": 13,
            "drm_render_minor": 128 + index,
        }
        (node / "gpu_id").write_text(f"{11111 * (index + 1)}\n")
        (node / "properties").write_text("".join(f"{k} {v}\n" for k, v in properties.items()))
        self._change(index, 0)

    def _change(self, index, size):
        card = self.cards[index]
        card.used += size
        setattr(card, "freed_at" if size < 0 else "taken_at", time.monotonic())
        card.peak = max(card.peak, card.used)
        if self._publishes:  # by rename: a reader must never find the file empty
            draft = self.pci_folder(index) / "draft"
            draft.write_text(f"{card.used}\n")
            draft.rename(draft.with_name("mem_info_vram_used"))

    def _give_back(self, index, size):
        lag = self.cards[index].free_lag
        if lag:
            heapq.heappush(self._late, (time.monotonic() + lag, index, size))
        else:
            self._change(index, -size)

    def _answer(self, connection, request):
        verb, index, size = request.split()
        index, size = int(index), int(size)
        if index >= len(self.cards):
            return "0"
        card, held = self.cards[index], self._held[connection]
        if verb == "describe":
            return f"{card.total} {card.used} {card.context} {card.address}"
        if verb == "give":
            held[index] -= size
            self._give_back(index, size)
        elif card.used + size > card.total:
            card.refusals += size <= card.total
            return "0"
        else:
            held[index] += size
            self._change(index, size)
        return "1"

    def _attend(self, selector, connection):
        request = b""
        with contextlib.suppress(ConnectionError):
            request = connection.recv(256)
            if request:
                connection.send(self._answer(connection, request.decode()).encode())
        if not request:
            selector.unregister(connection)
            connection.close()
            for index, size in self._held.pop(connection).items():
                self._give_back(index, size)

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
                        _, index, size = heapq.heappop(self._late)
                        self._change(index, -size)
                    for key, _ in ready:
                        if key.fileobj is self._stopped:
                            running = False
                        elif key.fileobj is self._listener:
                            connection, _ = self._listener.accept()
                            self._held[connection] = collections.Counter()
                            selector.register(connection, selectors.EVENT_READ)
                        else:
                            self._attend(selector, key.fileobj)
            for key in list(selector.get_map().values()):
                key.fileobj.close()

    def mount_command(self) -> list[str]:
        """Runs what follows it with this machine's cards in /sys, in a mount namespace."""
        script = 'mount --bind "$0" /sys/class; mount -t tmpfs tmpfs /dev/shm; exec "$@"'
        namespaces = "-m" if os.geteuid() == 0 else "-Urm"
        return ["unshare", namespaces, "sh", "-ec", script, str(self.sysfs / "class")]
