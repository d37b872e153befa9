"""mcscope watch --hosts against real sshd, on hosts that lack mcscope, reboot and fall off the network."""
from contextlib import ExitStack

import pytest

from tests.lab.netns.cluster import GROUP, BareCluster, processes_in, pushable_agent
from tests.lab.netns.steady_feed import lose_marked, steady_feed
from tests.support.harness import mcscope
from tests.support.served_watch import ServedWatch
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab

RECEIVERS = ["node02", "node03"]


@pytest.fixture
def cluster(tmp_path_factory):
    with ExitStack() as cleanup:
        yield BareCluster(tmp_path_factory.mktemp("cluster"), cleanup)


def at_the_wire(watcher, name):
    return {host: sum(value for labels, value in watcher.metrics(name).items()
                      if f'point="{host}",place="wire"' in labels) for host in RECEIVERS}


def test_a_shared_loss_is_one_incident_after_a_reboot_and_a_hung_connection(cluster, tmp_path):
    cluster.shell("node01", "ip route add 239.0.0.0/8 dev eth1")
    for host in RECEIVERS:
        cluster.join(host, cluster.FEED[host])
    lose_marked(cluster.bridge, ["f2", "f3"])
    with steady_feed(cluster.nodes["node01"], cluster.sender_address, GROUP) as feed, ServedWatch(
            cluster.head, "--hosts", "user@node[01-04]", "-F", cluster.folder / "ssh_config",
            "--push-file", pushable_agent(tmp_path), "--sudo", "-i", "eth1", "-i", "node02=eth0,node03=ens3f1",
            "--group", GROUP, "--timeout", 4,
            "--save", tmp_path / "saved", "--save-memory", "4M") as watcher:
        watcher.wait_until(lambda: all(at_the_wire(watcher, "messages_received_total").values()))

        cluster.bridge.shell("ip link set p2 nomaster")  # the feed still reaches node02
        cluster.power_off("node03")
        watcher.wait_for_messages("node02: silent for 4", "node03: silent for 4")
        feed.send(10, marked=True)  # nobody can know of this loss
        watcher.wait_until(lambda: watcher.metrics("hosts_connected") == {"": 1})
        cluster.power_on("node03")
        cluster.join("node03", cluster.FEED["node03"])
        watcher.wait_until(lambda: not cluster.running("node02", "agent"))  # though its sshd has noticed nothing
        cluster.bridge.shell("ip link set p2 master br0")
        watcher.wait_for_messages("node02: connected", "node03: connected")
        before = at_the_wire(watcher, "messages_received_total")
        watcher.wait_until(lambda: all(count > before[host]
                                       for host, count in at_the_wire(watcher, "messages_received_total").items()))

        feed.send(25, marked=True)
        watcher.wait_until(lambda: len(watcher.alarms("ended")) >= 3 and "fabric-loss.pcapng" in watcher.messages())
        assert at_the_wire(watcher, "messages_missing_total") == {"node02": 25, "node03": 25}
        assert min(at_the_wire(watcher, "messages_unknown_total").values()) >= 10
        assert (watcher.metrics("hosts"), watcher.metrics("hosts_connected")) == ({"": 4}, {"": 3})
        assert [len(cluster.running(host, "agent")) for host in cluster.nodes] == [1, 1, 1]
    gaps = [("capture-missing", [host], 0) for host in RECEIVERS]
    assert sorted(watcher.alarms("ended")) == [*gaps, ("fabric-loss", RECEIVERS, 25)]
    assert sorted(alarm[:2] for alarm in watcher.alarms("began")) == [
        *(("capture-missing", [f"node0{number}"]) for number in (2, 3, 4)), ("fabric-loss", RECEIVERS)]
    assert watcher.messages().count("node04: ssh could not log in; trying again") == 1
    saved, = (tmp_path / "saved").glob("*fabric-loss*")
    assert "25 " in mcscope("analyze", saved).stdout.partition("[fabric-loss]")[2].splitlines()[0]

    # The watch was killed.
    cluster.wait_until_clean()
    wait_until(lambda: not processes_in(cluster.head), "its ssh clients to end")


@pytest.mark.parametrize("arguments, complaint", [
    ("--sudo", "--sudo needs --hosts"),
    ("-i a -i b", "without --hosts, a watch takes one port"),
    ("--hosts a --name b", "--name has no use with --hosts"),
    ("--hosts a --count 1", "--count has no use with --hosts"),
    ("--hosts a -i b=eth0", "b is not among --hosts"),
    ("--hosts a --group nonsense", "nonsense"),
    ("--hosts a --timeout 0", "--timeout must be above 0"),
])
def test_a_mistake_is_refused_before_any_login(arguments, complaint):
    assert complaint in mcscope("watch", *arguments.split(), status=2, env={"PATH": "/nowhere"}).stderr
