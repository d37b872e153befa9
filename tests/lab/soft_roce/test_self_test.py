"""`doctor --self-test --report` on a real verbs device and a kernel with probes."""
import ipaddress
import json
import re

import pytest

pytestmark = pytest.mark.lab

# Soft-RoCE never takes a group's MAC off the netdev again, and its packets count among UDP's first figures.
STATE = """
ip -brief link; ip -brief address; ip -4 maddress; ip netns; rdma resource; find /run
grep Udp: /proc/net/snmp | cut -d' ' -f3,4,6-
"""


def identifiers(guest):
    """In every spelling that the kernel uses."""
    listed = guest.shell("cd /sys/class/infiniband/rxe0; cat node_guid ports/1/gids/[0-3]").split()
    gids = [ipaddress.IPv6Address(gid) for gid in listed[1:] if int(ipaddress.IPv6Address(gid))]
    assert ipaddress.IPv6Address(guest.gid) in gids
    found = [guest.name, guest.address, guest.mac, "rxe0", "eth0", listed[0], *map(str, gids),
             *(gid.exploded for gid in gids)]
    return {*found, *(word.replace(":", "") for word in found)}


def test_every_source_and_tap_is_tried_and_the_report_names_nothing(lab, tmp_path):
    path, group = tmp_path / "report.json", lab.new_group()
    before = lab.h2.shell(STATE)
    done = lab.h2.run("mcscope", "doctor", "--self-test", "--group", group, "--report", path)
    assert lab.h2.shell(STATE) == before

    text = path.read_text()
    report = json.loads(text)
    [port] = report["ports"]
    assert report["passed"], done.stdout
    assert {trial["name"]: trial["result"] for trial in report["trials"] if trial["name"] != "dpdk"} == dict.fromkeys(
        ["loopback", "pcap", "ip-groups", "drops", "socket-joins", "sockets"], "passed")
    assert {trial["name"]: trial["result"] for trial in port["trials"]} == {
        **dict.fromkeys(["loopback", "mirror", "following-mirror", "pcap", "attach", "cm-join", "rdma-tables",
                         "rdma-counters", "ethtool", "run"], "passed"),
        **dict.fromkeys(["verbs", "dcb"], "unavailable")}

    assert "rxe0:1: the device takes no flow rules" in done.stdout
    assert "[device]:1: the device takes no flow rules" in text
    assert [word for word in {*identifiers(lab.h2), group} if re.search(rf"(?<![a-z]){re.escape(word)}", text)] == []
