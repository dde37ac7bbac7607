"""Makes a manifest from programs' files. It runs none of them, and not their loader either."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from underwatch.elf import PF_X
from underwatch.errors import UnderwatchError
from underwatch.paths import AnyPath, locate
from underwatch.trust.manifest import Destination, Manifest, Program, read_manifest
from underwatch.units import PAGE_SIZE

_USUAL_FOLDERS = (
    *("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu"),
    *("/lib64", "/usr/lib64", "/lib", "/usr/lib"),
)


class _Elf:
    def __init__(self, root: Path, name: PurePosixPath) -> None:
        self.name, self.path = name, locate(root, name)
        self.needs: list[str] = []
        self.folders: list[str] = []
        self.loader: str | None = None
        try:
            self._data = self.path.read_bytes()
            self._read(ELFFile(io.BytesIO(self._data)))  # type: ignore[no-untyped-call,unused-ignore]
        except OSError as error:
            raise UnderwatchError(
                f"cannot read {name} ({error.strerror}): check the path"
            ) from None
        except (ELFError, ValueError, OverflowError):
            is_script = self._data.startswith(b"#!")
            remedy = "a script is data: trust its interpreter" if is_script else "check the path"
            raise UnderwatchError(f"{name} is no x86-64 ELF program: {remedy}") from None
        origin = PurePosixPath("/", self.path.relative_to(root)).parent
        self.folders = [
            each.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", str(origin))
            for each in self.folders
        ]

    def _read(self, file: Any) -> None:
        self._segments = [each.header for each in file.iter_segments("PT_LOAD")]
        is_whole = all(each.p_offset + each.p_filesz <= len(self._data) for each in self._segments)
        if file["e_machine"] != "EM_X86_64" or file.elfclass != 64 or not self._segments:
            raise ValueError
        if not is_whole or self._segments[0].p_offset != 0:
            raise ValueError
        self._header = self._segments[0].p_vaddr
        self.entry = file["e_entry"] - self._header
        for segment in file.iter_segments("PT_INTERP"):
            self.loader = segment.get_interp_name()
        for tag in (tag for each in file.iter_segments("PT_DYNAMIC") for tag in each.iter_tags()):
            self.needs += [tag.needed] if hasattr(tag, "needed") else []
            paths: str = getattr(tag, "runpath", "") or getattr(tag, "rpath", "")
            self.folders += filter(None, paths.split(":"))

    def pages(self, flags: int = 0) -> dict[int, bytes]:
        """Linux maps whole pages of the file, and clears the rest of one where zeros follow."""
        digests = {}
        for each in self._segments:
            start, end = each.p_offset - each.p_offset % PAGE_SIZE, each.p_offset + each.p_filesz
            if each.p_flags & flags == flags and each.p_filesz:
                data = self._data[
                    start : end if each.p_memsz > each.p_filesz else end + -end % PAGE_SIZE
                ]
                for index, at in enumerate(range(0, len(data), PAGE_SIZE)):
                    digest = hashlib.sha256(
                        data[at : at + PAGE_SIZE].ljust(PAGE_SIZE, b"\0")
                    ).digest()
                    digests[(each.p_vaddr - self._header) // PAGE_SIZE + index] = digest
        return digests

    def code(self) -> list[bytes]:
        return list(self.pages(PF_X).values())


def _system_folders(root: Path) -> Iterator[str]:
    for file in sorted(locate(root, PurePosixPath("/etc/ld.so.conf.d")).glob("*.conf")):
        lines = (line.partition("#")[0].strip() for line in file.read_text("latin-1").splitlines())
        yield from (line for line in lines if line.startswith("/"))
    yield from _USUAL_FOLDERS


def _libraries(root: Path, program: _Elf, more: Iterable[AnyPath]) -> list[_Elf]:
    given = [*filter(None, [program.loader]), *more]
    found = {Path(each).name: _Elf(root, _name_in(root, each)) for each in given}
    for user in (queue := [program, *found.values()]):
        for name in (name for name in user.needs if name not in found):
            folders = (*user.folders, *program.folders, *_system_folders(root))
            places = (PurePosixPath(folder, name) for folder in folders)
            if not (place := next((each for each in places if locate(root, each).is_file()), None)):
                raise UnderwatchError(
                    f"{user.name} needs {name}, which is in no usual folder: give it with --library"
                )
            found[name] = _Elf(root, place)
            queue.append(found[name])
    return list(found.values())


def _name_in(root: Path, path: AnyPath) -> PurePosixPath:
    return PurePosixPath(Path(path).absolute() if root == Path("/") else Path("/", path))


def build_manifest(
    programs: Iterable[AnyPath],
    *,
    root: AnyPath = "/",
    libraries: Iterable[AnyPath] = (),
    destinations: Iterable[str] | None = None,
) -> Manifest:
    """Paths lie below `root`. Each program may also run `libraries`, which it opens itself."""
    limits = None if destinations is None else list(map(Destination.parse, destinations))
    manifest, top, more = Manifest(), Path(root).resolve(), list(libraries)
    for path in programs:
        file = _Elf(top, _name_in(top, path))
        code = {str(each.name): each.code() for each in _libraries(top, file, more)}
        program = Program(file.name.name, file.entry, file.pages(), file.code(), [*code], limits)
        manifest.add(Manifest([program], code))
    return manifest


def _is_manifest(path: AnyPath) -> bool:
    try:
        with Path(path).open("rb") as file:
            return not file.read(4).startswith((b"\x7fELF", b"#!"))
    except OSError:
        return False


def choose_manifest(files: Iterable[AnyPath]) -> Manifest:
    """For --trust, which takes manifests and programs of this host alike."""
    manifest = Manifest()
    for file in files:
        manifest.add(read_manifest(file) if _is_manifest(file) else build_manifest([file]))
    return manifest


def files_needed(files: Iterable[AnyPath]) -> dict[str, Path]:
    """What a guest needs to run the programs among them, by its own paths."""
    needed, top = {}, Path("/")
    for program in (_Elf(top, _name_in(top, each)) for each in files if not _is_manifest(each)):
        needed[f"/usr/local/bin/{program.name.name}"] = program.path
        needed |= {str(each.name): each.path for each in (program, *_libraries(top, program, ()))}
    return needed
