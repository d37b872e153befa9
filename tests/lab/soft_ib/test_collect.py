"""One `mcscope collect`, through the guests' real sshd, names the switch port that lost the packets."""
import os
import subprocess
from random import Random

import pytest

from tests.lab.soft_ib.checks import STOPPED, assert_agrees, mads_in
from tests.lab.soft_ib.recording import COUNT, UdpFeed, VerbsFeed
from tests.support.guests.guest import PATIENCE

pytestmark = pytest.mark.lab
SEED = os.environ.get("MCSCOPE_LAB_SEED", "1")
LISTENERS = "h1", "h3", "h4"


def lossy_feed(lab, verbs, port, random, counted=True):
    feed = VerbsFeed(lab, None, "fabric-loss") if verbs else UdpFeed(lab, "fabric-loss")
    feed.listen(lab.h1, lab.h3, lab.h4)
    feed.wait_for_routes()
    lost = random.sample(range(1, COUNT - 1), random.randint(3, 20))
    feed.drop(port, lost, counted)
    return feed, len(lost)


def faults(report):
    return [incident for incident in report["incidents"]
            if incident["severity"] != "info" and incident["code"] != STOPPED]


@pytest.mark.parametrize("verbs", [False, True], ids=["ipoib", "verbs"])
def test_a_leafs_port_and_an_uplink_are_named(lab, tmp_path, verbs):
    random = Random(f"{SEED} {verbs}")
    host = random.choice(LISTENERS)
    victims = {lab.fabric.port_of(host): [host], random.choice(lab.fabric.path("h2", "h3")[:2]): ["h3", "h4"]}
    feeds = {port: lossy_feed(lab, verbs, port, random) for port in victims}
    with lab.collecting(tmp_path, *(("--backend", "mirror") if verbs else ())) as report:
        for feed, _ in feeds.values():
            feed.send()

    named = [(fault["where"] and (fault["where"]["node"], fault["where"]["port"]), fault["points"], fault["count"])
             for fault in faults(report)]
    wanted = [((port.node, port.number), victims[port], lost) for port, (_, lost) in feeds.items()]
    assert sorted(named, key=str) == sorted(wanted, key=str)
    for feed, _ in feeds.values():
        feed.close()
        assert_agrees(sorted(tmp_path.glob("out/h?.pcapng")), feed.truth)

    # One host asked, and it only read: Get and GetTable.
    snapshots = sorted(tmp_path.glob("out/*.*.pcapng"))
    assert [file.name for file in snapshots] == ["h1.after.pcapng", "h1.before.pcapng"]
    for file in snapshots:
        assert {mad[3] for mad in mads_in(file) if mad[3] < 0x80} == {0x01, 0x12}


def test_both_links_are_named_where_nothing_tells_them_apart(lab, tmp_path):
    random = Random(SEED)
    links = lab.fabric.path("h2", "h3")[:2]
    feed, lost = lossy_feed(lab, False, random.choice(links), random, counted=False)
    # The hosts find the port themselves, the sender and the snapshots too.
    with lab.collecting(tmp_path, port=("--group", feed.truth.group)) as report:
        feed.send()
    [fault] = faults(report)
    assert (fault["code"], fault["points"], fault["count"]) == ("fabric-loss", ["h3", "h4"], lost)
    assert all(str(port) in fault["summary"] for port in links), fault


def test_no_snapshot_asks_the_fabric_nothing(lab, tmp_path):
    lab.fabric.record(tmp_path)
    subprocess.run(lab.collect_command("--hosts", "h4", "-i", "ib0", "-o", tmp_path / "out", "--duration", 0.1,
                                       "--timeout", PATIENCE, "--no-snapshot", "--no-analyze", "--", "--no-taps"),
                   check=True, timeout=PATIENCE)
    lab.fabric.record(None)
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["h4.pcapng"]
    assert not [mad for mad in mads_in(tmp_path / "h4.pcap") if mad[1] == 4]  # performance management
