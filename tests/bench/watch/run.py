"""The CPU time of a watch on a healthy feed, beside tcpdump's for writing the same feed to /dev/null."""
import os
import signal
import subprocess
import time
from contextlib import ExitStack

from tests.bench.capture.run import medians
from tests.bench.report import result
from tests.bench.watch.feed import fast_feed
from tests.support.agent import Link
from tests.support.harness import namespace
from tests.support.watch import Watch

RATE = 300_000
WARM_UP, SECONDS = 3, 5


def cost(link: Link, pid: int) -> float:
    """Seconds of CPU time for each packet. Ended threads count too."""
    def packets() -> int:
        return int(link.network.run("cat", f"/sys/class/net/{link.name}/statistics/rx_packets"))

    def used() -> float:
        return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid() names the process's clock

    with fast_feed(link, RATE):
        time.sleep(WARM_UP)
        first, before = packets(), used()
        time.sleep(SECONDS)
        return (used() - before) / (packets() - first)


def ours(link: Link, *arguments: str) -> float:
    with Watch("-i", link.name, "--backend", "pcap", *arguments, prefix=link.network.command()) as watch:
        figure = cost(link, watch.process.pid)
        watch.stop()
        assert watch.lines() == [], watch.lines()
    return figure


def tcpdump(link: Link) -> float:
    command = link.network.command("tcpdump", "-Z", "root", "-B", 32768, "-i", link.name, "-w", "/dev/null")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as peer:
        assert peer.stderr and "listening" in peer.stderr.readline()
        figure = cost(link, peer.pid)
        peer.send_signal(signal.SIGINT)
        assert "\n0 packets dropped" in peer.communicate()[1]
    return figure


def main() -> None:
    if os.geteuid() != 0:
        print("watch: not measured, as it needs root")
        return
    with namespace() as network, ExitStack() as cleanup:
        port = Link(network, "port", cleanup)
        theirs, *mine = medians(lambda: tcpdump(port), lambda: ours(port, "--no-taps"), lambda: ours(port))
    for work, used in zip(("watch --no-taps", "watch"), mine):
        result(f"{work}, of tcpdump's CPU per packet", f"{used * 1e9:.0f} and {theirs * 1e9:.0f} ns", used / theirs,
               at_most=1)


if __name__ == "__main__":
    main()
