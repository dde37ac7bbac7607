"""The encrypted share, with Debian's Samba as the server. It runs in the guest, on loopback."""

import hashlib
import random

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from tests.boot.disk.images import tool
from tests.boot.guest import catch_up, machine_with_programs, of_type, sh
from tests.boot.hardware import device

KEY = hashlib.sha256(b"the key of this test").digest()
SENTENCE = b"the server must not read this. "
SETTINGS = """
[global]
map to guest = bad user
guest account = root
smb ports = 445
load printers = no
disable spoolss = yes
[files]
path = /srv
guest ok = yes
read only = no
"""
START = f"""
mkdir -p /srv /mnt/share /var/log/samba /var/lib/samba/private /var/cache/samba /run/samba
mount {device(1)} /srv; ip link set lo up; /usr/sbin/smbd -D -s /smb.conf
echo /bin/modprobe > /proc/sys/kernel/modprobe; modprobe cifs
until netstat -ltn | grep -q :445; do sleep 0.2; done
"""
MOUNT = "mount -t cifs //127.0.0.1/files /mnt/share -o sec=none,ip=127.0.0.1"


def as_documented(inode, data):
    info = b"underwatch share 1" + inode.to_bytes(8, "little")
    key = HKDF(hashes.SHA256(), 32, None, info).derive(KEY)
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).decryptor().update(data)


@pytest.mark.full
@pytest.mark.parametrize("release", ["6.12", "6.1"])
def test_the_server_holds_only_ciphertext_and_the_guest_reads_plaintext(tmp_path, release):
    plain = SENTENCE * 3000 + random.Random(1).randbytes(70_001)
    files = {"smb.conf": SETTINGS.encode(), "plain": plain, "share.key": KEY.hex().encode()}
    files["policy.toml"] = b'[[share]]\nserver = "127.0.0.1"\nkey_file = "share.key"\n'
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    tool("mke2fs", "-q", "-t", "ext4", disk := tmp_path / "server.img", "16M")
    copies = [(tmp_path / name, f"/{name}") for name in ("smb.conf", "plain")]
    options = {"policy": tmp_path / "policy.toml", "disk": disk, "package": "samba"}
    with machine_with_programs(kernel=release, cpus=2, copy=copies, **options) as machine:
        sh(machine, START + MOUNT)
        sh(machine, "cd /mnt/share; cp /plain a; printf XYZ | dd of=a bs=3 seek=1111 conv=notrunc")
        sh(machine, "cd /mnt/share; echo tail >> a; mv a b; cp b c; truncate -s 8192 holes; cd /")
        expected = plain[:3333] + b"XYZ" + plain[3336:] + b"tail\n"
        for cache in ("strict", "none"):
            sh(machine, f"umount /mnt/share; {MOUNT},cache={cache}")
            assert [machine.read_file(f"/mnt/share/{name}") for name in "bc"] == [expected] * 2
        assert machine.read_file("/mnt/share/holes") == bytes(8192)
        stored = {
            int(sh(machine, f"stat -c %i /srv/{n}")): machine.read_file(f"/srv/{n}") for n in "bc"
        }
        sh(machine, "umount /mnt/share; sync")
        catch_up(machine)
        assert of_type(machine.events, "alert") == []
        with machine.paused():
            assert [*machine.physical.search(KEY, 0, 1 << 32)] == []
    assert [as_documented(*each) for each in stored.items()] == [expected] * 2
    image = disk.read_bytes()
    assert SENTENCE not in image
    assert all(data[:1024] in image for data in stored.values())
