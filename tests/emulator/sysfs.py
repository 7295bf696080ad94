"""The files that amdgpu and KFD would publish for the emulated cards."""

import ctypes
import shutil
from pathlib import Path

import topology
from card import Card

HEAP_FILES = {"vram": "vram", "visible": "vis_vram", "gtt": "gtt"}
AT_FDCWD, RENAME_EXCHANGE = -100, 2

_libc = ctypes.CDLL(None)


def _write_all(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


class Sysfs:
    """Everything changes by rename: a reader must never find a file empty.

    All of it is under class/, so that one mount is enough for most readers.
    """

    def __init__(self, root: Path, cards: list[Card]):
        self._class = root / "class"
        self._draft = root / "draft"
        self._cards = cards
        self._processes = self._class / "kfd/kfd/proc"
        for folder in (self._processes, self._class / "drm"):
            folder.mkdir(parents=True)
        for folder, files in topology.folders(cards).items():
            _write_all(self._class / "kfd/kfd/topology" / folder, files)
        for card in cards:
            self._add_drm_nodes(card)
            if card.address == card.pci_device:
                self._add_pci_device(card)
                self.publish_heaps(card)

    def pci_folder(self, card: Card) -> Path:
        return self._class / ".pci" / card.pci_device

    def _partitions(self, card):
        return [other for other in self._cards if other.pci_device == card.pci_device]

    def _add_drm_nodes(self, card):
        """A partition after the first is a platform device, with none of amdgpu's files."""
        is_first = card.address == card.pci_device
        device = f".pci/{card.address}" if is_first else f".platform/amdgpu_xcp_{card.index}"
        for name in (f"card{card.index}", f"renderD{128 + card.index}"):
            (self._class / device / "drm" / name).mkdir(parents=True)
            (self._class / device / "drm" / name / "device").symlink_to("../..")
            (self._class / "drm" / name).symlink_to(f"../{device}/drm/{name}")

    def _add_pci_device(self, card):
        files = {
            "vendor": "0x1002",
            "device": hex(card.device_id),
            "uevent": f"DRIVER=amdgpu\nPCI_SLOT_NAME={card.address}",
            "vbios_version": "emulated",
            "product_name": card.model or "Emulated Radeon",
            "gpu_busy_percent": 0,
        }
        if card.has_unique_id:
            files["unique_id"] = f"{card.unique_id:016x}"
        if len(self._partitions(card)) > 1:
            files |= {"current_compute_partition": "CPX", "current_memory_partition": "NPS1"}
        _write_all(self.pci_folder(card), files)

    def _replace(self, path, value):
        self._draft.write_text(f"{value}\n")
        # A rename over a file makes ext4 start writing it out, which takes three times as long.
        if _libc.renameat2(AT_FDCWD, bytes(self._draft), AT_FDCWD, bytes(path), RENAME_EXCHANGE):
            self._draft.rename(path)
        else:
            self._draft.unlink()

    def publish_used(self, card: Card, heap: str):
        """The PCI folder's figures are the whole card's."""
        parts = self._partitions(card)
        used = {
            "vram": sum(part.used for part in parts),
            "visible": sum(part.visible_used for part in parts),
            "gtt": sum(part.gtt_used for part in parts),
        }[heap]
        if card.readable:
            self._replace(self.pci_folder(card) / f"mem_info_{HEAP_FILES[heap]}_used", used)

    def publish_heaps(self, card: Card):
        pci = self.pci_folder(card)
        if not card.readable:
            for path in list(pci.glob("mem_info_*")):
                path.unlink()
            return
        vram_total = sum(part.total for part in self._partitions(card))
        for heap, total in zip(HEAP_FILES, (vram_total, card.visible_total, card.gtt_total)):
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
