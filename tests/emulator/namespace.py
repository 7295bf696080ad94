"""Puts the emulated machine's files in place of the real ones, in a mount namespace."""

import os
from pathlib import Path

from card import Card

# Enough for gpugate itself and for ROCm SMI, whose locks are in /dev/shm.
_CLASS_ONLY = 'mount --bind "$0/class" /sys/class; mount -t tmpfs tmpfs /dev/shm; exec "$@"'

_WITH_DEVICES = """
for folder in class bus module devices/virtual; do mount --bind "$0/$folder" "/sys/$folder"; done
mount --rbind /dev "$0/../dev/.host"
mount --rbind "$0/../dev" /dev
exec "$@"
"""
_HOST_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")


class Namespace:
    def __init__(self, folder: Path, sysfs: Path, cards: list[Card]):
        self._dev = folder / "dev"
        self._sysfs = sysfs
        self._cards = cards

    def command(self, devices: bool) -> list[str]:
        if devices and not self._dev.exists():
            self._add_devices()
            self._add_other_paths()
        namespaces = "-m" if os.geteuid() == 0 else "-Urm"
        shell = ["sh", "-ec", _WITH_DEVICES if devices else _CLASS_ONLY, str(self._sysfs)]
        return ["unshare", namespaces, "env", "EMULATED_MOUNT_NAMESPACE=1", *shell]

    def _add_devices(self):
        """The GPUs' nodes are empty files. The library of kfd/ answers for them."""
        for folder in (".host", "dri", "shm"):
            (self._dev / folder).mkdir(parents=True)
        for name in _HOST_DEVICES:
            (self._dev / name).symlink_to(f".host/{name}")
        for name, target in (("fd", ""), ("stdin", "0"), ("stdout", "1"), ("stderr", "2")):
            (self._dev / name).symlink_to(f"/proc/self/fd/{target}")
        (self._dev / "kfd").touch()
        for card in self._cards:
            if card.has_render_node:
                (self._dev / f"dri/renderD{128 + card.index}").touch()

    def _add_other_paths(self):
        """ROCr and AMD SMI reach the same files by other ways than class/."""
        for folder in ("devices/virtual", "bus/pci/devices", "module/amdgpu"):
            (self._sysfs / folder).mkdir(parents=True)
        (self._sysfs / "module/amdgpu/initstate").write_text("live\n")
        (self._sysfs / "devices/virtual/kfd").symlink_to("../../class/kfd")
        for address in {card.pci_device for card in self._cards}:
            (self._sysfs / "bus/pci/devices" / address).symlink_to(f"../../../class/.pci/{address}")
