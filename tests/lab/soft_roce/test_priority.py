"""Priorities with real GID tables, VLAN devices and a bridge that rewrites them."""
import os
import shutil

import pytest

from tests.support.harness import SAMPLES, alarms, analyze, codes

pytestmark = pytest.mark.lab
LOSSLESS = ("--lossless-priority", 3)


def keep(sample, *paths):
    if os.environ.get("MCSCOPE_WRITE_SAMPLES"):
        for path in paths:
            shutil.copy(path, SAMPLES / sample)


def capture(guest, folder):
    return guest.start("mcscope", "capture", "--backend", "pcap", "-i", "eth0", "-w", folder / f"{guest.name}.pcapng")


def gid_index(guest, address):
    """As the kernel has it."""
    low = "{:02x}{:02x}:{:02x}{:02x}".format(*map(int, address.split(".")))
    return int(guest.shell(f"cd /sys/class/infiniband/rxe0/ports/1/gids; until grep -ls ffff:{low} ?; do :; done"))


def test_no_priority_names_the_vlans_gid_index(lab, tmp_path):
    group = lab.new_group()
    address = lab.h1.add_vlan(100, priority=3)
    index = gid_index(lab.h1, address)
    pingpong = ("ibv_rc_pingpong", "-g", 1, "-n", 16, "-s", 64, "-e")
    agents = [capture(guest, tmp_path) for guest in (lab.h1, lab.h2)]
    server = lab.h2.start("stdbuf", "-oL", *pingpong)
    for agent in agents:
        agent.wait_for("Capturing on")
    server.wait_for("local address")
    lab.h2.receiver("-g", group)
    lab.h1.run(*pingpong, lab.h2.address)
    lab.h1.send("-g", group, "-n", 40, "--sl", 3, under=["mcscope", "run", "-w", tmp_path / "h1-sender.pcapng", "--"])
    for agent in agents:
        agent.stop()

    assert alarms(analyze(tmp_path)) == set()
    report = analyze(tmp_path, *LOSSLESS)
    assert alarms(report) == {"untagged-priority"}
    fixes = {finding["mgid"]: finding["fix"] for finding in report["findings"] if finding["point"] == "h1"}
    assert fixes.keys() == {f"::ffff:{group}", None}
    for fix in fixes.values():
        assert f"GID index {index} ({address}, VLAN 100) and SL 3" in fix
    assert {"gid_index": 1, "sl": 3, "traffic_class": 0} in [flow["asked"] for flow in report["priorities"]]
    keep("cases/no-priority", *tmp_path.glob("*.pcapng"))


def test_a_rewriting_bridge_and_a_moving_gid(lab, tmp_path):
    group = lab.new_group()
    address = lab.h1.add_vlan(100, priority=3)
    # The kernel rewrites a tag only as a whole, so `vlan pcp set` would do nothing.
    lab.bridge.rule(lab.h3.link, f"vlan id 100 @ll,112,16 set {1 << 13 | 100}")
    lab.bridge.rule(lab.h3.link, "vlan id 100 ip dscp set 10")
    dumps = [lab.tcpdump(guest, tmp_path) for guest in lab.guests]
    lab.h1.send("-g", group, "-n", 40, "--bind", address, "--sl", 3, "--traffic-class", 104)
    h1, h2, h3 = (dump.stop() for dump in dumps)

    assert codes(analyze(h1, h2, *LOSSLESS)) == set()
    report = analyze(h1, h2, h3, *LOSSLESS)
    assert [(finding["code"], finding["point"]) for finding in report["findings"]] == [("priority-rewritten", "h3")] * 2
    summaries = " ".join(finding["summary"] for finding in report["findings"])
    assert "but PCP 1 at h3" in summaries and "but DSCP 10 at h3" in summaries
    keep("healthy-vlan", h1, h2)
    keep("priority-rewritten", h1, h2, h3)

    agent = capture(lab.h1, tmp_path).wait_for("Capturing on")
    before = gid_index(lab.h1, address)
    sender = lab.h1.start("mcast-send", "-g", group, "-n", 100_000, "--rate", 50, "--bind", address).wait_for("ready: ")
    lab.h1.shell(f"ip address delete {address}/24 dev eth0.100; ip address add {address}/24 dev eth0.100")
    after = gid_index(lab.h1, address)
    agent.stop()
    sender.stop(status=None)
    changed, = analyze(tmp_path / "h1.pcapng")["findings"]
    assert changed["code"] == "gid-changed"
    assert f"GID index {before} of rxe0:1" in changed["summary"] and f"now at GID index {after}" in changed["fix"]
