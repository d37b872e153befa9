"""The link behind a loss, from the tree, the cabling, the counters and LLDP."""
import random
import struct

import pytest

from tests.support import scripted_subnet as script
from tests.support.harness import SHARED, alarms, analyze, needs_shared

GROUP = script.ipoib_group(1)
SWITCH_LIDS = 100


def fabric(hosts=9, tables=True, leaf_name=None):
    """host0 sends. Hosts 0, 3 and 6 are on leaf0; 1, 4 and 7 on leaf1; the others on leaf2."""
    subnet = script.Subnet(hosts=hosts)
    for leaf in subnet.leaves:
        leaf.name = leaf_name or leaf.name
    subnet.start_sm()
    subnet.record(*subnet.hosts)
    for lid, switch in enumerate(subnet.leaves + subnet.spines, SWITCH_LIDS):
        subnet.smp(switch.route, script.GET, 0x15, struct.pack(">16xH", lid))
    smp = subnet.smp
    if not tables:
        subnet.smp = lambda *arguments: None
    for host in subnet.hosts:
        subnet.join(host, GROUP)
    subnet.smp = smp
    return subnet


def answer(subnet, switch, attribute, data):
    lid = SWITCH_LIDS + (subnet.leaves + subnet.spines).index(switch)
    subnet.wait(0.05)
    subnet.sm.add_mad(subnet.now, lid, script.SM_LID,
                      script._mad(4, script.GET_RESPONSE, 1, attribute, bytes(40) + data))
    subnet.wait(0.05)


def read(subnet, switch, port, discards, wide=None):
    answer(subnet, switch, 0x12, struct.pack(">xB12xH", port, discards))
    if wide is not None:
        answer(subnet, switch, 0x1d, struct.pack(">xB118xQ", port, wide))


def send(subnet, switch, port, lost=12):
    entry = switch.table[subnet.groups[GROUP].mlid]
    subnet.send(subnet.hosts[0], GROUP, 20)
    entry.remove(port)
    subnet.send(subnet.hosts[0], GROUP, lost)
    entry.add(port)
    subnet.send(subnet.hosts[0], GROUP, 20)


def send_without(subnet, ports, count, group=GROUP):
    mlid = subnet.groups[group].mlid
    for switch, port in ports:
        switch.table[mlid].remove(port)
    subnet.send(subnet.hosts[0], group, count)
    for switch, port in ports:
        switch.table[mlid].add(port)


def the_incident(report):
    incident, = report["incidents"]
    assert incident["code"] == "fabric-loss"
    return incident


def places(incident):
    where = incident["where"]
    return {(each["node"], each["port"]) for each in [where, *where.get("alternatives", [])]}


@pytest.mark.parametrize("seed", range(6))
def test_a_random_port_is_named_with_its_discards(tmp_path, seed):
    chance = random.Random(seed)
    subnet = fabric()
    mlid = subnet.groups[GROUP].mlid
    ports = [(leaf, port) for leaf in subnet.leaves[1:] for port in sorted(leaf.table[mlid] - {1})]
    uplinks = [(subnet.spines[0], 2), (subnet.spines[0], 3), (subnet.leaves[0], 1)]
    switch, port = chance.choice(ports if seed % 2 else uplinks)
    lost, before = chance.randrange(3, 40), chance.randrange(1000)
    read(subnet, switch, port, before)
    send(subnet, switch, port, lost)
    read(subnet, switch, port, before + lost)
    incident = the_incident(analyze(*subnet.save(tmp_path)))
    assert (places(incident), incident["count"]) == ({(switch.name, port)}, lost)
    assert f"{switch.name} port {port}, towards host" in incident["summary"]
    assert f"discarded {lost} packets" in incident["summary"]


@pytest.mark.parametrize("uplink_again, expected", [
    (True, [(33, {("leaf0", 1)})]), (False, [(30, {("leaf0", 1)}), (3, {("spine0", 2)})])])
def test_captures_that_stop_early_make_no_second_link(tmp_path, uplink_again, expected):
    subnet = fabric()
    for _ in range(10):
        send(subnet, subnet.leaves[0], 1, lost=3)
    for host in subnet.hosts[2::3] if uplink_again else []:
        host.capture.save(tmp_path / f"{host.name}.pcap")
        host.capture = None
    send(subnet, *((subnet.leaves[0], 1) if uplink_again else (subnet.spines[0], 2)), lost=3)
    subnet.save(tmp_path)
    assert [(one["count"], places(one)) for one in analyze(tmp_path)["incidents"]] == expected


