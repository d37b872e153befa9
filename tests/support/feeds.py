"""Builds the packets of feeds."""
import struct
import zlib
from typing import Iterable

from tests.support.packets import udp
from tests.support.pcap import Frame

START = 1_800_000_000 * 10**9
GROUP = "239.1.1.1"


def mold(first: int, count: int, session: bytes = b"SESSION001") -> bytes:
    """A count of 0 is a heartbeat, and 0xffff the session's end."""
    blocks = (struct.pack(">HcQ", 9, b"A", first + n) for n in range(count % 0xffff))
    return session + struct.pack(">QH", first, count) + b"".join(blocks)


def iex(first: int, count: int) -> bytes:
    blocks = b"".join(struct.pack("<HQ", 8, first + n) for n in range(count))
    return struct.pack("<BxHIIHH3Q", 1, 0x8004, 1, 77, len(blocks), count, first * 10, first, START + first) + blocks


def rtp(number: int, ssrc: int = 7, ticks: int = 48) -> bytes:
    return struct.pack(">HHIIQ", 0x8060, number % 2**16, number * ticks % 2**32, ssrc, number)


def transport_stream(first: int, count: int = 7) -> bytes:
    """Its packets take turns among three PIDs."""
    return b"".join(struct.pack(">BHB180xI", 0x47, 256 + n % 3, 0x10 | n // 3 % 16, n)
                    for n in range(first, first + count))


def frame(seconds: float, payload: bytes, group: str = GROUP, port: int = 5000) -> Frame:
    return Frame(START + round(seconds * 1e9), udp(group, port, payload))


def paced(payloads: Iterable[bytes], group: str = GROUP, pause: float = 0.001, start: float = 0) -> list[Frame]:
    return [frame(start + n * pause, payload, group) for n, payload in enumerate(payloads)]


def without(frames: list[Frame], *indexes: int) -> list[Frame]:
    return [each for index, each in enumerate(frames) if index not in indexes]


def merged(*lists: list[Frame]) -> list[Frame]:
    return sorted((each for frames in lists for each in frames), key=lambda each: each.time)


def with_metamako(original: Frame, port: int, time: int, extension: bytes = b"") -> Frame:
    data = original.data.ljust(60, b"\0")
    base = struct.pack(">IIBHB", *divmod(time, 10**9), 3 if extension else 1, 1, port)
    return Frame(original.time, data + struct.pack("<I", zlib.crc32(data)) + extension + base)


def with_arista(original: Frame, time: int) -> Frame:
    header = struct.pack(">HHBBII", 0xd28b, 1, 0, 0x10, *divmod(time, 10**9))
    return Frame(original.time, original.data[:12] + header + original.data[12:])
