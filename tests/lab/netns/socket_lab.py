"""A sender and a receiving host on one cable. The test's own sockets are the programs, and what they get is the truth.

The receiver has the feed on eth0, and a second netdev, eth1, on which nothing arrives.
"""
import random
import socket
import struct
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Iterable, Iterator

from tests.lab.netns.feed_lab import SO_RCVBUFFORCE, Listener
from tests.support.agent import Agent, socket_in
from tests.support.harness import Namespace, namespace, require
from tests.support.host_records import records
from tests.support.waiting import wait_until

PORT = 24017
WITHOUT_PROBES = ("setpriv", "--bounding-set", "-bpf,-perfmon,-sys_admin")
MCAST_JOIN_GROUP, MCAST_BLOCK_SOURCE, MCAST_JOIN_SOURCE_GROUP = 42, 43, 46
ETH0, ETH1 = 10, 11  # their indexes


def _storage(address: str) -> bytes:
    if ":" in address:
        return (struct.pack("H6x", socket.AF_INET6) + socket.inet_pton(socket.AF_INET6, address)).ljust(128, b"\0")
    return (struct.pack("H2x", socket.AF_INET) + socket.inet_aton(address)).ljust(128, b"\0")


def _checksum(data: bytes) -> int:
    return 0xffff - (int.from_bytes(data + bytes(len(data) % 2), "big") % 0xffff or 0xffff) or 0xffff


class Program(Listener):
    def join(self, group: str, source: str | None = None, netdev: int = ETH0, option: int | None = None) -> "Program":
        level = socket.IPPROTO_IPV6 if ":" in group else socket.IPPROTO_IP
        request = struct.pack("I4x", netdev) + _storage(group) + (_storage(source) if source else b"")
        self.socket.setsockopt(level, option or (MCAST_JOIN_SOURCE_GROUP if source else MCAST_JOIN_GROUP), request)
        return self


class SocketLab:
    def __init__(self, sender: Namespace, host: Namespace, cleanup: ExitStack, ipv6: bool, probes: bool) -> None:
        self.sender, self.host, self.cleanup, self.ipv6, self.probes = sender, host, cleanup, ipv6, probes
        self.family = socket.AF_INET6 if ipv6 else socket.AF_INET
        self.group, self.other_group, self.any = ("ff35::8001", "ff35::8002", "::") if ipv6 else (
            "232.1.1.1", "232.1.1.2", "0.0.0.0")
        self.source, self.address, self.stranger = (f"fd20::{n}" if ipv6 else f"10.20.0.{n}" for n in (1, 2, 9))
        self._dice = random.Random(1)
        self._senders: dict[str, socket.socket] = {}
        quiet = "sysctl -qw net.ipv6.conf.default.accept_dad=0 net.ipv6.conf.default.router_solicitations=0"
        sender.run("sh", "-c", quiet)
        self.shell(f"""{quiet} net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0; ip -batch - <<E
            link add eth0 index {ETH0} up type veth peer name eth0 index {ETH0 + 10} netns {sender.name}
            link add eth1 index {ETH1} up type veth peer name stub index {ETH1 + 10} netns {sender.name}
            address add 10.20.0.2/24 dev eth0
            address add fd20::2/64 dev eth0
            address add 10.21.0.2/24 dev eth1\nE""")
        sender.run("sh", "-ec", """ip -batch - <<E
            link set eth0 up
            link set stub up
            address add 10.20.0.1/24 dev eth0
            address add 10.20.0.9/24 dev eth0
            address add 10.99.0.1/32 dev eth0
            address add fd20::1/64 dev eth0 nodad
            address add fd20::9/64 dev eth0 nodad\nE""")
        wait_until(lambda: "ff00::/8" in sender.run("ip", "-6", "route", "show", "table", "local", "dev", "eth0")
                   and "state UP" in host.run("ip", "link", "show", "eth0"), "the cable")

    def shell(self, script: str) -> str:
        return self.host.run("sh", "-ec", script)

    def firewall(self, rule: str, hook: str = "input") -> None:
        table = "netdev guard" if "ingress" in hook else "inet guard"
        self.shell(f"nft 'add table {table}; add chain {table} in {{ type filter hook {hook} priority 0; }};"
                   f"add rule {table} in {rule}'")

    def program(self, address: str | None = None, port: int | None = PORT, buffer: int = 1 << 22) -> Program:
        receiver = self.cleanup.enter_context(socket_in(self.host, self.family, socket.SOCK_DGRAM))
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, buffer)
        if port is not None:
            receiver.bind((address or self.any, port))
        return Program(receiver)

    def sending_socket(self, source: str, kind: int = socket.SOCK_DGRAM) -> socket.socket:
        made = self.cleanup.enter_context(socket_in(self.sender, self.family, kind, socket.IPPROTO_UDP))
        made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        made.bind((source, 0))
        return made

    def send(self, count: int, size: int = 100, *, to: str | None = None, port: int = PORT,
             source: str | None = None) -> None:
        self.send_each((self._dice.randbytes(8).ljust(size, b".") for _ in range(count)), to, port, source)

    def send_each(self, payloads: Iterable[bytes], to: str | None = None, port: int = PORT,
                  source: str | None = None) -> None:
        """A veth hands each datagram to the other host's kernel before the call returns."""
        source = source or self.source
        if source not in self._senders:
            self._senders[source] = self.sending_socket(source)
        for payload in payloads:
            self._senders[source].sendto(payload, (to or self.group, port))
            time.sleep(0.0005)

    def send_damaged(self, sizes: Iterable[int], every: int) -> None:
        raw = self.sending_socket(self.source, socket.SOCK_RAW)
        addresses = b"".join(socket.inet_pton(self.family, one) for one in (self.source, self.group))
        for number, size in enumerate(sizes):
            payload = self._dice.randbytes(8).ljust(size, b".")
            header = struct.pack(">HHH", 4000, PORT, 8 + size)
            right = _checksum(addresses + struct.pack(">HH", 17, 8 + size) + header + payload)
            checksum = right if number % every else right % 0xfff0 + 7
            raw.sendto(header + struct.pack(">H", checksum) + payload, (self.group, 0))

    def prefix(self) -> list[str]:
        return self.host.command(*(() if self.probes else WITHOUT_PROBES))

    @contextmanager
    def recording(self, path: Path) -> Iterator[None]:
        with Agent(path, "--backend", "pcap", "-i", "eth0", "--name", "h2", prefix=self.prefix()) as agent:
            yield
            agent.stop()
        assert {one.active for one in records(path, "tap_status", tap="drops")} == {self.probes}, agent.messages()

    @contextmanager
    def recording_sender(self, path: Path) -> Iterator[None]:
        with Agent(path, "--backend", "pcap", "-i", "eth0", "--name", "h1", prefix=self.sender.command()) as agent:
            yield
            agent.stop()


@contextmanager
def socket_lab(ipv6: bool = False, probes: bool = True) -> Iterator[SocketLab]:
    require("nft", "tc", "setpriv", root=True)
    with ExitStack() as cleanup:
        yield SocketLab(cleanup.enter_context(namespace()), cleanup.enter_context(namespace()), cleanup, ipv6, probes)
