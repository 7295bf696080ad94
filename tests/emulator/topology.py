"""KFD's topology for the emulated cards, with all that ROCr needs of it to start."""

import os

from card import GIB, Card

PCIE_LINK = 2
SYSTEM_HEAP, PUBLIC_VRAM_HEAP = 0, 1
FIRST_SIMD_ID = 0x80001000


def _properties(**values):
    return {"properties": "\n".join(f"{name} {value}" for name, value in values.items())}


def _link(start, end):
    return _properties(type=PCIE_LINK, node_from=start, node_to=end, weight=20, flags=1)


def _memory(heap, size):
    return _properties(heap_type=heap, size_in_bytes=size, flags=0, width=384, mem_clk_max=1249)


def _processor(cards):
    node = _properties(
        cpu_cores_count=os.cpu_count(),
        simd_count=0,
        mem_banks_count=1,
        io_links_count=len(cards),
        location_id=0,
        domain=0,
    )
    folders = {"": node | {"gpu_id": 0, "name": ""}, "mem_banks/0": _memory(SYSTEM_HEAP, 64 * GIB)}
    return folders | {f"io_links/{c.ordinal}": _link(0, c.ordinal + 1) for c in cards}


def _gpu(card):
    domain, bus, slot = card.address.split(":")
    device, function = slot.split(".")
    is_rdna = card.gfx_target_version >= 100000
    first_simd = FIRST_SIMD_ID + 4096 * card.index
    node = _properties(
        cpu_cores_count=0,
        simd_count=192 if is_rdna else 384,
        mem_banks_count=1,
        caches_count=2,
        io_links_count=1,
        simd_id_base=first_simd,
        max_waves_per_simd=16 if is_rdna else 8,
        lds_size_in_kb=64,
        wave_front_size=32 if is_rdna else 64,
        array_count=12,
        simd_arrays_per_engine=2,
        cu_per_simd_array=8,
        simd_per_cu=2 if is_rdna else 4,
        max_slots_scratch_cu=32,
        gfx_target_version=card.gfx_target_version,
        vendor_id=0x1002,
        device_id=card.device_id,
        location_id=int(bus, 16) << 8 | int(device, 16) << 3 | int(function),
        domain=int(domain, 16),
        drm_render_minor=128 + card.index,
        hive_id=0,
        num_sdma_engines=2,
        num_sdma_queues_per_engine=6,
        num_cp_queues=8,
        max_engine_clk_fcompute=2400,
        fw_version=600,
        capability=0x2000A280,
        sdma_fw_version=21,
        unique_id=card.unique_id if card.has_unique_id else 0,
        num_xcc=1,
    )
    folders = {
        "": node | {"gpu_id": card.gpu_id, "name": "emulated"},
        "mem_banks/0": _memory(PUBLIC_VRAM_HEAP, card.compute_total * card.kfd_gives_size),
        "io_links/0": _link(card.ordinal + 1, 0),
    }
    for level, kib in ((1, 32), (2, 6144)):
        folders[f"caches/{level - 1}"] = _properties(
            processor_id_low=first_simd, level=level, size=kib, cache_line_size=128, type=9
        )
    return folders


def folders(cards: list[Card]) -> dict[str, dict[str, object]]:
    """Each folder under topology/, with its files."""
    nodes = {0: _processor(cards)} | {card.ordinal + 1: _gpu(card) for card in cards}
    found = {"": {"generation_id": 1, "system_properties": "platform_id 0"}}
    for number, node in nodes.items():
        found |= {f"nodes/{number}/{folder}": files for folder, files in node.items()}
    return found