# With two hosts on the leaf, outages of both their cables would look just the same.
@pytest.mark.parametrize("hosts, alternatives", [(6, {("leaf1", 5)}), (9, set())])
def test_an_uplinks_outage_within_a_cables_is_told_apart(tmp_path, hosts, alternatives):
    subnet = fabric(hosts)
    cable, uplink = [(subnet.leaves[1], 4)], [(subnet.spines[0], 2)]
    for ports, count in (([], 40), (cable, 3), (uplink, 20), (cable, 3), ([], 40)):
        send_without(subnet, ports, count)
    shared, own = analyze(*subnet.save(tmp_path))["incidents"]
    assert (shared["count"], shared["where"]["node"], places(shared)) == (20, "spine0", {("spine0", 2), *alternatives})
    assert (own["count"], own["points"], places(own)) == (6, ["host1"], {("leaf1", 4)})


@pytest.mark.parametrize("hosts, ports, expected, says", [
    (9, [("spine0", 2), ("leaf2", 5)], {("spine0", 2), ("leaf2", 5)},
     "no one link fits, but 2 together do: spine0 port 2, towards host[1,4,7]; leaf2 port 5, towards host5"),
    (9, [("leaf1", 4), ("leaf1", 5)], {("leaf1", None)},
     "no one link fits, but 2 together do: leaf1 port 4, towards host1; leaf1 port 5, towards host4"),
    (5, [("leaf1", 5), ("leaf2", 4)], {("leaf1", 5), ("leaf2", 4), ("spine0", 3)},
     "one of leaf2 port 4 and spine0 port 3, towards host2"),
    (9, [("spine0", 2), ("leaf1", 5)], {("spine0", 2)}, "the one link that fits is spine0 port 2")])
def test_links_that_fail_at_once_are_each_named(tmp_path, hosts, ports, expected, says):
    subnet = fabric(hosts)
    switches = {switch.name: switch for switch in subnet.leaves + subnet.spines}
    for failed, count in (([], 40), (ports, 15), ([], 40)):
        send_without(subnet, [(switches[name], port) for name, port in failed], count)
    incident = the_incident(analyze(*subnet.save(tmp_path)))
    assert (incident["count"], places(incident)) == (15, expected)
    assert says in incident["summary"] and "share a link" not in incident["summary"]
    parts = incident["parts"]
    assert len(parts) == (0 if "one link that fits" in says else 2)
    assert all(len(places(part) & set(ports)) == 1 for part in parts)
    assert not parts or sorted(parts[0]["points"] + parts[1]["points"]) == sorted(incident["points"])


@pytest.mark.parametrize("third, expected", [
    ("the same link", [(36, {("spine0", 2)})]),
    ("its cable in between", [(24, {("spine0", 2)}), (6, {("leaf0", 1), ("spine0", 2), ("leaf1", 8)})]),
    ("another link", [(24, {("spine0", 2)}), (12, {("leaf0", 1), ("spine0", 3), ("leaf2", 4)})])])
def test_a_link_that_loses_in_groups_with_different_members_is_one_incident(tmp_path, third, expected):
    """The third group has one receiver behind a leaf, so its cable fits as well as the links before it."""
    subnet = script.Subnet(hosts=15)
    subnet.start_sm()
    subnet.record(*subnet.hosts)
    bursts, spine = {*range(10, 16), *range(70, 76)}, subnet.spines[0]
    groups = [([1, 4, 5], spine, 2, bursts), ([7, 10, 5], spine, 2, bursts),
              {"the same link": ([13], spine, 2, bursts), "another link": ([2], spine, 3, bursts),
               "its cable in between": ([13], subnet.leaves[1], 8, range(40, 46))}[third]]
    for group, (hosts, *_) in enumerate(groups):
        for host in 0, 3, *hosts:
            subnet.join(subnet.hosts[host], script.ipoib_group(group))
    for number in range(90):
        for group, (_, switch, port, lost) in enumerate(groups):
            send_without(subnet, [(switch, port)] * (number in lost), 1, script.ipoib_group(group))
    incidents = analyze(*subnet.save(tmp_path))["incidents"]
    assert [(one["count"], places(one)) for one in incidents] == expected
    assert "missed some or all of the same" in incidents[0]["summary"]
    assert set(incidents[0]["points"]) == {"host1", "host4", "host7", "host10", *["host13"] * (len(expected) == 1)}


