"""The memory that the client shares with a task: eight mailboxes of 1,024 bytes.

A mailbox's first byte says that it is full, and NUL-terminated text follows. There are no locks:
a sender sets the flag last, and a receiver clears it last.
"""

import mmap
from enum import IntEnum

CHANNEL_BYTES = 1024
SEGMENT_BYTES = 8 * CHANNEL_BYTES


class Channel(IntEnum):
    CONTROL = 0
    HEARTBEAT = 4
    STATUS = 5
    TRICKLE_UP = 6


def send(memory: mmap.mmap, channel: Channel, text: str) -> bool:
    """Post `text`, unless the last message is still unread."""
    flag = channel * CHANNEL_BYTES
    if memory[flag]:
        return False
    message = text.encode("ascii") + b"\0"
    memory[flag + 1 : flag + 1 + len(message)] = message
    memory[flag] = 1
    return True


def receive(memory: mmap.mmap, channel: Channel) -> str:
    """Take the waiting message, or return nothing."""
    flag = channel * CHANNEL_BYTES
    if not memory[flag]:
        return ""
    message = memory[flag + 1 : flag + CHANNEL_BYTES].partition(b"\0")[0]
    memory[flag] = 0
    return message.decode("ascii", errors="replace")
