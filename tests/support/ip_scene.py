"""Made-up IP networks: what each host's tcpdump would hold, for IPv4 or IPv6, with addresses drawn from a seed."""
import ipaddress
import random
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from tests.support import pcap

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
START = 1_700_000_000


@dataclass(frozen=True)
class Node:
    name: str
    mac: bytes
    address: Address
    local: Address  # from which it speaks IGMP, MLD and PIM


def _sum(data: bytes) -> int:
    data += bytes(len(data) % 2)
    return 0xffff - (sum(struct.unpack(f">{len(data) // 2}H", data)) % 0xffff or 0xffff)


class Scene:
    """`src` sends to `group`; `h2` is the host in question; `gateway` is its router and querier."""

    def __init__(self, seed: int, version: int, routed: bool = False) -> None:
        self.random, self.version = random.Random(seed), version
        self._files: dict[str, list[pcap.Frame]] = {}
        self._subnets = self.random.sample(range(1, 250), 3)
        self._numbers = iter(self.random.sample(range(1, 250), 20))
        self.group, self.other_group = (self._pick("239.{}.7.{}", "ff15::{:x}:{:x}", self.random.randrange(250))
                                        for _ in range(2))
        self.src = self.node("src", 1 if routed else 0)
        self.h2, self.gateway, self.far = self.node("h2"), self.node("gateway"), self.node("far", 2)
        self.port = self.random.randrange(20000, 30000)

    def _pick(self, four: str, six: str, subnet: int) -> Address:
        return ipaddress.ip_address((four if self.version == 4 else six).format(subnet, next(self._numbers)))

    def node(self, name: str, subnet: int = 0) -> Node:
        address = self._pick("10.{}.0.{}", "fd00:{:x}::{:x}", self._subnets[subnet])
        local = address if self.version == 4 else ipaddress.ip_address(f"fe80::{address.packed[-1]:x}")
        return Node(name, b"\x02" + self.random.randbytes(5), address, local)

    def add(self, at: Node, time: float, mac: bytes, source: Address, destination: Address, protocol: int,
            payload: bytes, hops: int = 1, to: bytes = b"", fragment: tuple[int, int, bool] | None = None) -> None:
        """A `fragment` is its ID, its offset, and whether more follow."""
        number, offset, more = fragment or (0, 0, False)
        if self.version == 4:
            header = struct.pack(">BBHHHBBH", 0x45, 0, 20 + len(payload), number, more << 13 | offset // 8, hops,
                                 protocol, 0) + source.packed + destination.packed
            packet = b"\x08\x00" + header[:10] + struct.pack(">H", _sum(header)) + header[12:] + payload
        else:
            if fragment:
                protocol, payload = 44, struct.pack(">BBHI", protocol, 0, offset | more, number) + payload
            packet = (b"\x86\xdd" + struct.pack(">IHBB", 6 << 28, len(payload), protocol, hops) + source.packed +
                      destination.packed + payload)
        to = to or (b"\x01\x00\x5e" + destination.packed[1:] if self.version == 4 else b"33" + destination.packed[12:])
        self._files.setdefault(at.name, []).append(pcap.Frame(START * 10**9 + round(time * 1e9), to + mac + packet))

    def udp(self, source: Address, destination: Address, data: bytes) -> bytes:
        datagram = struct.pack(">4H", 40000, self.port, 8 + len(data), 0) + data
        check = _sum(source.packed + destination.packed + struct.pack(">HH", 17, len(datagram)) + datagram)
        return datagram[:6] + struct.pack(">H", check or 0xffff) + data

    def talk(self, host: Node, *times: float, peer: Node | None = None, routers: int = 2) -> None:
        """Unicast, there and back through the gateway."""
        far = (peer or self.far).address
        for time in times:
            self.add(host, time, host.mac, host.address, far, 17, self.udp(host.address, far, b"?"), 64,
                     self.gateway.mac)
            self.add(host, time + 0.001, self.gateway.mac, far, host.address, 17, self.udp(far, host.address, b"!"),
                     64 - routers, host.mac)

    def report(self, host: Node, time: float, kind: str, group: Address | None = None) -> None:
        """IGMPv3 or MLDv2, as h2 sees it."""
        record = struct.pack(">BBH", {"answer": 2, "leave": 3, "join": 4}[kind], 0, 0) + (group or self.group).packed
        self._control(host, time, "224.0.0.22", "ff02::16",
                      struct.pack(">BBHHH", 0x22 if self.version == 4 else 143, 0, 0, 0, 1) + record)

    def query(self, time: float, interval: int) -> None:
        start = struct.pack(">BBH4x", 0x11, 10, 0) if self.version == 4 else struct.pack(">BBHH18x", 130, 0, 0, 1000)
        self._control(self.gateway, time, "224.0.0.1", "ff02::1", start + struct.pack(">BBH", 2, interval, 0))

    def _control(self, node: Node, time: float, four: str, six: str, message: bytes, protocol: int = 0) -> None:
        self.add(self.h2, time, node.mac, node.local, ipaddress.ip_address(four if self.version == 4 else six),
                 protocol or (2 if self.version == 4 else 58), message)

    def pim(self, router: Node, time: float, upstream: Node | None = None, prune: bool = False,
            group: Address | None = None, wildcard: bool = False) -> None:
        """A hello, or with `upstream` a join or prune."""
        family = bytes([1 if self.version == 4 else 2, 0])
        bits = self.group.max_prefixlen
        message = b"\x20\0\0\0" if not upstream else (
            b"\x23\0\0\0" + family + upstream.local.packed + struct.pack(">BBH", 0, 1, 210) +
            family + bytes([0, bits]) + (group or self.group).packed + struct.pack(">HH", not prune, prune) +
            family + bytes([7 if wildcard else 4, bits]) + (self.far if wildcard else self.src).address.packed)
        self._control(router, time, "224.0.0.13", "ff02::d", message, 103)

    def feed(self, times: list[float], forwarders: Callable[[float], list[Node]], hops: int = 32,
             routers: int = 0) -> None:
        """Each of a time's `forwarders` brings a copy to h2."""
        for time in times:
            datagram = self.udp(self.src.address, self.group, self.random.randbytes(24))
            self.add(self.src, time, self.src.mac, self.src.address, self.group, 17, datagram, hops)
            for copy, node in enumerate(forwarders(time), 1):
                self.add(self.h2, time + copy * 5e-5, node.mac, self.src.address, self.group, 17, datagram,
                         hops - routers)

    def times(self, start: float, end: float) -> list[float]:
        """Between 40 and 200, at a nearly even pace."""
        count = self.random.randrange(40, 200)
        return [start + (end - start) * (index + self.random.random() / 2) / count for index in range(count)]

    def save(self, folder: Path) -> Path:
        for name, frames in self._files.items():
            pcap.write(folder / f"{name}.pcap", sorted(frames, key=lambda frame: frame.time))
        return folder
