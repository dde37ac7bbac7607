"""A whole Debian system on a GPT disk: shim, GRUB, initramfs-tools and systemd.

mmdebstrap runs the packages' own scripts under fakechroot, so it takes neither root nor a mount.
Once up, the system prints some facts, runs \\job.sh of its EFI partition if that is there, and
powers off.
"""

import hashlib
import re
from pathlib import Path

from underwatch import gpt, host
from underwatch.emulator.cache import cached
from underwatch.sources import mirrors

ESP_OFFSET = gpt.MIB
PACKAGES = (
    "systemd-sysv,udev,linux-image-cloud-amd64,initramfs-tools,zstd,grub-efi-amd64-signed,"
    "shim-signed,systemd-boot-efi,efibootmgr,python3"
)
ROOT = f"PARTUUID={gpt.guid('debian root')}"
ARGUMENTS = (
    f"root={ROOT} ro console=ttyS0,115200 quiet cryptomgr.notests "
    "initcall_blacklist=trace_eval_init,jent_mod_init"
)
FILES = {
    "etc/fstab": f"{ROOT} / ext4 defaults 0 1\n"
    f"PARTUUID={gpt.guid('debian esp')} /boot/efi vfat defaults 0 0\n",
    "etc/initramfs-tools/conf.d/small": "MODULES=list\n",
    "etc/initramfs-tools/modules": "ata_piix\nahci\nnvme\nsd_mod\n",
    "boot/grub/grub.cfg": f"echo GRUB loads Linux\nlinux /vmlinuz {ARGUMENTS}\n"
    "initrd /initrd.img\nboot\n",
    "etc/systemd/system/facts.service": """[Unit]
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff
[Service]
ExecStart=/bin/sh /root/facts.sh
[Install]
WantedBy=multi-user.target
""",
    "root/facts.sh": """exec > /dev/ttyS0 2>&1
echo "fact: state $(systemctl is-system-running --wait)"
echo "fact: init $(cat /proc/1/comm)"
echo "fact: arguments $(cat /proc/cmdline)"
[ ! -e /boot/efi/job.sh ] || sh -e /boot/efi/job.sh
echo "fact: status $?"
""",
}
# What grub-install would put there. It needs the disk to be a device.
ESP = {
    "EFI/debian/shimx64.efi": "usr/lib/shim/shimx64.efi.signed",
    "EFI/debian/grubx64.efi": "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed",
    "EFI/BOOT/BOOTX64.EFI": "usr/lib/shim/shimx64.efi.signed",
    "EFI/BOOT/grubx64.efi": "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed",
}
FIND_ROOT = "search --file --set=root /boot/grub/grub.cfg\nconfigfile /boot/grub/grub.cfg\n"
UNPACK = """
mkdir root; tar -xpf root.tar -C root; rm root.tar
for name in {files}; do install -D -m 644 "files/$name" "root/$name"; done
mkdir -p root/boot/efi; systemctl --root=root enable facts.service
systemctl --root=root mask serial-getty@ttyS0.service getty-static.service
mke2fs -q -F -t ext4 -b 4096 -E offset={offset},nodiscard -d root disk.img {blocks}
"""


def system():
    """A cached folder with `disk.img`, and the kernel, initrd and systemd-boot that it holds."""
    key = hashlib.sha256(repr((PACKAGES, FILES, ESP, FIND_ROOT, UNPACK)).encode()).hexdigest()
    return cached(f"debian-system-{key[:16]}", "installing Debian", _build, print)


def copy_to(image):
    host.run("cp", "--sparse=always", system() / "disk.img", image)
    return image


def facts_in(console):
    return dict(re.findall(r"fact: (\S+) (.*?)\r*$", console, re.MULTILINE))


def _build(folder: Path):
    for name, text in FILES.items():
        _write(folder / "files" / name, text.encode())
    host.run(
        "mmdebstrap",
        *("--mode=fakechroot", "--variant=essential", f"--include={PACKAGES}"),
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        '--essential-hook=mkdir -p "$1/etc/initramfs-tools"',
        "--essential-hook=sync-in files/etc/initramfs-tools /etc/initramfs-tools",
        "--dpkgopt=force-confold",
        *("bookworm", "root.tar", f"deb {mirrors()[0]} bookworm main"),
        cwd=folder,
    )
    layout = [("debian esp", gpt.EFI_SYSTEM, 128 << 20), ("debian root", gpt.LINUX_DATA, 1 << 30)]
    esp, root = gpt.create(folder / "disk.img", layout)
    script = UNPACK.format(files=" ".join(FILES), offset=root.offset, blocks=root.size // 4096)
    host.run("fakeroot", "sh", "-ec", f"PATH=$PATH:/usr/sbin\n{script}", cwd=folder)

    tree = folder / "root"
    for name, source in ESP.items():
        _write(folder / "esp" / name, (tree / source).read_bytes())
    _write(folder / "esp/EFI/debian/grub.cfg", FIND_ROOT.encode())
    volume = ("-i", f"disk.img@@{esp.offset}")
    host.run("mformat", *volume, "-F", "-T", str(esp.size // gpt.SECTOR), "::", cwd=folder)
    host.run("mcopy", *volume, "-s", "esp/EFI", "::", cwd=folder)
    next(tree.glob("boot/vmlinuz-*")).rename(folder / "vmlinuz")
    next(tree.glob("boot/initrd.img-*")).rename(folder / "initrd")
    (tree / "usr/lib/systemd/boot/efi/systemd-bootx64.efi").rename(folder / "systemd-boot.efi")
    host.run("rm", "-rf", "root", "files", "esp", cwd=folder)


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
