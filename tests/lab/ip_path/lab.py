"""Links, each a Linux bridge, and hosts with real sockets on them. Routers come from routers.py."""
import itertools
import os
import random
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator

from tests.lab.netns.feed_lab import Listener
from tests.support.agent import Agent, socket_in
from tests.support.bridge import Tcpdump
from tests.support.harness import SAMPLES, Namespace, namespace, require
from tests.support.waiting import wait_until

PORT = 5000
FLUSH_PORT = 5999
SO_RCVBUFFORCE = 33
IP_ADD_SOURCE_MEMBERSHIP = 39
QUIET = "sysctl -qw net.ipv6.conf.default.accept_dad=0 net.ipv6.conf.default.router_solicitations=0"


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Host:
    """Host N on link L is 10.30.L.N and fd30:L::N. Its gateway is number 254."""

    def __init__(self, lab: "IpLab", number: int, link: int, behind: "Host | None" = None) -> None:
        self.name, self.port, self._lab = f"h{number}", f"port{number}", lab
        self.addresses = {socket.AF_INET: f"10.30.{link}.{number}", socket.AF_INET6: f"fd30:{link}::{number}"}
        self.network = lab.cleanup.enter_context(namespace())
        self.shell(QUIET)
        device = f"address 52:54:00:30:00:{number:02x} netns {self.network.name}"
        if behind:
            behind.shell(f"ip link add link eth0 name guest0 {device} type macvlan")
            self.shell("ip link set guest0 name eth0")
        else:
            lab.shell(f"ip link add {self.port} up master br{link} type veth peer name eth0 {device}")
        self.shell(f"ip address add 10.30.{link}.{number}/24 dev eth0;"
                   f"ip address add fd30:{link}::{number}/64 dev eth0; ip link set eth0 up;"
                   f"ip route add default via 10.30.{link}.254; ip route add default via fd30:{link}::254")

    def shell(self, script: str) -> str:
        return self.network.run("sh", "-ec", script)

    def socket(self, address: str) -> socket.socket:
        return self._lab.cleanup.enter_context(socket_in(self.network, family_of(address), socket.SOCK_DGRAM))

    def listen(self, group: str, source: "Host | None" = None) -> Listener:
        family, receiver = family_of(group), self.socket(group)
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 24)
        receiver.bind((group, PORT))
        request = socket.inet_pton(family, group) + bytes(4)
        if source:
            receiver.setsockopt(socket.IPPROTO_IP, IP_ADD_SOURCE_MEMBERSHIP,
                                request + socket.inet_aton(source.addresses[family]))
        elif family == socket.AF_INET:
            receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
        else:
            receiver.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, request)
        time.sleep(0.1)  # the kernel sends its report a few ticks later, and does not say when
        return Listener(receiver)


class Feed:
    """Its payloads differ, and hold no counter."""

    _seeds = itertools.count()

    def __init__(self, sender: Host, group: str, hops: int = 1, size: int = 40) -> None:
        self.sender, self.group, self.size, self.sent = sender, group, size, 0
        self._dice = random.Random(next(self._seeds))
        self._socket = sender.socket(group)
        if family_of(group) == socket.AF_INET:
            self._socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, hops)
        else:
            self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, hops)

    def send(self, count: int, pause: float = 0.01) -> None:
        for _ in range(count):
            self._socket.sendto(self._dice.randbytes(8).ljust(self.size, b"."), (self.group, PORT))
            self.sent += 1
            time.sleep(pause)

    def send_until(self, condition: Callable[[], object], what: str, patience: float = 60) -> None:
        def step() -> object:
            self.send(2, pause=0.05)
            return condition()
        wait_until(step, what, patience)

    def flush(self, receiver: Host) -> None:
        """A datagram there and back, which cannot overtake the feed."""
        with receiver.socket(self.group) as far, self.sender.socket(self.group) as near:
            far.settimeout(120)
            near.settimeout(120)
            far.bind((receiver.addresses[family_of(self.group)], FLUSH_PORT))
            near.sendto(b"flush", far.getsockname())
            far.sendto(*far.recvfrom(64))
            near.recv(64)


class IpLab:
    def __init__(self, network: Namespace, links: int) -> None:
        self.network = network
        self.cleanup = ExitStack()
        self.shell(QUIET)
        for link in range(1, links + 1):
            self.shell(f"ip link add br{link} up address 52:54:00:30:{link:02x}:fd type bridge mcast_snooping 0")

    def shell(self, script: str) -> str:
        return self.network.run("sh", "-ec", script)

    def snoop(self, interval: float) -> None:
        """Link 1 gets a snooping switch that is its querier. Returns once it has stopped flooding."""
        ticks = round(interval * 100)
        self.shell(f"ip link set br1 type bridge mcast_snooping 1 mcast_query_interval {ticks} "
                   f"mcast_startup_query_interval {ticks} mcast_query_response_interval 50 "
                   f"mcast_membership_interval {2 * ticks + 50}; ip link set br1 type bridge mcast_querier 1")
        time.sleep(1)  # it floods for one response time, and does not say when it stops

    def forwards(self, host: Host, group: str) -> bool:
        return f"port {host.port} grp {group} " in self.shell("bridge mdb show")

    @contextmanager
    def recording(self, folder: Path, *hosts: Host) -> Iterator[None]:
        """Each host is recorded twice, into FOLDER/agent and FOLDER/tcpdump."""
        with ExitStack() as running:
            for tool in ("agent", "tcpdump"):
                (folder / tool).mkdir()
            for host in hosts:
                own_name = ("unshare", "--uts", "sh", "-c", f'hostname {host.name} && exec "$@"', "-")
                agent = running.enter_context(Agent(folder / "agent" / f"{host.name}.pcapng", "--backend", "pcap", "-i",
                                                    "eth0", prefix=host.network.command(*own_name)))
                running.callback(agent.stop)
                running.callback(Tcpdump(host.network, "eth0", folder / "tcpdump" / f"{host.name}.pcap", "").stop)
            yield


@contextmanager
def ip_lab(links: int = 1) -> Iterator[IpLab]:
    require("nft", "bridge", "unshare", "tcpdump", root=True)
    with namespace() as network:
        lab = IpLab(network, links)
        with lab.cleanup:
            yield lab


def wire_causes(report: Any, point: str) -> Any:
    """Of the one stream at the point."""
    (row,) = (row for row in report["deliveries"] if (row["point"], row["place"]) == (point, "wire"))
    return row["causes"]


def keep_as_sample(name: str, folder: Path) -> None:
    if os.environ.get("MCSCOPE_WRITE_SAMPLES"):
        (SAMPLES / name).mkdir(exist_ok=True)
        for capture in folder.iterdir():
            subprocess.run(["zstd", "-qf19", capture, "-o", SAMPLES / name / f"{capture.name}.zst"], check=True)
