"""What goes wrong, or right, on the fabric. h2 sends, and h3 takes the faults. Each docstring tells the story."""
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from signal import SIGCONT, SIGSTOP
from typing import Callable, Sequence

from tests.lab.soft_ib.fabric import MLIDS
from tests.lab.soft_ib.guest import PORT_FOLDER, IbGuest
from tests.lab.soft_ib.lab import BROADCAST, ODD_QKEY_GROUP, Lab, finish
from tests.lab.soft_ib.packet import Packet
from tests.lab.soft_ib.recording import COUNT, RATE, Feed, Recording, Truth, UdpFeed
from tests.support.guests.guest import PATIENCE
from tests.support.waiting import wait_until

Scenario = Callable[[Lab, Recording], None]
DROPPED = (10, 11, 12, 13, 14, 40, 77, 78)


def cm_healthy(lab: Lab, recording: Recording) -> None:
    """h2's messages reach a program on h1 and one on h3. All join with rdma_cm."""
    feed = recording.verbs()
    feed.listen(lab.h1, lab.h3)
    feed.wait_for_routes()
    feed.send()


def cm_mckey(lab: Lab, recording: Recording) -> None:
    """Stock mckey sends from h2 to h3."""
    feed = recording.verbs()
    feed.listen(lab.h1)
    common = "mckey", "-m", feed.truth.group, "-C", COUNT, "-b"
    listener = lab.h3.start(*feed.under(lab.h3), "stdbuf", "-oL", *common, lab.h3.address).wait_for("receiving data")
    feed.wait_for_routes(lab.h1, lab.h3)
    finish([lab.h2.start(*feed.under(lab.h2), *common, lab.h2.address, "-s"), listener])
    feed.truth.sent = COUNT


def cm_switch_drop(lab: Lab, recording: Recording) -> None:
    """leaf2 discards 8 messages on their way to h3, and counts none. The programs alone cannot show where."""
    feed = recording.verbs("unexplained")
    feed.listen(lab.h1, lab.h3)
    feed.wait_for_routes()
    feed.drop(lab.fabric.port_of("h3"), DROPPED, counted=False)
    feed.send()


