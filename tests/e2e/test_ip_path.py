"""Each fault between the hosts, and what only looks like it, for both IP versions and with seeded details."""
import subprocess

import pytest

from tests.support import pcap
from tests.support.harness import MCSCOPE, SHARED, analyze, needs_shared
from tests.support.ip_scene import Scene


@pytest.fixture(params=[(seed, version) for seed in (1, 2) for version in (4, 6)], ids=str)
def seeded(request):
    return request.param


def counts(*arguments):
    """Of the warnings and errors."""
    found = {}
    for finding in analyze(*arguments)["findings"]:
        if finding["severity"] != "info":
            found[finding["code"]] = found.get(finding["code"], 0) + (finding["count"] or 0)
    return found


def joined(seeded, end, **more):
    scene = Scene(*seeded, **more)
    for host in (scene.src, scene.h2):
        scene.talk(host, 0, end + 30)
    scene.report(scene.h2, 1, "join")
    return scene


def cut(scene, times, start, end, forwarder=None):
    """Sends the feed, and gives how many h2 misses."""
    scene.feed(times, lambda time: [] if start < time < end else [forwarder or scene.src], routers=int(bool(forwarder)))
    return sum(start < time < end for time in times)


@pytest.mark.parametrize("report, lost", [(0.8, True), (3.8, False)], ids=["perhaps repeated", "a join"])
def test_a_report_just_after_the_start_excuses_no_hole_before_it(seeded, tmp_path, report, lost):
    scene = Scene(*seeded)
    for host in (scene.src, scene.h2):
        scene.talk(host, 0, 30)
    scene.report(scene.h2, report, "join")
    missed = cut(scene, [n / 40 for n in range(1, 200)], 0.3, 0.5)
    assert counts(scene.save(tmp_path)) == ({"fabric-loss": missed} if lost else {})


@pytest.mark.parametrize("stop, answer, resume, code", [
    (20, 40, 40, "snooping-leave"), (22, None, 999, "snooping-leave"),
    (20, None, 40, "fabric-loss"), (20, 30, 50, "fabric-loss"), (30, None, 999, "fabric-loss"),
    (23, 20.5, 999, "fabric-loss"),
], ids=["until the next report", "for good", "closes by itself", "outlasts the report", "long after", "answered"])
def test_a_neighbour_leaves(seeded, tmp_path, stop, answer, resume, code):
    scene = joined(seeded, 60)
    neighbour = scene.node("neighbour")
    scene.report(neighbour, 5, "join")
    scene.report(neighbour, 20, "leave")
    if answer:
        scene.report(scene.h2, answer, "answer")
    missed = cut(scene, scene.times(2, 60), stop, resume)
    assert counts(scene.save(tmp_path)) == {code: missed}


def test_a_leave_in_a_pause_of_the_feed(seeded, tmp_path):
    scene = joined(seeded, 60)
    scene.report(scene.node("neighbour"), 30, "leave")
    missed = cut(scene, scene.times(2, 3) + scene.times(59, 60), 30, 999)
    assert counts(scene.save(tmp_path)) == {"snooping-leave": missed}


def test_a_leave_after_the_loss_began_is_not_its_cause(seeded, tmp_path):
    scene = joined(seeded, 60)
    scene.report(scene.node("neighbour"), 23, "leave")
    missed = cut(scene, scene.times(2, 60), 20, 999)
    assert counts(scene.save(tmp_path)) == {"fabric-loss": missed}


def test_a_hosts_own_leave_is_no_fault(seeded, tmp_path):
    scene = joined(seeded, 60)
    scene.report(scene.node("neighbour"), 5, "join")
    scene.report(scene.h2, 20, "leave")
    cut(scene, scene.times(2, 60), 20, 999)
    assert analyze(scene.save(tmp_path))["verdict"] == "healthy"


@pytest.mark.parametrize("queries_end, answers_end, code", [
    (999, 35, "queries-unanswered"), (35, 35, "querier-absent"), (999, 999, "fabric-loss")])
