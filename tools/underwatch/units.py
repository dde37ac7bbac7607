"""The sizes that the guest's hardware fixes."""

SECTOR = 512
PAGE_SIZE = 4096
SECTORS_A_PAGE = PAGE_SIZE // SECTOR
MIB = 1 << 20
WORD = 1 << 64  # One more than a register holds.
