"""The parts of a program that describe a task, for both `names` and `ps`."""

from underwatch.linux.btf import Btf
from underwatch.linux.errors import UnsupportedKernelError
from underwatch.programs import LOAD_SIZES, Label, Program, Variable

MAX_PATH = 1024
MAX_DEPTH = 40  # The program cannot loop, so each component of a path takes 11 instructions.
DELETED = b" (deleted)"

_COMM_SIZE = 16


class TaskProgram(Program):
    """A program that knows the kernel's types. `field` overwrites `scratch` unless given `to`."""

    def __init__(self, types: Btf) -> None:
        super().__init__()
        self.types = types
        self.scratch = self.variable()

    def field(self, base: Variable, name: str, path: str, to: Variable | None = None) -> Variable:
        member = self.types.member(name, path)
        if member.bit_size or (size := self.types.size(member.type)) not in LOAD_SIZES:
            raise UnsupportedKernelError(
                f"the kernel's `{name}` has no number in `{path}`: see docs/kernel.md"
            )
        return self.load(base, member.offset, size, to=self.scratch if to is None else to)

    def keep(self, base: Variable, name: str, path: str) -> Variable:
        """Loads a field into a variable of its own."""
        return self.field(base, name, path, self.variable())

    def put_field(self, base: Variable, name: str, path: str) -> None:
        self.put_number(self.field(base, name, path))

    def put_identity(self, task: Variable) -> None:
        """Puts pid, ppid, uid and name."""
        self.put_field(task, "task_struct", "tgid")
        self.put_field(self.field(task, "task_struct", "real_parent"), "task_struct", "tgid")
        self.put_field(self.field(task, "task_struct", "real_cred"), "cred", "uid")
        comm = self.add(task, self.types.offset("task_struct", "comm"), to=self.scratch)
        self.put_string(comm, _COMM_SIZE)

    def put_path(self, file: Variable, deleted_at: int | None = None) -> None:
        """Puts what the kernel's `d_path` gives, if `deleted_at` is the address of `DELETED`."""
        dentry, size = self.keep(file, "file", "f_path.dentry"), self.variable()
        mount = self.keep(file, "file", "f_path.mnt")
        if deleted_at is not None:
            linked = Label()
            self.skip_unless_equal(self.load_link(dentry), self.zero, linked)
            self.set(deleted_at, to=self.scratch)
            self.set(len(DELETED), to=size)
            self.place(linked)
        self.put_bytes(self.scratch, size, MAX_PATH)
        self.prepend_path(dentry, mount, self.variable(), size, MAX_DEPTH)

    def prepend_name(self, dentry: Variable, size: Variable) -> None:
        self.field(dentry, "dentry", "d_name.len", size)
        self.prepend(self.field(dentry, "dentry", "d_name.name"), size, MAX_PATH)

    def prepend_path(
        self, dentry: Variable, mount: Variable, root: Variable, size: Variable, depth: int
    ) -> None:
        """For a dentry and a vfsmount. It overwrites all four variables."""
        self.add(mount, -self.types.offset("mount", "mnt"), to=mount)
        self.field(mount, "mount", "mnt.mnt_root", root)
        in_tree, done = Label(), Label()

        # A memfd is its own parent, and lies in no tree.
        self.skip_unless_equal(self.field(dentry, "dentry", "d_parent"), dentry, in_tree)
        self.skip_if_equal(dentry, root, in_tree)
        self.prepend_name(dentry, size)
        self.skip(done)
        self.place(in_tree)

        below_root = Label()
        for _ in range(depth):
            leave_mount = Label()
            self.skip_if_equal(dentry, root, leave_mount)
            self.place(below_root)
            self.prepend_name(dentry, size)
            self.field(dentry, "dentry", "d_parent", dentry)
            self.skip_unless_equal(dentry, root, below_root := Label())
            self.place(leave_mount)
            self.skip_if_equal(self.field(mount, "mount", "mnt_parent"), mount, done)
            self.field(mount, "mount", "mnt_mountpoint", dentry)
            self.add(self.scratch, 0, to=mount)
            self.field(mount, "mount", "mnt.mnt_root", root)
        self.place(below_root)
        self.mark_truncated()
        self.place(done)

    def load_link(self, dentry: Variable) -> Variable:
        """Gives 0 if the file has been deleted."""
        return self.field(dentry, "dentry", "d_hash.pprev")
