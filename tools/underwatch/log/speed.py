"""How long bytes take on a serial cable."""

BITS_PER_BYTE = 10  # Start, eight of data, stop.


def seconds_for(size: int, baud: int) -> float:
    return size * BITS_PER_BYTE / baud
