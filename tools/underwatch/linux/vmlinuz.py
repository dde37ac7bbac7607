"""The profile of a kernel from its file, with no guest."""

import bz2
import io
import lzma
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import lz4.block
import zstandard
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from underwatch.linux.errors import WrongImageError
from underwatch.linux.kallsyms import DIGITS
from underwatch.linux.profile import Profile, extract
from underwatch.linux.symbols import KERNEL_MAP
from underwatch.paths import AnyPath
from underwatch.units import SECTOR

# The x86 boot protocol: Documentation/arch/x86/boot.rst in Linux.
_SETUP_HEADER = struct.Struct("<497xB16x4s66xII")

_ELF_MAGIC = b"\x7fELF"
_LZ4_MAGIC = b"\x02\x21\x4c\x18"
_LZ4_BLOCK = 8 << 20
_MAX_UNPACKED = 512 << 20


class Image:
    """A kernel as it is linked. The file is a vmlinuz (bzImage) or a vmlinux (ELF)."""

    def __init__(self, path: AnyPath) -> None:
        try:
            data = Path(path).read_bytes() if Path(path).is_file() else None
        except OSError:
            data = None
        if data is None:
            raise WrongImageError(f"{path} is no readable file: check the path")
        try:
            self.elf = data if data.startswith(_ELF_MAGIC) else _unpack(data)
            self._segments = _segments(self.elf)
        except _DAMAGE as error:
            raise WrongImageError(
                f"{path} is no usable x86-64 Linux image ({error}): give a vmlinuz or vmlinux file"
            ) from None

    def read(self, address: int, size: int) -> bytes:
        data = bytearray(size)
        for start, content in self._segments:
            low, high = max(address, start), min(address + size, start + len(content))
            if low < high:
                data[low - address : high - address] = content[low - start : high - start]
        return bytes(data)

    def search(self, pattern: bytes) -> Iterator[int]:
        for start, content in self._segments:
            for match in re.finditer(re.escape(pattern), content):
                yield start + match.start()


def read_vmlinuz(path: AnyPath) -> Profile:
    """Its `.symbols`, with the addresses of System.map, and its `.types`."""
    image = Image(path)
    return extract(image.read, image.search(DIGITS))


def _segments(elf: bytes) -> list[tuple[int, memoryview]]:
    file = ELFFile(io.BytesIO(elf))
    segments = [
        (segment["p_vaddr"], memoryview(elf)[segment["p_offset"] :][: segment["p_filesz"]])
        for segment in file.iter_segments("PT_LOAD")
        if segment["p_vaddr"] >= KERNEL_MAP
    ]
    if file["e_machine"] != "EM_X86_64" or not segments:
        raise ValueError("it is another kind of program")
    return segments


def _unpack(image: bytes) -> bytes:
    sectors, magic, offset, size = _SETUP_HEADER.unpack_from(image.ljust(_SETUP_HEADER.size))
    if magic != b"HdrS":
        raise ValueError("it has no boot header")
    start = (sectors + 1) * SECTOR + offset
    if start + size > len(image):
        raise ValueError("it is cut short")
    for magic, unpack in _FORMATS.items():
        if image.startswith(magic, start):
            return unpack(image[start : start + size])
    raise ValueError("its compression is none of gzip, bzip2, LZMA, XZ, LZ4 and Zstandard")


def _unpack_lz4(packed: bytes) -> bytes:
    """The legacy framing, which the library lacks: blocks with their sizes, then the total."""
    data, at = bytearray(), len(_LZ4_MAGIC)
    while at + 4 < len(packed) and len(data) < _MAX_UNPACKED:
        size = int.from_bytes(packed[at : at + 4], "little")
        data += lz4.block.decompress(packed[at + 4 : at + 4 + size], _LZ4_BLOCK)
        at += 4 + size
    return bytes(data)


def _unpack_zstd(packed: bytes) -> bytes:
    size = min(int.from_bytes(packed[-4:], "little"), _MAX_UNPACKED)
    return zstandard.ZstdDecompressor().stream_reader(packed[:-4]).read(size)


def _unpack_lzma(packed: bytes) -> bytes:
    return lzma.LZMADecompressor().decompress(packed, _MAX_UNPACKED)


_FORMATS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": lambda packed: zlib.decompressobj(wbits=31).decompress(packed, _MAX_UNPACKED),
    b"BZh": lambda packed: bz2.BZ2Decompressor().decompress(packed, _MAX_UNPACKED),
    b"\x5d\0\0": _unpack_lzma,
    b"\xfd7zXZ": _unpack_lzma,
    _LZ4_MAGIC: _unpack_lz4,
    b"\x28\xb5\x2f\xfd": _unpack_zstd,
}
_DAMAGE = (
    ELFError,
    OSError,
    OverflowError,
    ValueError,
    lz4.block.LZ4BlockError,
    lzma.LZMAError,
    zlib.error,
    zstandard.ZstdError,
)
