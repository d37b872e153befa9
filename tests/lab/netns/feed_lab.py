"""Hosts in network namespaces around a snooping bridge. The test's own sockets are their applications."""
import os
import socket
import struct
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Iterable, Iterator

from tests.support.agent import Agent, socket_in
from tests.support.bridge import Bridge
from tests.support.harness import Namespace, namespace, require
from tests.support.waiting import wait_until

PORT = 5000
FLUSH_PORT = 5999
SO_RCVBUFFORCE = 33
# In hundredths of a second. A membership lasts for two query intervals and one response time, as IGMP has it.
RESPONSE_TIME = 50
SNOOPING = ("mcast_snooping 1 mcast_igmp_version 3 mcast_query_interval 100 mcast_startup_query_interval 100 "
            f"mcast_query_response_interval {RESPONSE_TIME} mcast_membership_interval {200 + RESPONSE_TIME}")


def _family(group: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in group else socket.AF_INET


def numbered(numbers: Iterable[int], size: int = 64) -> list[bytes]:
    return [struct.pack(">I", number).ljust(size, b".") for number in numbers]


class Listener:
    def __init__(self, receiver: socket.socket) -> None:
        self.socket = receiver
        self._received = 0

    def read(self) -> int:
        """Empties the socket, and gives how many datagrams it has had in all."""
        try:
            while True:
                self.socket.recv(65536, socket.MSG_DONTWAIT)
                self._received += 1
        except BlockingIOError:
            return self._received


class Host:
    def __init__(self, number: int, network: Namespace, bridge: Bridge) -> None:
        self.name, self.link, self.address = f"h{number}", f"link{number}", f"10.20.0.{number}"
        self.network, self._bridge = network, bridge
        self.cleanup = ExitStack()
        bridge.shell(f"ip link add {self.link} up master br0 type veth peer name eth0 netns {network.name} "
                     f"address 52:54:00:00:00:{number:02x}")
        network.run("sh", "-ec", "sysctl -qw net.ipv6.conf.eth0.accept_dad=0 net.ipv6.conf.eth0.router_solicitations=0;"
                    f"ip address add {self.address}/24 dev eth0; ip address add fd20::{number}/64 dev eth0;"
                    "ip link set eth0 up; ip route add 224.0.0.0/4 dev eth0")

    def socket(self, family: int = socket.AF_INET) -> socket.socket:
        """It belongs to this host, and is closed after the test."""
        return self.cleanup.enter_context(socket_in(self.network, family, socket.SOCK_DGRAM))

    def capture(self, folder: Path, *options: object) -> Agent:
        own_name = ("unshare", "--uts", "sh", "-c", f'hostname {self.name} && exec "$@"', "-")
        return self.cleanup.enter_context(Agent(folder / f"{self.name}.pcapng", "--backend", "pcap", "-i", "eth0",
                                                "--name", self.name, *options, prefix=self.network.command(*own_name)))

    def is_member(self, group: str) -> bool:
        return f"port {self.link} grp {group} " in self._bridge.shell("bridge mdb show")

    def listen(self, group: str, buffer: int = 1 << 24, bind: str | None = None) -> Listener:
        """Joins, and returns once the bridge knows."""
        family = _family(group)
        receiver = self.socket(family)
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, buffer)
        receiver.bind((group if bind is None else bind, PORT))
        level, option = ((socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP) if family == socket.AF_INET else
                         (socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP))
        receiver.setsockopt(level, option, socket.inet_pton(family, group) + bytes(4))
        wait_until(lambda: self.is_member(group), f"the bridge to learn of {group}")
        return Listener(receiver)


class FeedLab:
    """h1 sends; h2 and h3 listen."""

    def __init__(self, bridge: Bridge, hosts: list[Host]) -> None:
        self.bridge, self.hosts = bridge, hosts
        self.h1, self.h2, self.h3 = hosts
        self._group_numbers = count(1)
        self._senders: dict[str, socket.socket] = {}

    def new_group(self) -> str:
        return f"239.2.{next(self._group_numbers)}.1"

    @contextmanager
    def recording(self, folder: Path, *options: object, hosts: Iterable[Host] = ()) -> Iterator[None]:
        captures = [host.capture(folder, *options) for host in hosts or self.hosts]
        yield
        for capture in captures:
            capture.stop()

    def send(self, group: str, payloads: Iterable[bytes], pause: float = 0.001) -> None:
        """From one socket for each group. Returns once all has arrived."""
        if group not in self._senders:
            self._senders[group] = self.h1.socket(_family(group))
        # On one core, no datagram can overtake another.
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(cores)])
        try:
            for payload in payloads:
                self._senders[group].sendto(payload, (group, PORT))
                time.sleep(pause)
            for host in (self.h2, self.h3):
                with host.socket() as receiver, self.h1.socket() as sender:
                    receiver.settimeout(60)
                    receiver.bind((host.address, FLUSH_PORT))
                    sender.sendto(b"flush", receiver.getsockname())
                    receiver.recv(64)
        finally:
            os.sched_setaffinity(0, cores)

    def drop(self, host: Host, numbers: Iterable[int]) -> None:
        """The bridge loses the datagrams with these numbers on their way to the host."""
        self.bridge.rule(host.link, f"udp dport {PORT} @th,64,32 {{ {', '.join(map(str, numbers))} }} drop")

    def silence_querier(self) -> None:
        self.bridge.shell("nft 'add table bridge mute;"
                          "add chain bridge mute out { type filter hook output priority 0; };"
                          "add rule bridge mute out ip protocol igmp drop'", undo="nft flush ruleset")

    def reset(self) -> None:
        for host in self.hosts:
            host.cleanup.close()
        self._senders.clear()
        self.bridge.reset()


@contextmanager
def feed_lab() -> Iterator[FeedLab]:
    require("nft", "tc", "bridge", "unshare", root=True)
    with ExitStack() as namespaces:
        bridge = Bridge(namespaces.enter_context(namespace()))
        hosts = [Host(number, namespaces.enter_context(namespace()), bridge) for number in (1, 2, 3)]
        bridge.shell(f"ip link set br0 type bridge {SNOOPING}; ip link set br0 type bridge mcast_querier 1")
        time.sleep(2 * RESPONSE_TIME / 100)  # the bridge floods for one response time, and does not say when it stops
        yield FeedLab(bridge, hosts)