def cm_shared_join(lab: Lab, recording: Recording) -> None:
    """One of h3's two programs ends half-way. The kernel keeps the port's membership for the other."""
    feed = recording.verbs()
    feed.listen(lab.h1, lab.h3)
    brief = feed.start(lab.h3, "mcast-recv", "-n", COUNT // 2).wait_for("ready: ")
    feed.wait_for_routes()
    feed.send(COUNT // 2)
    brief.wait()
    feed.send(COUNT // 2)


def cm_wrong_qkey(lab: Lab, recording: Recording) -> None:
    """One program on h3 has the wrong Q_Key. Another has 30 buffers, and never posts them again."""
    feed = recording.verbs("qkey-mismatch", "receive-queue-empty")
    feed.listen(lab.h1)
    feed.listen(lab.h3, options=("--buffers", 256, "--qkey", "0x1111"))
    feed.listen(lab.h3, options=("--buffers", 30, "--no-repost"))
    feed.wait_for_routes()
    feed.send()


def two_listeners(lab: Lab, recording: Recording) -> None:
    """Two programs on h3 join the group, but the second never attaches its QP."""
    feed = recording.verbs("qp-not-attached")
    feed.listen(lab.h1, lab.h3)
    feed.listen(lab.h3, options=("--buffers", 256, "--no-attach"))
    feed.wait_for_routes()
    feed.send()


def cm_attach_limit(lab: Lab, recording: Recording) -> None:
    """h3's program attaches 17 QPs, where the adapter allows 16."""
    feed = recording.verbs("attach-failed")
    feed.listen(lab.h1)
    feed.listen(lab.h3, options=("--buffers", 32, "--qps", 17))
    feed.wait_for_routes()
    feed.send(20)


def cm_refused_qkey(lab: Lab, recording: Recording) -> None:
    """partitions.conf gives the group Q_Key 0x1111, so the SA refuses h3's rdma_cm join."""
    recording.verbs("join-rejected", group=ODD_QKEY_GROUP).start(lab.h3, "mcast-recv").wait(2)


def ipoib_healthy(lab: Lab, recording: Recording) -> None:
    """UDP over IPoIB from h2, which is no member, reaches h1 and h3. IPoIB holds the first datagram until the SA has
    answered h2's join, so ib0 shows that one twice."""
    feed = recording.udp()
    feed.listen(lab.h1, lab.h3)
    feed.wait_for_routes()
    feed.send()


def ipoib_two_listeners(lab: Lab, recording: Recording) -> None:
    """There are two sockets on h3, one on h1, and one on the sender, which is therefore a full member."""
    feed = recording.udp()
    feed.listen(lab.h1, lab.h2, lab.h3, lab.h3)
    feed.wait_for_routes()
    feed.send()


def ipoib_switch_drop(lab: Lab, recording: Recording, group: str = "") -> None:
    """leaf2 discards 8 datagrams on their way to h3."""
    feed = recording.udp("fabric-loss", group=group)
    feed.listen(lab.h1, lab.h3)
    feed.wait_for_routes()
    feed.drop(lab.fabric.port_of("h3"), DROPPED, counted=False)
    feed.send()


def ipv6_switch_drop(lab: Lab, recording: Recording) -> None:
    """The same happens to IPv6 over IPoIB."""
    ipoib_switch_drop(lab, recording, "ff05::6:1")


def ipoib_socket_full(lab: Lab, recording: Recording) -> None:
    """h3's program is stopped while the datagrams come, and its socket overflows."""
    feed = recording.udp("socket-drop")
    feed.listen(lab.h1)
    stalled = feed.listen(lab.h3, buffer=20_000)
    feed.wait_for_routes()
    stalled.signal(SIGSTOP)
    lab.h3.until(f"grep -q stopped /proc/{stalled.pid}/status").wait()
    feed.send()
    lab.flush(lab.h2)
    stalled.signal(SIGCONT)


def ipoib_filtered(lab: Lab, recording: Recording) -> None:
    """The datagrams reach h3's ib0, where a tc filter drops them."""
    feed = recording.udp("host-filtered")
    lab.h3.shell("tc qdisc add dev ib0 ingress\n"
                 f"tc filter add dev ib0 ingress protocol ip u32 match ip dst {feed.truth.group} action drop",
                 undo="tc qdisc delete dev ib0 ingress")
    feed.listen(lab.h1, lab.h3)
    feed.wait_for_routes()
    feed.send(20)


def ipoib_to_verbs(lab: Lab, recording: Recording) -> None:
    """h2 sends UDP over IPoIB, which h1's socket gets. A program on h3 joins the same IP group with rdma_cm. That is
    another MGID, so it gets nothing."""
    feed = recording.udp("similar-group")
    other = recording.verbs("similar-group", group=feed.truth.group)
    other.listen(lab.h3).wait_for("ready: ")
    feed.listen(lab.h1, lab.h2)
    feed.wait_for_routes()
    feed.send()


def route_missing(lab: Lab, recording: Recording) -> None:
    """leaf1's table loses its uplink for the group, so h3 gets none of h2's messages."""
    feed = recording.verbs("route-missing")
    feed.listen(lab.h1, lab.h3)
    # The kernel shares this join with the sender, and keeps it for the snapshot.
    lab.h2.verbs("mcast-recv", feed.truth.group, "--buffers", 256).wait_for("ready: ")
    feed.wait_for_routes(lab.h1, lab.h2, lab.h3)
    lab.fabric.prune(lab.fabric.path("h2", "h3")[0], feed.truth.mgid)
    recording.snapshot("before")
    feed.send()


def join_unanswered(lab: Lab, recording: Recording) -> None:
    """leaf2 discards the SA's answers to h3, whose join therefore fails although the SM has made it a member."""
    feed = recording.verbs("join-unanswered")
    lost = lab.fabric.drop_if(lab.fabric.port_of("h3"), Packet.is_sa_reply, counted=False)
    feed.start(lab.h3, "mcast-recv").wait(2)
    lost.numbers = ()


def mlids_exhausted(lab: Lab, recording: Recording) -> None:
    """A program on h1 joins groups until the switches have no MLID left. Then the SA refuses h3's joins: a verbs
    program gets an error, and a socket gets nothing."""
    free = MLIDS - lab.h1.run("saquery", "-g", "-t", 20_000).stdout.count("MGID")
    lab.h1.verbs("mcast-recv", "239.5.0.1", "--span", free - 1, "--buffers", 8).wait_for("ready: ")
    while True:  # IPoIB's own groups come and go
        group = lab.new_group()
        program = lab.h3.verbs("mcast-recv", group, "--buffers", 8)
        wait_until(lambda: program.status is not None or "ready: " in program.stderr, program.__str__, PATIENCE)
        if program.status is not None:
            break
    recording.verbs("mlid-exhausted", group=group)
    while True:
        feed = UdpFeed(lab, "mlid-exhausted")
        feed.listen(lab.h3)
        refusal = lab.h3.watch_for_refusal(feed.truth.mgid)
        wait_until(lambda: refusal.status is not None or lab.fabric.has_joined("h3", feed.truth.mgid),
                   "the SA's answer", PATIENCE)
        if refusal.status is not None:
            break
    recording.feeds.append(feed)


def refused_mtu(lab: Lab, recording: Recording) -> None:
    """h3's link comes up with an MTU of 1024, so the SA refuses its join of the broadcast group."""
    truth = Truth(BROADCAST, BROADCAST, False, ["join-rejected"], allowed=("link-down", "adapter-drop"))
    recording.feeds.append(Feed(lab, truth))
    lab.set_mtu(lab.h3, 1024)
    lab.h3.watch_for_refusal(BROADCAST).wait()
    lab.set_mtu(lab.h3, 4096)
    lab.wait_for_ipoib()


def link_flap(lab: Lab, recording: Recording) -> None:
    """h3's link is down while h2 sends 30 datagrams."""
    feed = recording.udp("link-down")
    feed.listen(lab.h1, lab.h3)
    feed.wait_for_routes()
    feed.send(40)
    lab.flush(lab.h2)
    lab.fabric.set_link("h3", False)
    lab.h3.until(f"grep -q DOWN {PORT_FOLDER}/state && grep -q 0 /sys/class/net/ib0/carrier").wait()
    feed.send(30)
    lab.wait_until_unrouted(feed.truth.mgid, lab.h3)
    lab.fabric.set_link("h3", True)
    lab.wait_for_ipoib([lab.h3])
    feed.wait_for_routes()
    feed.send(30)


def sm_restart(lab: Lab, recording: Recording) -> None:
    """OpenSM restarts in the middle of a feed. The verbs programs do not join again, so h3's misses the rest."""
    feed = recording.verbs("membership-lost")
    # While the new SM writes the tables, a few messages may get through after others did not.
    feed.truth.allowed = ("unexplained", "fabric-loss")
    # The new SM hands out the lowest MLIDs again. The feed must have none of those, or it would still be routed.
    spacer = lab.h4.verbs("mcast-recv", "239.6.0.1", "--span", 8, "--buffers", 8).wait_for("ready: ")
    feed.listen(lab.h1, lab.h3)
    feed.wait_for_routes()
    spacer.stop()
    sender = feed.start(lab.h2, "mcast-send", "-n", 1_000_000, "--rate", RATE // 10)
    wait_until(lambda: lab.fabric.has_carried(feed.truth.mgid), "the first message", PATIENCE)
    lab.stop_sm()
    lab.start_sm()
    lab.wait_until_unrouted(feed.truth.mgid, lab.h3)
    lab.flush(lab.h2)
    feed.truth.sent = sender.counts()["sent"]


def idle_sm_restart(lab: Lab, recording: Recording) -> None:
    """OpenSM restarts, under `mcscope run`, before an IPoIB feed. Every listener joins again, and nothing is lost. h2
    once sent to another group, and has no need to join that again."""
    feed, once = recording.udp(), UdpFeed(lab)
    feed.listen(lab.h1, lab.h3)
    feed.wait_for_routes()
    once.note_sent(once.start_sending(1))
    wait_until(lambda: lab.fabric.has_carried(once.truth.mgid), "h2's join", PATIENCE)
    lab.stop_sm()
    lab.fabric.forget_groups()
    lab.start_sm("mcscope", "run", "--buffer-size", 1, "-w", recording.folder / "run/h1-opensm.pcapng", "--")
    feed.wait_for_routes()
    feed.send()


def no_sm(lab: Lab, recording: Recording) -> None:
    """OpenSM has died, and every port is still active. h3's socket joins, but its kernel's join fails."""
    feed = recording.udp("sm-absent")
    lab.stop_sm()
    feed.listen(lab.h3)
    lab.h3.watch_for_refusal(feed.truth.mgid).wait()


def limited_members(lab: Lab, recording: Recording) -> None:
    """h2 and h3 are limited members of partition 1, so h3's port discards all that h2 sends. h1 is a full member."""
    feed = recording.udp("pkey-mismatch", netdev="ib0.8001")
    feed.listen(lab.h1, lab.h3)
    feed.wait_for_routes()
    feed.send()


# These leave the fabric and the ports' error counters as they are, so they can share a recording.
SIDE_BY_SIDE: Sequence[Scenario] = (
    cm_mckey, ipoib_healthy, ipoib_two_listeners, ipoib_switch_drop, ipv6_switch_drop, ipoib_socket_full,
    ipoib_filtered, ipoib_to_verbs, cm_healthy, cm_switch_drop, cm_shared_join, two_listeners,
    cm_attach_limit, cm_refused_qkey)
ALONE: Sequence[Scenario] = (cm_wrong_qkey, route_missing, join_unanswered, limited_members, link_flap, refused_mtu,
                             mlids_exhausted, idle_sm_restart, sm_restart, no_sm)
# These have no use for a capture at the sender, or beside the SM.
ONLY_AT_H3 = (join_unanswered, refused_mtu, mlids_exhausted, no_sm)


def record(lab: Lab, folder: Path, *scenarios: Scenario) -> dict[Scenario, list[Truth]]:
    """Default captures, `mcscope run` around each verbs program, and a snapshot while the listeners live."""
    guests = [lab.h3] if scenarios[0] in ONLY_AT_H3 else [lab.h1, lab.h2, lab.h3]
    netdev = "ib0.8001" if limited_members in scenarios else "ib0"
    whole = Recording(lab, folder)
    parts = {scenario: copy(whole) for scenario in scenarios}

    def play(scenario: Scenario) -> None:
        parts[scenario].feeds = []
        scenario(lab, parts[scenario])
        whole.feeds += parts[scenario].feeds
        if any(feed.truth.sent for feed in parts[scenario].feeds):
            lab.flush(lab.h2)
        # A verbs program polls, and a few of them would take all of an emulated processor.
        for feed in parts[scenario].feeds if len(scenarios) > 1 else ():
            if feed.truth.verbs:
                feed.close()

    with ThreadPoolExecutor(2) as threads:
        if netdev != "ib0":
            list(threads.map(IbGuest.add_partition, guests))
        with whole.capturing({guest: ("-i", netdev) for guest in guests}):
            list(threads.map(play, scenarios))
            if no_sm not in scenarios:
                whole.snapshot()
    if idle_sm_restart in scenarios:
        lab.stop_sm()  # which ends its recording
    return {scenario: [feed.truth for feed in part.feeds] for scenario, part in parts.items()}
