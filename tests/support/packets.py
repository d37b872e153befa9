"""Builds Ethernet frames, and reads and writes classic pcap files."""
import ipaddress
import struct
import zlib
from pathlib import Path
from typing import Iterable, Iterator

SENDER_MAC = bytes.fromhex("525400000001")
GROUP = "239.1.1.1"


def _checksum(data: bytes) -> bytes:
    total = sum(struct.unpack(f">{len(data) // 2}H", data))
    return struct.pack(">H", 0xffff - (total % 0xffff or 0xffff))


def ethernet(destination: bytes, ethertype: int, payload: bytes) -> bytes:
    return destination + SENDER_MAC + struct.pack(">H", ethertype) + payload


def tagged(frame: bytes, vlan: int, pcp: int = 0, ethertype: int = 0x8100) -> bytes:
    return frame[:12] + struct.pack(">HH", ethertype, pcp << 13 | vlan) + frame[12:]


def ip(destination: str, protocol: int, payload: bytes) -> bytes:
    """From 10.0.0.1 or fd00::1."""
    address = ipaddress.ip_address(destination)
    mac = bytes.fromhex("525400000099")
    if address.version == 6:
        header = struct.pack(">IHBB", 6 << 28, len(payload), protocol, 64) + ipaddress.ip_address("fd00::1").packed
        mac = b"\x33\x33" + address.packed[12:] if address.is_multicast else mac
        return ethernet(mac, 0x86dd, header + address.packed + payload)
    header = struct.pack(">BBHHHBBH4B", 0x45, 0, 20 + len(payload), 0, 0x4000, 64, protocol, 0, 10, 0, 0, 1)
    header += address.packed
    mac = b"\x01\x00\x5e" + (int(address) & 0x7fffff).to_bytes(3, "big") if address.is_multicast else mac
    return ethernet(mac, 0x0800, header[:10] + _checksum(header) + header[12:] + payload)


def udp(destination: str, port: int, payload: bytes) -> bytes:
    return ip(destination, 17, struct.pack(">4H", 50000, port, 8 + len(payload), 0) + payload)


def icrc(frame: bytes) -> bytes:
    """Of an untagged RoCEv2 frame."""
    covered = bytearray(frame[14:-4])
    if covered[0] >> 4 == 6:
        covered[0] |= 0x0f
    for variant in (1, 2, 3, 7, 46, 47, 52) if covered[0] >> 4 == 6 else (1, 8, 10, 11, 26, 27, 32):
        covered[variant] = 0xff
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + covered))


def transport(psn: int, qpn: int = 0xffffff, opcode: int = 0x64) -> bytes:
    """The BTH, and for a datagram the DETH."""
    return struct.pack(">BBHII", opcode, 0, 0xffff, qpn, psn) + (struct.pack(">II", 0x1234567, 17) * (opcode == 0x64))


def roce(psn: int, destination: str = GROUP, payload: bytes | None = None, qpn: int = 0xffffff,
         opcode: int = 0x64) -> bytes:
    """By default 130 bytes to a group."""
    payload = struct.pack(">I", psn).ljust(64, b".") if payload is None else payload
    frame = udp(destination, 4791, transport(psn, qpn, opcode) + payload + bytes(4))
    return frame[:-4] + icrc(frame)


def stream(first: int, end: int, size: int = 130) -> list[bytes]:
    return [roce(psn, payload=struct.pack(">I", psn).ljust((size - 66) // 4 * 4, b".")) for psn in range(first, end)]


def write_pcap(path: Path, frames: Iterable[bytes]) -> Path:
    path.write_bytes(struct.pack("<IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, 65535, 1) +
                     b"".join(struct.pack("<4I", 1, 0, len(frame), len(frame)) + frame for frame in frames))
    return path


def read_pcap(path: Path) -> Iterator[tuple[float, bytes]]:
    data = path.read_bytes()
    unit = {0xa1b2c3d4: 1e-6, 0xa1b23c4d: 1e-9}[struct.unpack_from("<I", data)[0]]
    at = 24
    while at < len(data):
        seconds, fraction, held = struct.unpack_from("<3I", data, at)
        yield seconds + fraction * unit, data[at + 16:at + 16 + held]
        at += 16 + held
