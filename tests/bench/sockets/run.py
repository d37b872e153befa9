"""What the socket taps cost while a firewall drops 300,000 datagrams a second, and while nothing happens."""
import ctypes
import os
import platform
import re
import socket
import struct
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from tests.bench.report import result
from tests.lab.netns.socket_lab import PORT, socket_lab
from tests.support.agent import Agent

RATE = 300_000
SECONDS = 3
SEGMENTS = 50
UDP_SEGMENT = 103


@contextmanager
def timed_probes() -> Iterator[None]:
    """The kernel times its BPF programs for as long as this descriptor is open."""
    bpf, enable_stats = {"x86_64": 321, "aarch64": 280}[platform.machine()], 32
    descriptor = ctypes.CDLL(None).syscall(bpf, enable_stats, struct.pack("I", 0), 4)
    assert descriptor >= 0, "the kernel cannot time BPF programs"
    try:
        yield
    finally:
        os.close(descriptor)


def usage(agent: Agent) -> tuple[int, int, int]:
    """The nanoseconds of the taps' thread, and the probes' nanoseconds and runs."""
    process = Path(f"/proc/{agent.process.pid}")
    (taps,) = (task for task in process.glob("task/*") if (task / "comm").read_text() == "mcscope-taps\n")
    info = "".join(path.read_text() for path in process.glob("fdinfo/*"))
    probes, runs = (sum(map(int, re.findall(rf"{name}:\s*(\d+)", info))) for name in ("run_time_ns", "run_cnt"))
    return int((taps / "schedstat").read_text().split()[0]), probes, runs


def flood(sender: socket.socket, group: str) -> None:
    began = time.monotonic()
    for batch in range(RATE * SECONDS // SEGMENTS):
        sender.sendto(bytes(64 * SEGMENTS), (group, PORT))
        if batch % 20 == 0:
            time.sleep(max(0.0, began + batch * SEGMENTS / RATE - time.monotonic()))


def main() -> None:
    with socket_lab() as lab, timed_probes():
        lab.firewall(f"udp dport {PORT} drop")
        lab.program().join(lab.group)
        lab.sender.run("ethtool", "-K", "eth0", "tx-udp-segmentation", "off")
        sender = lab.sending_socket(lab.source)
        sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 64)
        with Agent("/dev/null", "--backend", "pcap", "-i", "eth0", prefix=lab.prefix()) as agent:
            flood(sender, lab.group)  # the first drop makes the agent read the reasons' names
            first, began = usage(agent), time.monotonic()
            flood(sender, lab.group)
            second, seconds = usage(agent), time.monotonic() - began
            time.sleep(SECONDS)
            third = usage(agent)
            agent.stop()
    thread, probes, runs = (after - before for before, after in zip(first, second))
    assert runs >= RATE * SECONDS, f"the probe saw only {runs} drops"
    result("all taps at 300,000 dropped datagrams a second",
           f"{probes / runs:.0f} ns a drop; the taps' thread {thread / seconds / 1e7:.2f}%; "
           f"{RATE * SECONDS / seconds:,.0f} drops a second",
           (probes / runs * RATE + thread / seconds) / 1e7, "%cpu", at_most=5)
    result("all taps on a quiet host", f"of which the probes {(third[1] - second[1]) / SECONDS / 1e7:.3f}%",
           (third[0] - second[0] + third[1] - second[1]) / SECONDS / 1e7, "%cpu", at_most=0.5)


if __name__ == "__main__":
    main()
