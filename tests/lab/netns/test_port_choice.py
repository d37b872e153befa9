"""Without -i, each host of a collection chooses between its two netdevs, or says that it cannot."""
import json
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.lab.netns.cluster import GROUP, BareCluster
from tests.support.harness import BUILD, alarms, analyze
from tests.support.host_records import records
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab

FLOW = """
import itertools, socket, sys, time
source, *groups = sys.argv[1:]
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sender.bind((source, 4000))
for number in itertools.count():
    for group in groups:
        sender.sendto(b"message %06d." % number, (group, 5000))
    if number == 0:
        print(flush=True)
    time.sleep(0.01)
"""


class Installed(BareCluster):
    options = "--agent", "/run/build/bin/mcscope", "--no-snapshot", "--json"

    def _prepare(self, node, number):
        return f"mkdir /run/build; mount --bind {BUILD} /run/build\n" + super()._prepare(node, number)


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with ExitStack() as cleanup:
        yield Installed(tmp_path_factory.mktemp("cluster"), cleanup)


@pytest.fixture
def cluster(hosts):
    yield hosts
    hosts.reset()


@contextmanager
def flowing(network, source, *groups):
    with subprocess.Popen(network.command(sys.executable, "-c", FLOW, source, *groups),
                          stdout=subprocess.PIPE) as sender:
        try:
            assert sender.stdout.readline()
            yield
        finally:
            sender.kill()


def ports(report):
    return {point["name"]: point["port"] for point in report["points"]}


@pytest.mark.parametrize("group", [("--group", GROUP), ()], ids=["named", "unnamed"])
def test_a_running_feed_is_found_at_a_sender_that_joins_nothing_and_at_any_receiver(cluster, group):
    """node02 has joined on the wrong netdev, and node03 not at all. mDNS is on the other network."""
    cluster.join("node02", cluster.MANAGEMENT["node02"])
    cluster.join("node03", cluster.MANAGEMENT["node03"], "224.0.0.251")
    with flowing(cluster.nodes["node01"], "10.78.0.1", GROUP), flowing(cluster.head, "10.77.0.254", "224.0.0.251"):
        done = cluster.collect("node[01-03]", "--duration", 0.5, *group)
    report = json.loads(done.stdout)
    assert ports(report) == cluster.FEED and "3 of 3 hosts finished" in done.stderr, done.stderr
    assert f"node01| Chose eth1: {GROUP} is sent on eth1" in done.stderr
    assert alarms(report) <= {"not-joined"} and not any(row["missing"] for row in report["deliveries"]
                                                        if row["place"] == "wire")


def test_a_host_that_cannot_tell_fails_and_takes_its_interface_by_name(cluster):
    """node01 has only a default route to go by, and node02 has joined on both netdevs."""
    for netdev in "eth0", "eth1":
        cluster.join("node02", netdev)
    cluster.join("node03", "ens3f1")
    done = cluster.collect("node[01-03]", "--duration", 0.1, "--group", GROUP)
    for line in ("node01: failed: cannot tell which port to capture on: the group is not sent, joined or arriving "
                 "here, and eth0 and eth1 are in use; give -i node01=INTERFACE",
                 f"node02: failed: cannot tell which port to capture on: {GROUP} is joined on eth0 and eth1; "
                 "give -i node02=INTERFACE", "node03: done"):
        assert line in done.stderr
    assert json.loads(done.stdout)["verdict"] != "healthy"
    done = cluster.collect("node[01-03]", "--duration", 0.1, "--force", "-i", "eth1", "-i", "node02=eth0,node03=ens3f1")
    assert ports(json.loads(done.stdout)) == cluster.FEED


def test_a_choice_that_the_feed_then_belies_gives_neither_health_nor_loss(cluster):
    """node02's route and node03's join point to the other network, and then the feed starts."""
    cluster.shell("node02", "ip route add 224.0.0.0/4 dev eth1")
    cluster.join("node03", "eno1")
    began = time.monotonic_ns()
    with cluster.collecting("node[01-03]", "--group", GROUP, "-i", "node01=eth1") as collector:
        cluster.wait_for("node01| Capturing on eth1", "node02| Capturing on eth1", "node03| Capturing on eno1")
        cluster.join("node02", "eth0")
        cluster.send(0, 50, ["node01"])
        wait_until(lambda: len(records(cluster.file("node02"), "capture_drops")) > 1, "the open file to tell twice")
        collector.send_signal(signal.SIGINT)
        at_once = json.loads(collector.communicate(timeout=120)[0])
    assert (f"node02: failed: a port was left out: {GROUP} is joined on eth0, but only eth1 was captured; "
            "give -i node02=INTERFACE") in cluster.progress()
    assert f"node03: failed: a port was left out: {GROUP} arrives on ens3f1" in cluster.progress()
    ages = [drops.age for drops in records(cluster.file("node02"), "capture_drops")]
    assert ages[1] >= 1e9 and sum(ages) < time.monotonic_ns() - began  # each second is told of once
    for report in at_once, analyze(*map(cluster.file, cluster.nodes)):
        assert report["verdict"] == "inconclusive" and not any(row["missing"] for row in report["deliveries"])
        assert alarms(report) == {"capture-missing"}


def test_a_bridge_and_its_member_are_one_port(cluster):
    cluster.shell("node01", "ip link add br9 up type bridge mcast_snooping 0; ip link set eth1 master br9")
    try:
        with flowing(cluster.nodes["node02"], "10.78.0.2", GROUP):
            done = cluster.collect("node01", "--duration", 0.2, "--group", GROUP, "--no-analyze")
    finally:
        cluster.shell("node01", "ip link delete br9")
    assert f"Chose br9: {GROUP} arrives on br9\n" in done.stderr and "node01: done" in done.stderr
