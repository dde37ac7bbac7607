"""Copies of the guest's RAM, or of one process's, in a file."""

from underwatch.dump.acquire import Dump, dump
from underwatch.dump.formats import FORMATS
from underwatch.dump.process import ProcessDump, dump_process

__all__ = ["FORMATS", "Dump", "ProcessDump", "dump", "dump_process"]
