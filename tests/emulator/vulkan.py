"""A stand-in for a Vulkan program: it takes memory past HIP and KFD, and shows it in DRM fdinfo.

    python vulkan.py STEP...

"vram MIB", "visible MIB" and "gtt MIB" allocate; "card INDEX" chooses where; "sleep MS" sleeps;
"wait" prints its PID and waits for a line of input, or its end. A failed allocation prints
VK_ERROR_OUT_OF_DEVICE_MEMORY and exits with 1.

It mounts folders over its own /proc/PID/fd and fdinfo. So it has to start under
Machine.mount_command(), and only a reader under that same command sees them.
"""

import collections
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def ask(link, request):
    link.send(request.encode())
    return link.recv(256).decode()


def cover_descriptors():
    if "EMULATED_MOUNT_NAMESPACE" not in os.environ:
        sys.exit("vulkan.py: start it under Machine.mount_command()")
    folder = Path(tempfile.mkdtemp(dir=Path(os.environ["EMULATED_GPU_SOCKET"]).parent))
    for name in ("fd", "fdinfo"):
        (folder / name).mkdir()
        target = f"/proc/{os.getpid()}/{name}"
        subprocess.run(["mount", "--bind", folder / name, target], check=True)
    return folder


def publish(folder, link, index, held):
    """In the format of Linux 6.12."""
    lines = {
        "drm-driver": "amdgpu",
        "drm-client-id": os.getpid(),
        "drm-pdev": ask(link, f"describe {index} 0").split()[4],
        "drm-memory-vram": f"{(held['vram'] + held['visible']) >> 10} KiB",
        "drm-memory-gtt": f"{held['gtt'] >> 10} KiB",
        "amd-memory-visible-vram": f"{held['visible'] >> 10} KiB",
    }
    (folder / "draft").write_text("".join(f"{key}:\t{value}\n" for key, value in lines.items()))
    (folder / "draft").rename(folder / f"fdinfo/{100 + index}")
    descriptor = folder / f"fd/{100 + index}"
    if not descriptor.is_symlink():
        descriptor.symlink_to(f"/dev/dri/renderD{128 + index}")


def main(steps):
    folder = cover_descriptors()
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect(os.environ["EMULATED_GPU_SOCKET"])
    held = collections.defaultdict(collections.Counter)  # by card's index, then by heap
    index = 0
    for word, _, number in (step.partition(" ") for step in steps):
        if word == "card":
            index = int(number)
        elif word == "sleep":
            time.sleep(int(number) / 1000)
        elif word == "wait":
            print(os.getpid(), flush=True)
            sys.stdin.readline()
        elif word not in ("vram", "visible", "gtt"):
            sys.exit(f"vulkan.py: unknown step: {word}")
        elif ask(link, f"take {index} {int(number) << 20} {word}") == "0":
            sys.exit("vkAllocateMemory: VK_ERROR_OUT_OF_DEVICE_MEMORY")
        else:
            held[index][word] += int(number) << 20
            publish(folder, link, index, held[index])


if __name__ == "__main__":
    main(sys.argv[1:])
