"""smcroute and FRR's pimd make the faults. The truth is what the sockets got."""
import socket
from contextlib import ExitStack

import pytest

from tests.lab.ip_path.lab import Feed, Host, family_of, ip_lab, keep_as_sample, wire_causes
from tests.lab.ip_path.routers import mac_of, routers
from tests.support.guests.guest import PATIENCE
from tests.support.harness import alarms, analyze
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab
both_versions = pytest.mark.parametrize("group", ["239.30.2.1", "ff15::30:2"])


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    with ip_lab(links=3) as lab, routers(lab, tmp_path_factory.getbasetemp()) as both:
        yield lab, both, [Host(lab, number, number) for number in (1, 2, 3)]


@pytest.fixture
def network(booted):
    """h1 sends on link 1; h2 and h3 are on links 2 and 3."""
    lab, both, hosts = booted
    lasting, lab.cleanup = lab.cleanup, ExitStack()
    with lab.cleanup:
        yield lab, both, *hosts
    lab.cleanup = lasting
    both.guest.reset()


def reports(folder):
    """tcpdump's files get no hint: their unicast shows whose they are."""
    return [analyze(folder / "agent"), analyze(folder / "tcpdump", "--same-clock")]


@both_versions
@pytest.mark.parametrize("hops", [1, 2])
def test_one_router_takes_one_hop(network, tmp_path, group, hops):
    lab, both, h1, h2, _ = network
    both.route_statically("r1", (h1.addresses[family_of(group)], group))
    feed = Feed(h1, group, hops)
    with lab.recording(tmp_path, h1, h2):
        listener = h2.listen(group)
        feed.flush(h2)
        feed.send(30)
        feed.flush(h2)
    assert listener.read() == (30 if hops == 2 else 0)
    for report in reports(tmp_path):
        assert alarms(report) == ({"ttl-expired"} if hops == 1 else set())
        assert wire_causes(report, "h2") == ({"ttl-expired": 30} if hops == 1 else {})
    assert alarms(analyze(tmp_path / "tcpdump")) == ({"ttl-expired"} if hops == 1 else set())
    if family_of(group) == socket.AF_INET:
        name, tool = ("ttl-expired", "agent") if hops == 1 else ("healthy-routed", "tcpdump")
        keep_as_sample(name, tmp_path / tool)


@both_versions
def test_two_routers_have_the_same_static_route(network, tmp_path, group):
    lab, both, h1, h2, _ = network
    route = (h1.addresses[family_of(group)], group)
    both.route_statically("r1", route)
    feed = Feed(h1, group, hops=8)
    with lab.recording(tmp_path, h1, h2):
        listener = h2.listen(group)
        feed.flush(h2)
        feed.send(15)
        feed.flush(h2)
        both.route_statically("r2", route)
        feed.send(25)
        feed.flush(h2)
        wait_until(lambda: listener.read() >= 65, "the second copies")
    for report in reports(tmp_path):
        (finding,) = (finding for finding in report["findings"] if finding["severity"] != "info")
        assert (finding["code"], finding["count"]) == ("two-forwarders", listener.read() - feed.sent)
        assert mac_of("r1", 2) in finding["summary"] and mac_of("r2", 2) in finding["summary"]
    if family_of(group) == socket.AF_INET:
        keep_as_sample("two-forwarders", tmp_path / "tcpdump")


def test_a_router_prunes_what_a_host_on_its_upstream_link_wants(network, tmp_path):
    """No router listens to IGMP on link 2, so h2 gets the feed only while r2 wants it for h3."""
    lab, both, h1, h2, h3 = network
    group = "232.30.2.1"
    # FRR 10 ignores a route to the prefix of one of its links, even if that is down.
    both.guest.shell("ip -n r2 link set link1 down; ip -n r2 route add 10.30.1.1 via 10.30.2.254",
                     undo="ip -n r2 route delete 10.30.1.1; ip -n r2 link set link1 up")
    pim = "interface link{}\n ip pim\n ip pim hello 2 200\n"
    both.run_pim("r1", pim.format(1) + pim.format(2))
    both.run_pim("r2", pim.format(2) + pim.format(3) + " ip igmp\n ip igmp query-max-response-time 10\n"
                 " ip igmp query-interval 10\n")
    feed = Feed(h1, group, hops=8)
    downstream = h3.listen(group, source=h1)
    feed.send_until(downstream.read, "the tree to be built", PATIENCE)
    feed.flush(h2)
    feed.sent = 0
    with lab.recording(tmp_path, h1, h2):
        listener = h2.listen(group, source=h1)
        feed.flush(h2)
        feed.send(20, pause=0.05)
        downstream.socket.close()
        feed.send_until(lambda: feed.flush(h2) or feed.sent - listener.read() >= 20, "the prune", PATIENCE)
    for report in reports(tmp_path):
        assert alarms(report) == {"pim-pruned"}
        assert wire_causes(report, "h2") == {"pim-pruned": feed.sent - listener.read()}
    keep_as_sample("pim-pruned", tmp_path / "agent")
