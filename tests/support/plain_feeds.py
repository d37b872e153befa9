"""UDP streams without numbers, as two captures `a` and `b` show them."""
import random
import struct
from pathlib import Path
from typing import Any, Iterable

from tests.support import packets, pcap
from tests.support.harness import analyze
from tests.support.pcap import Frame

START = 1_800_000_000 * 10**9


def noise(count: int, size: int = 40, header: bytes = b"") -> list[bytes]:
    dice = random.Random(1)
    return [header + dice.randbytes(size) for _ in range(count)]


def feed(payloads: Iterable[bytes], spacing: float, ip_ids: bool = False) -> list[Frame]:
    """With some jitter, as a real sender has."""
    dice = random.Random(2)
    return [Frame(START + round((index + dice.random() / 4) * spacing * 1e9), packets.udp("239.9.9.9", 5000, payload))
            .patched(18, struct.pack(">H", ip_ids * index % 65536)) for index, payload in enumerate(payloads)]


def in_order(frames: Iterable[Frame]) -> list[Frame]:
    return sorted(frames, key=lambda frame: frame.time)


def compare(folder: Path, a: Iterable[Frame], b: Iterable[Frame], *arguments: str, snap: int = 262144) -> Any:
    pcap.write(folder / "a.pcap", a)
    pcap.write(folder / "b.pcap", [frame.later(5e-5) for frame in b], snap=snap)
    return analyze(folder, *arguments)


def counts(report: Any, point: str) -> dict[str, int]:
    """The point's only row, without its zeros."""
    (row,) = [row for row in report["deliveries"] if row["point"] == point]
    keys = ("received", "missing", "not_member", "unknown", "duplicated", "reordered")
    return {key: row[key] for key in keys if row[key]}
