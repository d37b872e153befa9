"""Runs `mcscope capture` on a veth pair, and feeds it frames."""
import ctypes
import json
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Iterable, Sequence

from tests.support.harness import MCSCOPE, Namespace
from tests.support.waiting import wait_until


class Agent:
    """A capture that is live once this is made. As a context manager, it never outlives the test."""

    def __init__(self, path: Path | str, *arguments: object, prefix: Sequence[object] = (), **options: Any) -> None:
        self.path = Path(path)
        self._log = tempfile.NamedTemporaryFile("a")
        command = [*prefix, MCSCOPE, "capture", "-w", path, "--json", *arguments]
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=self._log, **options)
        try:
            wait_until(lambda: "Capturing on" in self.messages() or self.process.poll() is not None, self.messages)
            assert "Capturing on" in self.messages(), self.messages()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def messages(self) -> str:
        return Path(self._log.name).read_text()

    def wait(self, status: int = 0) -> Any:
        """The totals, once it has ended with that status."""
        output = self.process.communicate(timeout=120)[0]
        assert self.process.returncode == status, self.messages()
        return json.loads(output)

    def stop(self, number: int = signal.SIGINT) -> Any:
        self.process.send_signal(number)
        return self.wait()

    def pause(self) -> None:
        """Returns once none of its threads runs."""
        self.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: all(stat.read_text().rpartition(") ")[2].startswith("T")
                               for stat in Path(f"/proc/{self.process.pid}/task").glob("*/stat")), "the agent to stop")

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)


def socket_in(network: Namespace, family: int, kind: int, protocol: int = 0) -> socket.socket:
    def make() -> socket.socket:
        with open(f"/run/netns/{network.name}") as handle:
            assert ctypes.CDLL(None).setns(handle.fileno(), 0) == 0
        return socket.socket(family, kind, protocol)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


class Link:
    """A veth pair that is silent by itself: `name` is a host's port, and its peer stands for the switch."""

    SOURCES = {
        "auto": ["-i", "{}"],
        "pcap": ["-i", "{}", "--backend", "pcap"],
        "dpdk": ["-i", "{}", "--backend", "dpdk"],
        "af_xdp": ["--backend", "dpdk", "--dpdk-args", "--no-huge --no-pci --vdev net_af_xdp0,iface={}"],
        "net_pcap": ["--backend", "dpdk", "--dpdk-args", "--no-huge --no-pci --vdev net_pcap0,iface={}"],
    }

    def __init__(self, network: Namespace, name: str, cleanup: ExitStack, mac: str = "52:54:00:00:00:99") -> None:
        self.network, self.name, self.peer, self.cleanup = network, name, f"{name}-peer", cleanup
        network.run("sh", "-ec", "sysctl -qw net.ipv6.conf.default.disable_ipv6=1;"
                    f"ip link add name {name} address {mac} type veth peer name {self.peer};"
                    f"ip link set {name} up; ip link set {self.peer} up")
        self._sockets = {end: cleanup.enter_context(socket_in(network, socket.AF_PACKET, socket.SOCK_RAW))
                         for end in (name, self.peer)}
        for end, bound in self._sockets.items():
            bound.bind((end, 0))
        self.wait_for("UP")

    def wait_for(self, state: str) -> None:
        wait_until(lambda: all(f"state {state}" in self.network.run("ip", "link", "show", end)
                               for end in (self.name, self.peer)), f"{self.name} to be {state}")

    def capture(self, path: Path | str, *arguments: object, source: str = "pcap",
                prefix: Sequence[object] = ()) -> Agent:
        chosen = [word.format(self.name) for word in self.SOURCES[source]]
        start = partial(Agent, path, *chosen, "--name", self.name, *arguments, prefix=self.network.command(*prefix))
        try:
            return self.cleanup.enter_context(start())
        except AssertionError as failure:
            # net_af_packet names its fanout group by pid XOR ifindex, so two agents may by chance choose the same.
            if "PACKET_FANOUT" not in str(failure):
                raise
            return self.cleanup.enter_context(start())

    def _put(self, end: str, frames: Iterable[bytes]) -> None:
        sender = self._sockets[end]
        sender.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)  # forgets that the link was once down
        for frame in frames:
            sender.send(frame)

    def deliver(self, frames: Iterable[bytes]) -> None:
        """To the host."""
        self._put(self.peer, frames)

    def send(self, frames: Iterable[bytes]) -> None:
        """From the host."""
        self._put(self.name, frames)
