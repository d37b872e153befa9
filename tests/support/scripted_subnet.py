"""Writes what ibdump would record in a two-level InfiniBand fabric whose SM follows a script.

It is for what a real OpenSM cannot be made to do, and for data packets, which ibsim does not carry.
`python3 -m tests.support.scripted_subnet FILE` writes samples/port-group-limit's capture.
"""
import heapq
import ipaddress
import struct
import sys
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Iterable

SA, DIRECTED = 0x03, 0x81
GET, SET, REPORT, DELETE, GET_RESPONSE, DELETE_RESPONSE = 0x01, 0x02, 0x06, 0x15, 0x81, 0x95
TO_JOIN, TO_CREATE = 0x10083, 0x133F7
FULL, NON_MEMBER, SEND_ONLY, SEND_ONLY_FULL = 1, 2, 4, 8
NO_RESOURCES, INVALID, TOO_FEW_COMPONENTS, UNSUPPORTED = 0x100, 0x200, 0x600, 0x000C
BROADCAST = "ff12:401b:ffff::ffff:ffff"
SM_LID, FIRST_MLID, PERMISSIVE = 1, 0xC000, 0xFFFF
SPINES = 2
MICROSECONDS = 1_000_000


def ipoib_group(number: int) -> str:
    """The MGID of 239.1.0.0 plus `number`."""
    return str(ipaddress.IPv6Address("ff12:401b:ffff::f01:0") + number)


@lru_cache(maxsize=None)
def _packed(address: str) -> bytes:
    return ipaddress.IPv6Address(address).packed


def _mad(management_class: int, method: int, transaction: int, attribute: int, body: bytes,
         status: int = 0, specific: int = 0, modifier: int = 0) -> bytes:
    header = struct.pack(">BBBBHHQH2xI", 1, management_class, 2 if management_class == SA else 1, method,
                         status, specific, transaction, attribute, modifier)
    return (header + body).ljust(256, b"\0")


class Capture:
    def __init__(self) -> None:
        self.records: list[bytes] = []
        self.clock_offset = 0  # microseconds

    def add(self, time: int, slid: int, dlid: int, grh: bytes, transport: bytes) -> None:
        words = (8 + len(grh) + len(transport) + 4) // 4
        packet = struct.pack(">BBHHH", 0, 3 if grh else 2, dlid, words, slid) + grh + transport + bytes(6)
        seconds, fraction = divmod(time + self.clock_offset, MICROSECONDS)
        size = 16 + len(packet)
        self.records.append(struct.pack("<IIIIII", seconds, fraction, size, size, (fraction << 32) // MICROSECONDS,
                                        seconds)
                            + struct.pack(">BBHHH", 21, 4, size, 0, len(packet)) + packet)

    def add_mad(self, time: int, slid: int, dlid: int, mad: bytes) -> None:
        qpn = 0 if mad[1] == DIRECTED else 1
        self.add(time, slid, dlid, b"", struct.pack(">BBHIIII", 0x64, 0, 0xFFFF, qpn, 0, 0x80010000 * qpn, qpn) + mad)

    def save(self, path: Path) -> Path:
        with path.open("wb") as file:
            file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 197))
            file.writelines(self.records)
        return path


@dataclass(eq=False)
class Switch:
    name: str
    guid: int
    route: bytes
    table: dict[int, set[int]] = field(default_factory=dict)
    cables: dict[int, "tuple[Switch | Host, int]"] = field(default_factory=dict)


@dataclass(eq=False)
class Host:
    name: str
    guid: int
    lid: int
    leaf: Switch
    port: int
    mtu: int = 4
    width: int = 2  # 4x; the lanes are QDR
    pkeys: tuple[int, ...] = (0xFFFF,)
    capture: Capture | None = None
    psn: int = 0

    @property
    def gid(self) -> str:
        return str(ipaddress.IPv6Address(0xFE80 << 112 | self.guid))

    @property
    def route(self) -> bytes:
        return self.leaf.route + bytes([self.port])