def test_incidents_of_as_many_hosts_come_by_their_size(tmp_path):
    subnet = fabric()
    send(subnet, subnet.spines[0], 2, lost=4)
    send(subnet, subnet.spines[0], 3, lost=9)
    assert [one["count"] for one in analyze(*subnet.save(tmp_path))["incidents"]] == [9, 4]


@pytest.mark.parametrize("recorded, unrecorded", [(9, ""), (3, "; 6 other members were not recorded")])
def test_healthy_says_how_many_members_were_not_recorded(tmp_path, recorded, unrecorded):
    subnet = fabric()
    subnet.send(subnet.hosts[0], GROUP, 100)
    subnet.leave(subnet.hosts[8], GROUP)
    subnet.send(subnet.hosts[0], GROUP, 2)
    report = analyze(*subnet.save(tmp_path)[:1 + recorded], "--address", "sm=fe80::2:c903:a0:0")
    assert report["verdict"] == "healthy"
    assert report["headline"].endswith("the programs were not observed" + unrecorded)


@pytest.mark.parametrize("sent, window, verdict", [
    (20, ["--from", "+0"], "healthy"), (20, ["--from", "+3600"], "inconclusive"),
    (20, ["--from", "+50"], "inconclusive"), (0, ["--from", "+0"], "healthy"), (0, ["--to", "+50"], "healthy"),
    (0, ["--from", "+30", "--to", "+60"], "inconclusive"), (0, ["--to", "2001-01-01T00:00:00Z"], "inconclusive")])
def test_sound_routes_and_a_broadcast_do_not_make_a_time_healthy_that_misses_the_feed(tmp_path, sent, window, verdict):
    subnet = fabric()
    for host in subnet.hosts:
        subnet.join(host, script.BROADCAST)
    subnet.send(subnet.hosts[0], GROUP, sent)
    subnet.wait(100)
    subnet.send(subnet.hosts[0], script.BROADCAST, 1)
    assert analyze(*subnet.save(tmp_path), *window)["verdict"] == verdict


def test_switches_with_the_factorys_description_are_told_apart_by_their_guids(tmp_path):
    subnet = fabric(leaf_name="Quantum Mellanox Technologies")
    for leaf in subnet.leaves[1:]:
        send(subnet, leaf, 5)
    incidents = analyze(*subnet.save(tmp_path))["incidents"]
    assert sorted(place for incident in incidents for place in places(incident)) == [
        (f"{leaf.name} {leaf.guid:#018x}", 5) for leaf in subnet.leaves[1:]]


@pytest.mark.parametrize("discards, expected", [(0, {("leaf0", 1), ("spine0", 2)}), (12, {("leaf0", 1)})])
def test_only_counters_tell_two_links_in_a_row_apart(tmp_path, discards, expected):
    subnet = fabric()
    for host in subnet.hosts[2::3]:
        subnet.leave(host, GROUP)
        host.capture = None
    read(subnet, subnet.leaves[0], 1, 0)
    send(subnet, subnet.leaves[0], 1)
    read(subnet, subnet.leaves[0], 1, discards)
    incident = the_incident(analyze(*subnet.save(tmp_path)))
    assert places(incident) == expected
    assert all(f"{node} port {port}" in incident["summary"] for node, port in expected)


def test_discards_on_a_link_that_the_spared_use_are_not_blamed(tmp_path):
    subnet = fabric()
    read(subnet, subnet.spines[0], 2, 0)
    send(subnet, subnet.leaves[1], 5)
    read(subnet, subnet.spines[0], 2, 500)
    incident, note = analyze(*subnet.save(tmp_path))["incidents"]
    assert (note["code"], note["severity"]) == ("link-errors", "info")
    assert places(incident) == {("leaf1", 5)} and "spine0" not in incident["summary"] + incident["fix"]


@pytest.mark.parametrize("uplink, expected", [
    (False, {("leaf1", 5)}), (True, {("leaf0", 1), ("leaf0", 2), ("spine0", 2), ("spine1", 2)})])
def test_without_tables_the_cabling_gives_every_link_that_fits(tmp_path, uplink, expected):
    subnet = fabric(tables=False)
    send(subnet, *((subnet.spines[0], 2) if uplink else (subnet.leaves[1], 5)))
    assert places(the_incident(analyze(*subnet.save(tmp_path)))) == expected


