"""Builds pcapng files block by block, as other tools might have written them. Times are in microseconds."""
import ipaddress
import struct
from pathlib import Path
from typing import Any, Iterable

from tests.support import packets

EPOCH = 1_700_000_000 * 10**6
OURS = {"name": "events", "description": "mcscope: ours"}


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _block(kind: int, body: bytes, options: dict[int, bytes] | None = None) -> bytes:
    body = _padded(body) + b"".join(struct.pack("<HH", code, len(value)) + _padded(value)
                                    for code, value in (options or {}).items() if value)
    size = struct.pack("<I", len(body) + 12)
    return struct.pack("<I", kind) + size + body + size


def _interface(name: str = "", description: str = "", link: int = 1) -> bytes:
    return _block(1, struct.pack("<II", link, 65535), {2: name.encode(), 3: description.encode()})


def section(*interfaces: dict[str, Any]) -> bytes:
    header = _block(0x0a0d0d0a, struct.pack("<IHHq", 0x1a2b3c4d, 1, 0, -1))
    return header + b"".join(_interface(**interface) for interface in interfaces)


def packet(interface: int, time: int, data: bytes, options: dict[int, bytes] | None = None, length: int = 0) -> bytes:
    head = struct.pack("<5I", interface, *divmod(EPOCH + time, 2**32), len(data), length or len(data))
    return _block(6, head + data, options)


def frames(interface: int, timed: Iterable[tuple[int, bytes]], options: dict[int, bytes] | None = None) -> bytes:
    return b"".join(packet(interface, time, data, options) for time, data in timed)


def statistics(interface: int, dropped: int) -> bytes:
    return _block(5, struct.pack("<IQ", interface, 0), {5: struct.pack("<Q", dropped)})


def write(path: Path, *blocks: bytes) -> Path:
    path.write_bytes(b"".join(blocks))
    return path


def record(kind: int, fields: dict[int, bytes]) -> bytes:
    body = b"".join(struct.pack(">BH", number, len(value)) + value for number, value in fields.items())
    return packets.ethernet(bytes(6), 0x88b5, b"mcsc" + struct.pack(">BxHH", 1, kind, len(body)) + body)


def capture_start(vantage: int = 0, point: str = "") -> bytes:
    return record(1, {1: point.encode(), 7: bytes([vantage])})


def capture_end() -> bytes:
    return record(2, {3: b"\1"})


def infiniband(psn: int) -> bytes:
    """A datagram to a group, from its LRH on."""
    rest = packets.transport(psn) + struct.pack(">I", psn).ljust(64, b".") + bytes(4)
    gids = b"".join(ipaddress.IPv6Address(gid).packed for gid in ("fe80::1", "ff12:401b:ffff::1"))
    grh = struct.pack(">IHBB", 6 << 28, len(rest), 0x1b, 1) + gids
    return struct.pack(">BBHHH", 0, 3, 0xc000, (48 + len(rest)) // 4, 1) + grh + rest + bytes(2)


def erf(data: bytes, lost: int = 0, port: int = 0) -> bytes:
    return struct.pack(">8xBBHHH", 21, 4 | port, 16 + len(data), lost, len(data)) + data
