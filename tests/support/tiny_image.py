"""The smallest system that does what cloud-init does with a CIDATA drive, from Debian's kernel and BusyBox."""

import re
import shutil
import subprocess

from support.needs import lacking

PROGRAMS = ("qemu-system-x86_64", "busybox", "cpio", "mformat", "syslinux", "apt-get")
_MODULES = "virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk virtio_console fat vfat nls_cp437 nls_ascii".split()  # noqa: E501, SIM905
_INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
ln -s /proc/self/fd/1 /dev/stdout
for module in {" ".join(_MODULES * 2)}; do insmod /lib/$module.ko 2>/dev/null; done # twice, for any order
for disk in /dev/vd?1; do
    mount -r -t vfat $disk /seed && [ -e /seed/user-data ] && exec sh /seed/user-data
    umount /seed
done
"""


def _run(*argv, **options):
    return subprocess.run(argv, check=True, capture_output=True, **options).stdout


def make_images(folder):
    """A folder with a kernel and an initrd, and a disk that boots the same. Each has its name in /proc/cmdline."""
    depends = subprocess.run(
        ["apt-cache", "depends", "linux-image-cloud-amd64"], capture_output=True, text=True
    )
    if not (package := re.search(r"Depends: (linux-image-\S+)", depends.stdout)):
        lacking("needs apt's lists, to fetch Debian's kernel")
    _run("apt-get", "download", package[1], cwd=folder)
    _run("dpkg-deb", "-x", next(folder.glob("*.deb")), folder / "kernel")
    root, direct, disk = folder / "root", folder / "direct", folder / "tiny, disk.img"
    for name in ("bin", "lib", "proc", "sys", "dev", "seed"):
        (root / name).mkdir(parents=True)
    for module in (each for name in _MODULES for each in (folder / "kernel").rglob(f"{name}.ko*")):
        shutil.copy(module, root / "lib")
    for packed in (root / "lib").glob("*.xz"):
        _run("busybox", "unxz", packed)
    shutil.copy(shutil.which("busybox"), root / "bin")
    (root / "init").write_text(_INIT)
    (root / "init").chmod(0o755)
    direct.mkdir()
    listing = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    (direct / "initrd").write_bytes(
        _run("cpio", "-o", "-H", "newc", "-R", "0:0", cwd=root, input=listing.encode())
    )
    shutil.copy(next((folder / "kernel").rglob("vmlinuz*")), direct / "kernel")
    (direct / "cmdline").write_text("quiet flavour=direct\n")
    (folder / "syslinux.cfg").write_text(
        "default kernel initrd=initrd console=ttyS0 quiet panic=-1 flavour=disk\n"
    )
    _run("mformat", "-C", "-T", "65536", "-h", "16", "-s", "32", "-i", disk, "::")
    _run("mcopy", "-i", disk, direct / "kernel", direct / "initrd", folder / "syslinux.cfg", "::")
    _run("syslinux", "--install", disk)
    return direct, disk