@pytest.mark.parametrize("alone", [False, True], ids=["with the sender's capture", "alone"])
def test_a_membership_runs_out(seeded, tmp_path, queries_end, answers_end, code, alone):
    scene = joined(seeded, 120)
    for time in range(10, min(queries_end, 150), 10):
        scene.query(time, interval=10)
        if time < answers_end:
            scene.report(scene.h2, time + 0.5, "answer")
    missed = cut(scene, scene.times(2, 120), 51.5, 999)
    if not alone:
        assert counts(scene.save(tmp_path)) == {code: missed}
    else:
        assert set(counts(scene.save(tmp_path) / "h2.pcap")) - {"feed-silent"} == {code} - {"fabric-loss"}


@pytest.mark.parametrize("stop, blamed", [(261, True), (150, False), (400, False)])
def test_one_capture_without_any_query(seeded, tmp_path, stop, blamed):
    scene = joined(seeded, 500)
    cut(scene, scene.times(2, 500), stop, 999)
    found = counts(scene.save(tmp_path) / "h2.pcap")
    assert set(found) == {"querier-absent"} if blamed else "querier-absent" not in found


@pytest.mark.parametrize("resume, blamed", [(400, True), (450, False)])
def test_one_capture_in_which_a_restart_brings_the_feed_back(seeded, tmp_path, resume, blamed):
    scene = joined(seeded, 500)
    scene.report(scene.h2, 399, "leave")
    scene.report(scene.h2, 400, "join")
    cut(scene, scene.times(2, 250) + scene.times(250, 500), 261, resume)
    assert ("querier-absent" in counts(scene.save(tmp_path) / "h2.pcap")) == blamed


@pytest.mark.parametrize("how, code", [
    ("for good", "pim-pruned"), ("until a join", "pim-pruned"), ("of all sources", "pim-pruned"),
    ("overridden", "fabric-loss"), ("of another group", "fabric-loss"), ("to another router", "fabric-loss"),
    ("closes by itself", "fabric-loss")])
def test_a_router_prunes(seeded, tmp_path, how, code):
    scene = joined(seeded, 60, routed=True)
    second, third = scene.node("second"), scene.node("third")
    for router in (scene.gateway, second, third):
        scene.pim(router, 1.5)
    scene.pim(second, 20, third if how == "to another router" else scene.gateway, prune=True,
              group=scene.other_group if how == "of another group" else None, wildcard=how == "of all sources")
    if how in ("until a join", "overridden"):
        scene.pim(third, 40 if how == "until a join" else 20.5, scene.gateway)
    end = 40 if how in ("until a join", "closes by itself") else 999
    missed = cut(scene, scene.times(2, 60), 23, end, scene.gateway)
    assert counts(scene.save(tmp_path)) == {code: missed}


@pytest.mark.parametrize("how", ["two routers", "one router twice", "a takeover"])
def test_duplicates_behind_routers(seeded, tmp_path, how):
    scene = joined(seeded, 60, routed=True)
    first, second, times = scene.gateway, scene.node("second"), scene.times(2, 60)
    during = {"two routers": [second, first], "one router twice": [first, first], "a takeover": [second]}[how]
    scene.feed(times, lambda time: during if 20 < time < 40 else [first if time < 30 else during[0]], routers=1)
    copies = sum(20 < time < 40 for time in times)
    assert counts(scene.save(tmp_path)) == {"two routers": {"two-forwarders": copies}, "a takeover": {},
                                            "one router twice": {"fabric-duplicate": copies}}[how]


@pytest.mark.parametrize("hops, routers, code", [
    (1, 1, "ttl-expired"), (3, 3, "ttl-expired"), (2, 5, "ttl-expired"), (4, 3, "fabric-loss")])
def test_a_member_behind_routers_gets_nothing(seeded, tmp_path, hops, routers, code):
    scene = joined(seeded, 60, routed=True)
    scene.talk(scene.h2, 10, peer=scene.src, routers=routers)
    times = scene.times(2, 60)
    scene.feed(times, lambda time: [], hops)
    assert counts(scene.save(tmp_path), "--same-clock") == {code: len(times)}
    assert set(counts(tmp_path)) - {"feed-silent"} == {code} - {"fabric-loss"}


