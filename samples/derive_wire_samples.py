"""Makes the Capture and Wire samples that are edits of samples/healthy: python3 -m samples.derive_wire_samples"""
import struct
from pathlib import Path

from tests.support import pcap
from tests.support.pcap import Frame

SAMPLES = Path(__file__).resolve().parent


def first_forty(frames: list[Frame]) -> list[Frame]:
    return [frame for frame in frames if (frame.psn or 0) < 40]


def derive(code: str, everywhere: pcap.Edit = list, **by_point: pcap.Edit) -> Path:
    return pcap.edited(SAMPLES / "healthy", SAMPLES / code, lambda frames: everywhere(first_forty(frames)), **by_point)


def swap_twenty(frames: list[Frame]) -> list[Frame]:
    overtaker = next(frame for frame in frames if frame.psn == 21)
    moved = [Frame(overtaker.time + 50_000, frame.data) if frame.psn == 20 else frame for frame in frames]
    return sorted(moved, key=lambda frame: frame.time)


def queued(frames: list[Frame]) -> list[Frame]:
    """A queue fills to 80 ms behind PSN 12, stands, and drains by PSN 34."""
    drained = next(frame.time for frame in frames if frame.psn == 34)

    def delay(frame: Frame) -> float:
        psn = frame.psn or 0
        return min(0.08, 0.04 * (psn - 12), 0.8 * (drained - frame.time) / 1e9) if 12 < psn < 34 else 0

    return sorted((frame.later(delay(frame)) for frame in frames), key=lambda frame: frame.time)


def write_with_drops(path: Path, frames: list[Frame], dropped: range) -> None:
    """A pcapng file whose packet after the hole carries the drop count, as capture cards write it."""
    def block(kind: int, body: bytes) -> bytes:
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    data = block(0x0a0d0d0a, struct.pack("<IHHq", 0x1a2b3c4d, 1, 0, -1)) + block(1, struct.pack("<II", 1, 0))
    for frame in (frame for frame in frames if frame.psn not in dropped):
        options = struct.pack("<HHQI", 4, 8, len(dropped), 0) if frame.psn == dropped.stop else b""
        size = len(frame.data)
        header = struct.pack("<5I", 0, *divmod(frame.time // 1000, 1 << 32), size, size)
        data += block(6, header + frame.data + bytes(-size % 4) + options)
    path.write_bytes(data)


def main() -> None:
    derive("reordered", h3=swap_twenty)
    derive("delayed", h3=queued)
    derive("psn-gap", lambda frames: [frame for frame in frames if frame.psn not in range(10, 15)])
    derive("corrupt-packet", h3=lambda frames: [f.patched(80, b"\x5a") if f.psn == 12 else f for f in frames])

    receiver = derive("capture-duplicate") / "h3.pcap"
    twice = [pcap.cooked2(frame.later(delay), interface) for frame in pcap.read(receiver)
             for interface, delay in ((2, 0), (5, 4e-6))]
    pcap.write(receiver, twice, link=276)

    receiver = derive("capture-loss") / "h3.pcap"
    write_with_drops(receiver.with_suffix(".pcapng"), pcap.read(receiver), range(10, 15))
    receiver.unlink()


if __name__ == "__main__":
    main()
