"""One emulated GPU: what a test may choose about it, and what it may observe."""

from __future__ import annotations

import dataclasses

MIB = 1 << 20
GIB = 1 << 30
DRIVER_BYTES = 16 * MIB  # a working card is never empty


@dataclasses.dataclass
class Card:
    total: int = 24 * GIB
    context: int = 512 * MIB
    free_lag: float = 0.0  # seconds until freed memory can be had again
    address: str = ""  # by default 0000:03:00.0, 0000:13:00.0 and so on
    ordinal: int | None = None  # its place in KFD's and the runtime's order; by default its index
    has_unique_id: bool = True
    model: str = ""
    gfx_target_version: int = 90010  # gfx90a
    device_id: int = 0x740F  # MI210
    visible_total: int = 256 * MIB
    gtt_total: int = 8 * GIB
    computes_in_gtt: bool = False  # an APU whose `total` is too small a carve-out to be used
    kfd_gives_size: bool = True
    readable: bool = True  # Machine.set_readable() changes it
    has_render_node: bool = True  # in /dev; a container may be given only some

    # What a copy to the card does: "healthy", "corrupting", "failing" or "hanging". Only the probe
    # copies, so a test may change this at any time and nothing else notices.
    health: str = "healthy"

    index: int = 0
    unique_id: int = 0  # the same for all partitions of a card
    used: int = DRIVER_BYTES
    visible_used: int = 0  # a part of `used`
    gtt_used: int = 0
    peak: int = 0
    refusals: int = 0
    freed_at: float = 0.0  # when its use last fell, and last rose
    taken_at: float = 0.0
    processes: int = 0  # that have a context on it
    peak_processes: int = 0
    probes: int = 0

    @property
    def uuid(self) -> str:
        return f"GPU-{self.unique_id:016x}" if self.has_unique_id else "GPU-XX"

    @property
    def pci_device(self) -> str:
        """The partitions of a card share it, and have their number as the address's function."""
        return self.address[:-1] + "0"

    @property
    def gpu_id(self) -> int:
        """KFD's name for it."""
        return 1111 * (self.index + 1)

    @property
    def compute_total(self) -> int:
        return self.gtt_total if self.computes_in_gtt else self.total

    @property
    def compute_used(self) -> int:
        return self.gtt_used if self.computes_in_gtt else self.used

    def real_heap(self, heap: str) -> str:
        """Where the memory is that a process takes as being of `heap`."""
        return "gtt" if self.computes_in_gtt else heap

    def has_room(self, heap: str, size: int) -> bool:
        if heap == "gtt":
            return self.gtt_used + size <= self.gtt_total
        if heap == "visible" and self.visible_used + size > self.visible_total:
            return False
        return self.used + size <= self.total


def partitions(count: int, total: int, bus: int = 0x03) -> list[Card]:
    """An MI300X in CPX mode. Each partition is a GPU to the runtime, with its share of `total`."""
    mi300x = {"gfx_target_version": 90402, "device_id": 0x74A1}
    return [Card(total // count, address=f"0000:{bus:02x}:00.{n}", **mi300x) for n in range(count)]


def install(cards: list[Card]):
    """Fills in what depends on a card's place in the machine."""
    for index, card in enumerate(cards):
        card.address = card.address or f"0000:{0x03 + 0x10 * index:02x}:00.0"
        card.ordinal = index if card.ordinal is None else card.ordinal
        card.index = index
    for card in cards:
        first = next(other for other in cards if other.pci_device == card.pci_device)
        card.unique_id = 0xA0 + first.index
    assert len({card.address for card in cards}) == len(cards) <= 8
    assert sorted(card.ordinal for card in cards) == list(range(len(cards)))


def _select(cards, names):
    """The list ends at the first name that is unknown or repeated."""
    chosen = []
    for name in [] if names is None else names.split(","):
        known = {str(place): card for place, card in enumerate(cards)}
        known |= {card.uuid: card for card in reversed(cards) if card.has_unique_id}
        card = known.get(name.strip())
        if card is None or card in chosen:
            break
        chosen.append(card)
    return cards if names is None else chosen


def visible(cards: list[Card], runtime: str, environment: dict[str, str]) -> list[Card]:
    """The cards that a process sees, in the order of its ordinals."""
    ordered = sorted((c for c in cards if c.has_render_node), key=lambda card: card.ordinal)
    cuda = environment.get("CUDA_VISIBLE_DEVICES")
    if runtime == "cuda":
        if environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
            ordered.sort(key=lambda card: card.address)
        return _select(ordered, cuda)
    hip = environment.get("HIP_VISIBLE_DEVICES")
    ordered = _select(ordered, environment.get("ROCR_VISIBLE_DEVICES"))
    return _select(ordered, hip if hip or cuda is None else cuda)
