"""A snooping Linux bridge makes the faults. The truth is what the sockets got."""
import socket

import pytest

from tests.lab.ip_path.lab import Feed, Host, family_of, ip_lab, keep_as_sample, wire_causes
from tests.support.harness import alarms, analyze
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab
both_versions = pytest.mark.parametrize("group", ["239.30.1.1", "ff15::30:1"])


@pytest.fixture
def lab():
    with ip_lab() as started:
        yield started


def reports(folder, group, *hosts):
    """Of the agents' files, and of tcpdump's, whose hosts talk to no router and so must be named."""
    named = [f"--address={host.name}={host.addresses[family_of(group)]}" for host in hosts]
    return [analyze(folder / "agent"), analyze(folder / "tcpdump", *named, f"--expect={group}=h2")]


def check(found, code, missed):
    for report in found:
        assert alarms(report) == ({code} if missed else set())
        assert wire_causes(report, "h2") == ({code: missed} if missed else {})
        assert sum(finding["count"] for finding in report["findings"] if finding["code"] == code) == missed


@both_versions
@pytest.mark.parametrize("fast_leave", ["on", "off"])
def test_a_neighbour_on_the_same_port_leaves(lab, tmp_path, group, fast_leave):
    h1, h2 = Host(lab, 1, 1), Host(lab, 2, 1)
    neighbour = Host(lab, 3, 1, behind=h2)
    neighbour.shell("sysctl -qw net.ipv4.conf.eth0.force_igmp_version=2 net.ipv6.conf.eth0.force_mld_version=1")
    lab.shell(f"bridge link set dev {h2.port} fastleave {fast_leave}")
    lab.snoop(interval=125)
    # A repeated report of the join would mend the fault.
    versions = ("4.conf.eth0.igmpv2", "4.conf.eth0.igmpv3", "6.conf.eth0.mldv1", "6.conf.eth0.mldv2")
    h2.shell("sysctl -qw " + " ".join(f"net.ipv{version}_unsolicited_report_interval=10" for version in versions))
    feed = Feed(h1, group)
    with lab.recording(tmp_path, h1, h2):
        listener = h2.listen(group)
        wait_until(lambda: lab.forwards(h2, group), "the join")
        feed.send(20)
        leaving = neighbour.listen(group)
        feed.send(20)
        leaving.socket.close()
        if fast_leave == "on":
            wait_until(lambda: not lab.forwards(h2, group), "the leave")
        feed.send(25, pause=0.01 if fast_leave == "on" else 0.1)
        feed.flush(h2)
    assert feed.sent - listener.read() == (25 if fast_leave == "on" else 0)
    check(reports(tmp_path, group, h1, h2), "snooping-leave", feed.sent - listener.read())
    if family_of(group) == socket.AF_INET:
        keep_as_sample("snooping-leave" if fast_leave == "on" else "healthy-neighbour-leaves", tmp_path / "agent")


@both_versions
def test_a_firewall_drops_the_queries(lab, tmp_path, group):
    h1, h2 = Host(lab, 1, 1), Host(lab, 2, 1)
    lab.snoop(interval=1)
    feed = Feed(h1, group)
    with lab.recording(tmp_path, h1, h2):
        listener = h2.listen(group)
        wait_until(lambda: lab.forwards(h2, group), "the join")
        feed.send(25, pause=0.05)
        feed.flush(h2)  # IPv6 finds its neighbours by multicast, which will stop too
        h2.shell("nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; };"
                 "add rule inet wall in ip protocol igmp drop; add rule inet wall in icmpv6 type 130 drop'")
        feed.send_until(lambda: not lab.forwards(h2, group), "the membership to run out")
        feed.send(15, pause=0.05)
        feed.flush(h2)
    assert feed.sent - listener.read() >= 15
    check(reports(tmp_path, group, h1, h2), "queries-unanswered", feed.sent - listener.read())
    if family_of(group) == socket.AF_INET:
        keep_as_sample("queries-unanswered", tmp_path / "agent")


@both_versions
@pytest.mark.parametrize("mtu", [1400, 1500])
def test_the_receivers_link_has_a_smaller_mtu(lab, tmp_path, group, mtu):
    h1, h2 = Host(lab, 1, 1), Host(lab, 2, 1)
    h2.shell(f"ip link set eth0 mtu {mtu}")
    feed = Feed(h1, group)
    with lab.recording(tmp_path, h1, h2):
        listener = h2.listen(group)
        for feed.size in (40, 3200, 40, 3200, 40):
            feed.send(6)
        feed.flush(h2)
    assert feed.sent - listener.read() == (12 if mtu == 1400 else 0)
    found = reports(tmp_path, group, h1, h2)
    check(found, "fragment-loss", feed.sent - listener.read())
    if mtu == 1400:
        assert all("smaller MTU" in report["findings"][0]["summary"] for report in found)
        alone = analyze(tmp_path / "tcpdump" / "h2.pcap")["findings"]
        assert [(finding["code"], finding["count"]) for finding in alone] == [("fragment-loss", 12)]
    if family_of(group) == socket.AF_INET:
        keep_as_sample("fragment-loss" if mtu == 1400 else "healthy-fragments", tmp_path / "agent")