@dataclass
class Group:
    mlid: int
    members: dict[Host, int] = field(default_factory=dict)


class Subnet:
    """Leaves reach the spines through their ports 1 and 2. The SM is on leaf0's port 3, and routes through spine0."""

    def __init__(self, hosts: int = 6, leaves: int = 3, capacity: int = 1024) -> None:
        self.now = 1_700_000_000 * MICROSECONDS
        self.capacity = capacity
        self.sm = Capture()
        self.routes_itself = True
        self.writes_seen = True
        self.groups: dict[str, Group] = {}
        self.leaves = [Switch(f"leaf{n}", 0x0002C90300B00000 + n, bytes([1, 1, n + 1] if n else [1]))
                       for n in range(leaves)]
        self.spines = [Switch(f"spine{n}", 0x0002C90300C00000 + n, bytes([1, n + 1])) for n in range(SPINES)]
        for down, leaf in enumerate(self.leaves, 1):
            for up, spine in enumerate(self.spines, 1):
                leaf.cables[up], spine.cables[down] = (spine, down), (leaf, up)
        self.hosts = [Host(f"host{n}", 0x0002C90300A00001 + 16 * n, 2 + n, self.leaves[n % leaves], 4 + n // leaves)
                      for n in range(hosts)]
        for host in self.hosts:
            host.leaf.cables[host.port] = (host, 1)
        self._free: list[int] = []
        self._smp_id = 0
        self._sa_id = 0x1000

    def wait(self, seconds: float) -> None:
        self.now += round(seconds * MICROSECONDS)

    def record(self, *hosts: Host) -> None:
        for host in hosts:
            host.capture = Capture()

    def save(self, folder: Path) -> list[Path]:
        """All captures, the SM's first. Each ends with a query, so that it watches to the end."""
        self.wait(2)
        self.sm_info(10**6)
        for host in self.hosts:
            if host.capture:
                self.sa(host, _mad(SA, GET, self._next_id(), 0x01, b""), None)
        return [self.sm.save(folder / "sm.pcap")] + [host.capture.save(folder / f"{host.name}.pcap")
                                                     for host in self.hosts if host.capture]

    def smp(self, route: bytes, method: int, attribute: int, data: bytes, modifier: int = 0) -> None:
        self._smp_id += 1
        for answer in (False, True):
            body = (struct.pack(">8xHH28x", PERMISSIVE, PERMISSIVE)
                    + (data if answer or method == SET else b"").ljust(64, b"\0")
                    + b"\0" + route)
            self.now += 20
            mad = _mad(DIRECTED, GET_RESPONSE if answer else method, self._smp_id, attribute, body, 0x8000 * answer,
                       len(route), modifier)
            self.sm.add_mad(self.now, PERMISSIVE, PERMISSIVE, mad)

    def port_info(self, route: bytes, method: int, host: Host, state: int = 4, number: int = 1,
                  reregister: bool = False) -> None:
        data = struct.pack(">8xQH10xB2xBB2xBB14xB", 0xFE80 << 48, host.lid, 1, host.width, state, 0x40, host.mtu << 4,
                           0x80 * reregister)
        self.smp(route, method, 0x15, data, number)

    def sm_info(self, activity: int) -> None:
        self.smp(b"", GET, 0x20, struct.pack(">Q8xIB", 0x0002C90300A00000, activity, 3))

    def forget_groups(self) -> None:
        self.groups = {BROADCAST: Group(FIRST_MLID)}
        self._free = list(range(FIRST_MLID + 1, FIRST_MLID + self.capacity))

    def start_sm(self) -> None:
        def node_info(route: bytes, node: Switch | Host, port: int) -> None:
            kind, ports = (2, max(node.cables)) if isinstance(node, Switch) else (1, 1)
            self.smp(route, GET, 0x11, struct.pack(">2xBB8xQQ8xB", kind, ports, node.guid, node.guid, port))

        self._smp_id = 0x1233
        self.forget_groups()
        node_info(self.leaves[0].route, self.leaves[0], 3)
        for switch in [self.leaves[0], *self.spines, *self.leaves[1:]]:
            self.smp(switch.route, GET, 0x10, switch.name.encode())
            self.smp(switch.route, GET, 0x12, struct.pack(">4xH", self.capacity))
            for port, (peer, peer_port) in switch.cables.items():
                node_info(switch.route + bytes([port]), peer, peer_port)
        for host in self.hosts:
            self.smp(host.route, GET, 0x10, host.name.encode())
            self.port_info(host.route, SET, host)
            self.smp(host.route, GET, 0x16, b"".join(key.to_bytes(2, "big") for key in host.pkeys))
        self.wait(0.3)

    def _table_block(self, switch: Switch, method: int, mlid: int, position: int) -> None:
        first = mlid & ~31
        masks = [sum(1 << port % 16 for port in switch.table.get(first + n, ()) if port // 16 == position)
                 for n in range(32)]
        self.smp(switch.route, method, 0x1B, struct.pack(">32H", *masks), position << 28 | (first - FIRST_MLID) // 32)

    def write_entry(self, switch: Switch, mlid: int, ports: Iterable[int]) -> None:
        before = switch.table.get(mlid)
        switch.table[mlid] = after = set(ports)
        for position in range(max(switch.cables) // 16 + 1) if before is None else {port // 16
                                                                                    for port in before ^ after}:
            if self.writes_seen:
                self._table_block(switch, SET, mlid, position)

    def read_tables(self, mlid: int) -> None:
        """As a snapshot does, a second after and before anything else."""
        self.wait(1)
        for switch in self.leaves + self.spines:
            for position in range(max(switch.cables) // 16 + 1):
                self._table_block(switch, GET, mlid, position)
        self.wait(1)

    def route(self, group: Group) -> None:
        entries: dict[Switch, set[int]] = {switch: set() for switch in self.leaves + self.spines
                                           if group.mlid in switch.table}
        for host in group.members if len(group.members) > 1 else ():
            entries.setdefault(host.leaf, set()).update((host.port, 1))
            entries.setdefault(self.spines[0], set()).add(host.leaf.cables[1][1])
        for switch, ports in entries.items():
            if ports != switch.table.get(group.mlid):
                self.write_entry(switch, group.mlid, ports)

    def _next_id(self) -> int:
        self._sa_id += 1
        return 7 << 32 | self._sa_id

    def sa(self, host: Host, request: bytes | None, reply: bytes | None, lost: str = "") -> None:
        """`lost` is "request" or "reply"."""
        for mad, slid, dlid, name, places in ((request, host.lid, SM_LID, "request", (host.capture, self.sm)),
                                              (reply, SM_LID, host.lid, "reply", (self.sm, host.capture))):
            for capture in places[:1] if lost == name else places:
                self.now += 10
                if capture and mad:
                    capture.add_mad(self.now, slid, dlid, mad)
            if lost == name:
                return

    def _exchange(self, host: Host, method: int, mask: int, asked: bytes, answered: bytes, status: int,
                  lost: str = "", transaction: int | None = None) -> None:
        transaction = transaction or self._next_id()
        head = struct.pack(">20xH2xQ", 7, mask)
        request = _mad(SA, method, transaction, 0x38, head + asked)
        reply = _mad(SA, DELETE_RESPONSE if method == DELETE else GET_RESPONSE, transaction, 0x38, head + answered,
                     status)
        for _ in range(3 if lost else 1):
            self.sa(host, request, reply, lost)
            self.wait(0.3 if lost else 0.001)

    @staticmethod
    def _record(host: Host, mgid: str, state: int, mlid: int = 0, qkey: int = 0xB1B, mtu: int = 4, rate: int = 7,
                pkey: int = 0xFFFF, sl: int = 0) -> bytes:
        return _packed(mgid) + struct.pack(">QQIHBBHBBIB", 0xFE80 << 48, host.guid, qkey, mlid, 0x80 | mtu, 0, pkey,
                                           0x80 | rate, 0, sl << 28, state)

    def join(self, host: Host, mgid: str, state: int = FULL, *, status: int = 0, lost: str = "", mlid: int = 0,
             transaction: int | None = None, mask: int | None = None, **fields: int) -> None:
        """The script says which joins are refused; `fields` are those of _record()."""
        if mask is None:
            mask = TO_CREATE if state & (FULL | SEND_ONLY_FULL) and mgid != BROADCAST else TO_JOIN
        asked = self._record(host, mgid, state, **fields)
        if status or lost == "request":
            return self._exchange(host, SET, mask, asked, asked, status, lost)
        group = self.groups.get(mgid) or self.groups.setdefault(mgid, Group(mlid or heapq.heappop(self._free)))
        group.members[host] = group.members.get(host, 0) | state
        self._exchange(host, SET, mask, asked, self._record(host, mgid, state, group.mlid, **fields), 0, lost,
                       transaction)
        if self.routes_itself:
            self.route(group)

    def leave(self, host: Host, mgid: str, state: int = FULL) -> None:
        asked = self._record(host, mgid, state)
        group = self.groups.get(mgid)
        if not group or not group.members.get(host, 0) & state:
            return self._exchange(host, DELETE, TO_JOIN, asked, asked, INVALID)
        remaining = group.members.pop(host) & ~state
        if remaining:
            group.members[host] = remaining
        if not any(held & (FULL | SEND_ONLY_FULL) for held in group.members.values()) and mgid != BROADCAST:
            group.members.clear()
            heapq.heappush(self._free, self.groups.pop(mgid).mlid)
        self._exchange(host, DELETE, TO_JOIN, asked, self._record(host, mgid, remaining), 0)
        if self.routes_itself:
            self.route(group)

    def announce_deletion(self, host: Host, mgid: str) -> None:
        notice = struct.pack(">B3xH10x", 0x83, 67) + _packed(mgid)
        self.sa(host, None, _mad(SA, REPORT, self._next_id(), 0x02, bytes(32) + notice))

    def send(self, host: Host, mgid: str, count: int, mlid: int = 0) -> None:
        """Each packet goes where the tables take it; one that loops dies after a few switches."""
        mlid = mlid or self.groups[mgid].mlid
        for _ in range(count):
            self.wait(0.01)
            host.psn += 1
            transport = struct.pack(">BBHIIII", 0x64, 0, 0xFFFF, 0xFFFFFF, host.psn, 0xB1B,
                                    0x48) + host.psn.to_bytes(32, "little")
            grh = struct.pack(">IHBB", 6 << 28, len(transport) + 4, 0x1B, 0) + _packed(host.gid) + _packed(mgid)
            arrivals: list[tuple[Switch | Host, int, int]] = [(host, 0, 0), (host.leaf, host.port, 1)]
            for step, (node, came_in, hops) in enumerate(arrivals):  # no two copies share a stamp
                if isinstance(node, Switch) and hops <= 5:
                    arrivals += [(*node.cables[out], hops + 1) for out in sorted(node.table.get(mlid, ()))
                                 if out != came_in]
                elif isinstance(node, Host) and node.capture:
                    node.capture.add(self.now + step, host.lid, mlid, grh, transport)
        self.wait(0.01)


def one_port_limited() -> Subnet:
    """host1 is stuck at 5 groups, while host2 goes on to 886."""
    subnet = Subnet(hosts=3)
    subnet.start_sm()
    _, limited, free = subnet.hosts
    for number in range(886):
        if number < 8:
            subnet.join(limited, ipoib_group(0x1000 + number), status=NO_RESOURCES if number >= 5 else 0)
        subnet.join(free, ipoib_group(number))
    return subnet


if __name__ == "__main__":
    one_port_limited().sm.save(Path(sys.argv[1]))