def test_a_low_hop_limit_on_the_senders_own_link_is_not_why(seeded, tmp_path):
    scene = joined(seeded, 60)
    times = scene.times(2, 60)
    scene.feed(times, lambda time: [scene.src] * (time < 30), hops=1)
    assert counts(scene.save(tmp_path)) == {"fabric-loss": sum(time >= 30 for time in times)}


def fragmented(scene, arriving):
    """`arriving` gives, by the datagram's number, the fragments that h2 gets, in their order."""
    for number, time in enumerate(scene.times(2, 3), 1):
        datagram = scene.udp(scene.src.address, scene.group, scene.random.randbytes(2500))
        for at, pieces in ((scene.src, [0, 1, 2]), (scene.h2, arriving(number))):
            for index, piece in enumerate(pieces):
                scene.add(at, time + index * 1e-5, scene.src.mac, scene.src.address, scene.group, 17,
                          datagram[piece * 1200:][:1200], 32, fragment=(number, piece * 1200, piece < 2))
    return number


def test_fragments_that_are_lost_doubled_or_out_of_order(seeded, tmp_path):
    scene = joined(seeded, 3)
    odd = {5: [1, 2], 6: [], 7: [0, 2], 11: [0, 1], 14: [2, 1, 0], 17: [0, 0, 1, 2], 20: [0, 1, 2, 2], 23: []}
    fragmented(scene, lambda number: odd.get(number, [0, 1, 2]))
    assert counts(scene.save(tmp_path)) == {"fragment-loss": 3, "fabric-loss": 2}
    assert counts(tmp_path / "h2.pcap")["fragment-loss"] == 3


def test_no_datagram_fits_the_mtu(seeded, tmp_path):
    scene = joined(seeded, 3)
    sent = fragmented(scene, lambda number: [2])
    for arguments in ([scene.save(tmp_path)], [tmp_path, "--same-clock"], [tmp_path / "h2.pcap"]):
        assert counts(*arguments) == {"fragment-loss": sent}
        assert "smaller MTU" in analyze(*arguments)["findings"][0]["summary"]


def test_a_capture_filter_on_the_port_is_not_fragment_loss(seeded, tmp_path):
    scene = Scene(*seeded)
    fragmented(scene, lambda number: [0])
    report = analyze(scene.save(tmp_path), "--same-clock", f"--expect={scene.group}=h2")
    assert report["verdict"] == "inconclusive" and "not by port" in str(report)


@pytest.mark.parametrize("answers, flooded, expected, charged", [
    (True, "mostly", False, False), (False, "briefly", False, False), (False, "mostly", False, True),
    (True, "mostly", True, True)], ids=["a standby", "a second NIC", "a receiver without IGMP", "--expect"])
def test_a_host_that_never_joined(seeded, tmp_path, answers, flooded, expected, charged):
    scene = Scene(*seeded)
    for host in (scene.src, scene.h2):
        scene.talk(host, 0, 60.1)
    for time in range(5, 60, 10):
        scene.query(time, interval=10)
        if answers:
            scene.report(scene.h2, time + 0.5, "answer", scene.other_group)
    missed = cut(scene, scene.times(2, 60), *((30, 34) if flooded == "mostly" else (8, 54)))
    arguments = [f"--expect={scene.group}=h2"] * expected
    assert counts(scene.save(tmp_path), *arguments) == ({"fabric-loss": missed} if charged else {})


def test_datagrams_with_a_wrong_checksum(seeded, tmp_path):
    scene = joined(seeded, 60)
    scene.feed(scene.times(2, 60), lambda time: [scene.src])
    frames = pcap.read(scene.save(tmp_path) / "h2.pcap")
    for index in (8, 20, 21):
        frames[index] = frames[index].patched(len(frames[index].data) - 5, bytes([frames[index].data[-5] ^ 4]))
    pcap.write(tmp_path / "h2.pcap", frames)
    assert counts(tmp_path) == {"corrupt-packet": 3}


@needs_shared
def test_the_shared_cases_hold():
    done = subprocess.run([SHARED / "cases" / "check", "ip-path", "standby-host", "standby-flooded"], text=True,
                          capture_output=True, env={"MCSCOPE_BIN": str(MCSCOPE.parent), "PATH": "/usr/bin:/bin"})
    assert done.returncode == 0, done.stdout
