"""The files that amdgpu and KFD would publish for the emulated cards."""

import ctypes
import shutil
from pathlib import Path

from card import Card

HEAP_FILES = {"vram": "vram", "visible": "vis_vram", "gtt": "gtt"}
AT_FDCWD, RENAME_EXCHANGE = -100, 2

_libc = ctypes.CDLL(None)


def _write_all(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


def _properties(**values):
    return "\n".join(f"{name} {value}" for name, value in values.items())


class Sysfs:
    """Everything changes by rename: a reader must never find a file empty."""

    def __init__(self, root: Path, cards: list[Card]):
        self._class = root / "class"
        self._draft = root / "draft"
        self._cards = cards
        self._nodes = self._class / "kfd/kfd/topology/nodes"
        self._processes = self._class / "kfd/kfd/proc"
        for folder in (self._processes, self._class / "drm", self._nodes / "0/io_links"):
            folder.mkdir(parents=True)
        processor = _properties(cpu_cores_count=16, simd_count=0, location_id=0, domain=0)
        _write_all(self._nodes / "0", {"gpu_id": 0, "properties": processor})
        for index, card in enumerate(cards):
            self._add_device(index, card)
            self._add_node(index, card)
            self.publish_heaps(card)

    def pci_folder(self, card: Card) -> Path:
        return self._class / ".pci" / card.address

    def _add_device(self, index, card):
        pci = self.pci_folder(card)
        for name in (f"card{index}", f"renderD{128 + index}"):
            (pci / "drm" / name).mkdir(parents=True)
            (pci / "drm" / name / "device").symlink_to("../..")
            (self._class / "drm" / name).symlink_to(f"../.pci/{card.address}/drm/{name}")
        files = {
            "vendor": "0x1002",
            "vbios_version": "emulated",
            "product_name": card.model or "Emulated Radeon",
            "gpu_busy_percent": 0,
        }
        if card.has_unique_id:
            files["unique_id"] = f"{card.unique_id:016x}"
        _write_all(pci, files)

    def _add_node(self, index, card):
        node = self._nodes / str(card.ordinal + 1)
        domain, bus, _ = card.address.split(":")
        properties = _properties(
            cpu_cores_count=0,
            simd_count=416,
            gfx_target_version=card.gfx_target_version,
            device_id=card.device_id,
            location_id=int(bus, 16) << 8,
            domain=int(domain, 16),
            hive_id=0,
            simd_arrays_per_engine=1,
            array_count=8,
            cu_per_simd_array=13,
            drm_render_minor=128 + index,
        )
        (node / "io_links").mkdir(parents=True)
        _write_all(node, {"gpu_id": card.gpu_id, "properties": properties})

    def _replace(self, path, value):
        self._draft.write_text(f"{value}\n")
        # A rename over a file makes ext4 start writing it out, which takes three times as long.
        if _libc.renameat2(AT_FDCWD, bytes(self._draft), AT_FDCWD, bytes(path), RENAME_EXCHANGE):
            self._draft.rename(path)
        else:
            self._draft.unlink()

    def publish_used(self, card: Card, heap: str):
        used = {"vram": card.used, "visible": card.visible_used, "gtt": card.gtt_used}[heap]
        if card.readable:
            self._replace(self.pci_folder(card) / f"mem_info_{HEAP_FILES[heap]}_used", used)

    def publish_heaps(self, card: Card):
        pci = self.pci_folder(card)
        if not card.readable:
            for path in list(pci.glob("mem_info_*")):
                path.unlink()
            return
        for heap, total in zip(HEAP_FILES, (card.total, card.visible_total, card.gtt_total)):
            self._replace(pci / f"mem_info_{HEAP_FILES[heap]}_total", total)
            self.publish_used(card, heap)

    def publish_process(self, pid: int, card: Card, size: int):
        folder = self._processes / str(pid)
        if not folder.exists():
            _write_all(self._draft, {"pasid": pid} | {f"vram_{c.gpu_id}": 0 for c in self._cards})
            self._draft.rename(folder)
        self._replace(folder / f"vram_{card.gpu_id}", size)

    def remove_process(self, pid: int):
        shutil.rmtree(self._processes / str(pid), ignore_errors=True)
