"""ibsim carries no data packets, so these are generated: each goes wherever the switches' real tables take it."""
import struct
import time
import zlib
from collections import Counter
from ipaddress import IPv6Address
from pathlib import Path

from tests.lab.opensm import mads
from tests.lab.opensm.lab import SM_LID, Lab
from tests.lab.opensm.topology import HOSTS, PEERS, Port, gid_of

_QPN = 0x48
_SPACING_NS = 100_000
_HOP_NS = 200
_MOST_LAPS = 2  # InfiniBand has no hop count within a subnet; a real loop never ends
_ERF = 197


def arrivals(tables: dict[str, dict[int, set[int]]], sender: str, mlid: int) -> list[tuple[str, int]]:
    """The host and the number of hops for each copy that the switches deliver."""
    copies = []
    crossed: Counter[Port] = Counter()
    moving = [(PEERS[sender, 1], 1)]
    while moving:
        (node, entry), hops = moving.pop(0)
        if node in HOSTS:
            copies.append((node, hops))
            continue
        crossed[node, entry] += 1
        if crossed[node, entry] <= _MOST_LAPS:
            exits = sorted(tables[node].get(mlid, set()) - {entry})
            moving += [(PEERS[node, port], hops + 1) for port in exits if (node, port) in PEERS]
    return copies


def _packet(slid: int, dlid: int, grh: bytes, transport: bytes) -> bytes:
    lrh = struct.pack(">BBHHH", 0, 3 if grh else 2, dlid, (8 + len(grh) + len(transport) + 4) // 4, slid)
    # The ICRC counts as ones whatever a switch or router may change.
    route = b"\xff" * 8 + b"\x6f\xff\xff\xff" + grh[4:7] + b"\xff" + grh[8:] if grh else b"\xf0" + lrh[1:]
    icrc = zlib.crc32(route + transport[:4] + b"\xff" + transport[5:])
    return lrh + grh + transport + struct.pack("<I2x", icrc)


def _datagram(pkey: int, qpn: int, psn: int, qkey: int, source_qpn: int, payload: bytes) -> bytes:
    return struct.pack(">BxHIIII", 0x64, pkey, qpn, psn, qkey, source_qpn) + payload


class Wires:
    """What a capture on each host's link would hold: its real SA MADs, and the generated packets."""

    def __init__(self, lab: Lab, *hosts: str) -> None:
        """The hosts join the broadcast group, as IPoIB does, and begin with a packet to it."""
        self._lab = lab
        self._lids = lab.lids()
        self._frames: dict[str, list[tuple[int, bytes]]] = {host: [] for host in hosts}
        self._psns: Counter[str] = Counter()
        self._broadcast_mlid = [lab.join(host, mads.BROADCAST)[0].mlid for host in hosts][0]
        self._broadcast()

    def send(self, sender: str, mgid: str, mlid: int, count: int, *, sweep: bool = True) -> Counter[str]:
        """Returns how many copies reached each host. A sweep first lets OpenSM finish its routes."""
        if sweep:
            self._lab.sweep()
        copies = arrivals(self._lab.tables(), sender, mlid)
        group = IPv6Address(mgid).packed
        for _ in range(count):
            psn = self._psns[sender]
            self._psns[sender] += 1
            transport = _datagram(int.from_bytes(group[4:6], "big"), 0xffffff, psn, mads.IPOIB_QKEY, _QPN,
                                  f"message {psn} of {sender}".encode().ljust(32))
            grh = struct.pack(">IHBB16s16s", 6 << 28, len(transport) + 4, 0x1b, 0, IPv6Address(gid_of(sender)).packed,
                              group)
            packet = _packet(self._lids[sender], mlid, grh, transport)
            now = time.time_ns()
            for host, hops in [(sender, 0), *copies]:
                self._frames.get(host, []).append((now + hops * _HOP_NS, packet))
            time.sleep(_SPACING_NS / 1e9)
        return Counter(host for host, _ in copies for _ in range(count))

    def save(self) -> list[Path]:
        """Ends with another broadcast, and writes HOST.pcap in ibdump's format."""
        self._broadcast()
        paths = []
        for host, frames in self._frames.items():
            lid = self._lids[host]
            for reply in self._lab.replies[host]:
                request = reply.request[:8] + reply.mad[8:16] + reply.request[16:]  # with the whole transaction ID
                for at, mad, ends in (reply.sent, request, (lid, SM_LID)), (reply.received, reply.mad, (SM_LID, lid)):
                    transport = _datagram(0xffff, 1, 0, 0x8001_0000, 1, mad.ljust(256, b"\0"))
                    frames.append((at, _packet(*ends, b"", transport)))
            paths.append(self._lab.folder / f"{host}.pcap")
            paths[-1].write_bytes(struct.pack("<IHH8xII", 0xa1b23c4d, 2, 4, 65535, _ERF) +
                                  b"".join(_record(*frame) for frame in sorted(frames)))
        return paths

    def _broadcast(self) -> None:
        self.send(next(iter(self._frames)), mads.BROADCAST, self._broadcast_mlid, 1)


def _record(at: int, packet: bytes) -> bytes:
    seconds, nanoseconds = divmod(at, 10**9)
    size = 16 + len(packet)
    erf = struct.pack("<II", (nanoseconds << 32) // 10**9, seconds) + struct.pack(">BBHHH", 21, 4, size, 0, len(packet))
    return struct.pack("<IIII", seconds, nanoseconds, size, size) + erf + packet