@pytest.mark.parametrize("capable, says", [(False, "at least 65,535"), (True, "discarded 12 packets")])
def test_a_full_counter_is_at_least_unless_the_port_has_a_wide_one(tmp_path, capable, says):
    subnet = fabric()
    leaf = subnet.leaves[1]
    answer(subnet, leaf, 0x01, struct.pack(">4xI", 2 << 5 if capable else 0))
    read(subnet, leaf, 5, 0xffff, wide=70_000)
    send(subnet, leaf, 5)
    read(subnet, leaf, 5, 0xffff, wide=70_012)
    incident = the_incident(analyze(*subnet.save(tmp_path)))
    assert says in str(incident) and "did not rise" not in str(incident)


@pytest.mark.parametrize("counted, confirmed", [(5, True), (1, False)])
def test_counters_that_were_read_for_part_of_the_loss_must_keep_its_pace(tmp_path, counted, confirmed):
    subnet = fabric()
    for stretch in range(8):
        if stretch in (3, 4):
            read(subnet, subnet.leaves[1], 5, counted * (stretch - 3))
        send(subnet, subnet.leaves[1], 5, lost=5)
    incident = the_incident(analyze(*subnet.save(tmp_path)))
    assert ("pace of the loss" in incident["summary"]) == confirmed


@needs_shared
def test_programs_alone_and_a_short_reading_name_the_port():
    folder = SHARED / "captures/soft-ib/cm-drop-counters"
    incident = the_incident(analyze(folder / "run", folder / "snapshot"))
    assert (places(incident), incident["count"]) == ({("s2", 3)}, 40)


def test_discards_that_hit_no_multicast_are_a_note(tmp_path):
    subnet = fabric(hosts=3)
    read(subnet, subnet.leaves[1], 4, 0)
    subnet.send(subnet.hosts[0], GROUP, 20)
    read(subnet, subnet.leaves[1], 4, 300)
    report = analyze(*subnet.save(tmp_path))
    assert [(each["code"], each["count"]) for each in report["findings"]] == [("link-errors", 300)]
    assert not alarms(report)


def lldp(name, port, bridge=True):
    tlvs = [(1, b"\7" + name), (2, b"\5" + port), (3, b"\0\x78"), (5, name),
            (7, struct.pack(">HH", 0x84, 4 if bridge else 0x80))]
    body = b"".join(struct.pack(">H", kind << 9 | len(value)) + value for kind, value in tlvs)
    return bytes.fromhex("0180c200000e 0200000001") + bytes([bridge]) + b"\x88\xcc" + body + bytes(2)


def datagram(number):
    udp = struct.pack(">HHHH", 4000, 5000, 40, 0) + random.Random(number).randbytes(32)
    ip = struct.pack(">BBHHHBBH4B4B", 0x45, 0, 60, number, 0, 8, 17, 0, 10, 0, 0, 1, 239, 1, 1, 1)
    return bytes.fromhex("01005e010101 020000000001 0800") + ip + udp


@pytest.mark.parametrize("victims, where, says", [
    ({3, 4}, {"node": "tor2", "port": None}, "they share switch tor2"),
    ({4}, {"node": "tor2", "port": 4}, "tor2 port swp4, towards n4"),
    ({2}, {"node": "tor1", "port": None, "port_name": "Ethernet2/1"}, "tor1 port Ethernet2/1, towards n2"),
    ({2, 3}, {"node": "tor1", "port": None, "alternatives": [{"node": "tor2", "port": None}]}, "no one link fits"),
    ({2, 3, 4}, None, "share a link")])
def test_lldp_names_the_switch_that_the_victims_share(tmp_path, victims, where, says):
    for host in range(1, 5):
        port = b"Ethernet%d/1" % host if host < 3 else b"swp%d" % host
        frames = [lldp(b"tor%d" % ((host + 1) // 2), port), lldp(b"server", b"eth0", bridge=False)]
        frames = [(index, frame) for index, frame in enumerate(frames)]
        frames += [(10 + number, datagram(number)) for number in range(100) if host not in victims or number % 9 != 4]
        records = (struct.pack("<IIII", 1_700_000_000, 1000 * at, len(frame), len(frame)) + frame
                   for at, frame in frames)
        (tmp_path / f"n{host}.pcap").write_bytes(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
                                                 + b"".join(records))
    incident = the_incident(analyze(tmp_path))
    assert incident["where"] == where and says in incident["summary"]
