"""How soon `watch --hosts` tells of a loss that 20 of 50 hosts share. Each is a network namespace with real sshd."""
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.bench.report import result
from tests.lab.netns.cluster import GROUP, Cluster
from tests.lab.netns.steady_feed import SteadyFeed, lose_marked, steady_feed
from tests.support.served_watch import ServedWatch

HOSTS, RATE, LOST = 50, 200, 25
HIT = range(11, 31)
REBOOTED = "node20"


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def delay_of_a_loss(watcher: ServedWatch, feed: SteadyFeed) -> float:
    """From its first message until its incident is printed."""
    known = len(watcher.alarms("began"))
    began = time.monotonic()
    feed.send(LOST, marked=True)
    watcher.wait_until(lambda: len(watcher.alarms("began")) > known)
    delay = time.monotonic() - began
    watcher.wait_until(lambda: len(watcher.alarms("ended")) > known)
    points = [f"node{number}" for number in HIT]
    assert [alarm[:2] for alarm in watcher.alarms("began")[known:]] == [("fabric-loss", points)], watcher.lines()
    assert watcher.alarms("ended")[known:] == [("fabric-loss", points, LOST)], watcher.lines()
    return delay


def main() -> None:
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        folder = Path(name)
        cluster = Cluster(folder, cleanup, HOSTS)
        for host in list(cluster.nodes)[1:]:
            cluster.join(host)
        lose_marked(cluster.bridge, [f"p{number}" for number in HIT])
        feed = cleanup.enter_context(steady_feed(cluster.nodes["node01"], cluster.sender_address, GROUP, RATE))
        # All hosts share one kernel, in which each agent's probes would see every host's packets.
        watcher = cleanup.enter_context(ServedWatch(
            cluster.head, "--hosts", f"node[01-{HOSTS}]", "-F", folder / "ssh_config", "-i", "eth0",
            "--no-taps", "--buffer-size", "16M", "--timeout", 10))
        watcher.wait_for_messages(*(f"{host}| Capturing on" for host in cluster.nodes))
        feed.send(5 * RATE)
        began, cpu = time.monotonic(), cpu_seconds(watcher.process.pid)
        delays = [delay_of_a_loss(watcher, feed) for _ in range(5)]
        load = (cpu_seconds(watcher.process.pid) - cpu) / (time.monotonic() - began)

        cluster.power_off(REBOOTED)
        watcher.wait_for_messages(f"{REBOOTED}: silent")
        cluster.power_on(REBOOTED)
        cluster.join(REBOOTED)
        watcher.wait_until(lambda: ("capture-missing", [REBOOTED], 0) in watcher.alarms("ended"))
        delays.append(delay_of_a_loss(watcher, feed))
        watcher.stop()
        assert len(watcher.alarms("ended")) == len(delays) + 1, watcher.lines()
        assert cluster.agents() == []
    result(f"watch --hosts, {HOSTS} hosts: the slowest of {len(delays)} shared losses",
           f"median {statistics.median(delays):.2f} s; after a reboot {delays[-1]:.2f} s; {load:.0%} of a core",
           max(delays), "s", at_most=5)


if __name__ == "__main__":
    main()
