"""The host taps of `mcscope capture`, against what the programs, the kernel's tools and the wire say."""
import errno
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import analyze
from tests.support.host_records import ERF, frames, records
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab
TAPS = {"attach", "cm-join", "kernel-mad", "rdma-tables", "rdma-resources", "rdma-counters", "key-violations",
        "ip-groups", "sockets"}
ERF_HEADER, LRH, BTH_AND_DETH, MAD = 16, 8, 20, 256
SA_CLASS, CM_CLASS = 3, 7
SA_MESSAGE = ("/usr/bin/python3", "-IS", Path(__file__).with_name("sa_message.py"))


def start_capture(guest, path, *under):
    job = guest.start(*under, "mcscope", "capture", "--backend", "pcap", "-i", "eth0", "-w", path)
    job.wait_for("Capturing on")
    wait_until(lambda: records(path, "tap_status", tap="sockets"), "the last host tap's state to reach the file")
    return job


def test_probes_and_tables_agree_with_the_programs(lab, tmp_path):
    host, path = lab.h2, tmp_path / "h2.pcapng"
    old_group, group, full_group = lab.new_group(), lab.new_group(), lab.new_group()
    old = host.receiver("-g", old_group, "--qkey", 7)
    capture = start_capture(host, path)
    assert {status.tap for status in records(path, "tap_status", active=True)} >= TAPS, str(capture)
    at_start = {name: records(path, name) for name in ("host_qp", "cm_id", "host_group")}

    polite, killed = host.receiver("-g", group, "--qps", 2), host.receiver("-g", group, "--join", "send-only")
    greedy = host.receiver("-g", full_group, "--qps", 58, "--buffers", 1, "--join", "none").counts()
    vlan_address = host.add_vlan(100)
    lab.h1.send("-g", old_group, "-n", 25)
    wait_until(lambda: records(path, "host_qp", pid=polite.pid, state=3), "a poll of the QPs")
    killed.stop(signal.SIGKILL, status=None)
    polite, old = polite.counts(), old.counts()
    device, contexts = host.shell("ibv_devinfo -v; echo @; rdma resource show").split("@")
    capture.stop()
    assert " ctx 0 " in contexts  # of verbs: the programs have ended, and the capture has none
    assert not [status for status in records(path, "tap_status", active=False) if status.tap in TAPS]

    # What was there before the capture.
    assert [(qp.qpn, qp.pid, qp.process, qp.state) for qp in at_start["host_qp"] if qp.pid] == [
        (old["qpn"], old["pid"], "mcast-recv", 3)]
    assert [(one.pid, one.source, one.destination) for one in at_start["cm_id"]] == [
        (old["pid"], host.address, old_group)]
    assert [(one.netdev, one.users) for one in at_start["host_group"] if one.group == old_group] == [("eth0", 1)]
    assert [one.attach for one in records(path, "qp_attach", pid=old["pid"])] == [False]

    # Calls, also those that the kernel makes for a killed process.
    qpns = [qp["qpn"] for qp in polite["qps"]]
    calls = records(path, "qp_attach", pid=polite["pid"], process="mcast-recv", device="rxe0", mgid=group, error=0)
    assert [(call.attach, call.qpn) for call in calls] == [(attach, qpn) for attach in (1, 0) for qpn in qpns]
    assert [call.attach for call in records(path, "qp_attach", pid=killed.pid, mgid=group)] == [1, 0]
    for pid, state in ((polite["pid"], 1), (killed.pid, 8)):
        joins = records(path, "cm_join", pid=pid, group=group, source=host.address, error=0)
        assert [(join.join, join.join_state) for join in joins] == [(1, state), (0, 0)]
    assert (records(path, "cm_join", pid=polite["pid"])[0].cm_id == records(path, "cm_id", pid=polite["pid"])[0].cm_id)
    refused = [qp["qpn"] for qp in greedy["qps"] if qp["attach_errno"] == errno.ENOMEM]
    assert len(refused) == 2
    assert [call.qpn for call in records(path, "qp_attach", pid=greedy["pid"], error=errno.ENOMEM)] == refused

    # Tables and their changes.
    port = records(path, "rdma_port")[0]
    assert (port.device, port.port, port.ethernet, port.state, port.mtu) == ("rxe0", 1, 1, 4, 1024)
    for limit in ("max_mcast_grp", "max_mcast_qp_attach"):
        assert getattr(port, limit) == int(re.search(rf"{limit}:\s+(\d+)", device)[1])
    assert [(gid.index, gid.netdev, gid.vlan) for gid in records(path, "gid_entry", gid=host.address)] == [
        (polite["gid_index"], "eth0", None)]
    assert [(gid.netdev, gid.vlan) for gid in records(path, "gid_entry", gid=vlan_address)] == [("eth0.100", 100)]
    assert [key.pkey for key in records(path, "pkey_entry")] == [0xffff]
    assert not records(path, "host_qp", qpn=qpns[0])[-1].present
    assert not records(path, "host_group", group=group)[-1].present
    assert sum(reading.rise for reading in records(path, "rdma_counter", name="qkey_viol_cntr")) == 25
    assert sum(reading.rise for reading in records(path, "rdma_counter", name="rcvd_pkts")) == 25


def test_tapped_mads_equal_those_on_the_wire(lab, tmp_path):
    path = tmp_path / "h2.pcapng"
    link = lab.tcpdump(lab.h2, tmp_path, "udp port 4791")
    capture = start_capture(lab.h2, path)
    server = lab.h1.start("rping", "-s", "-a", lab.h1.address, "-C", 1)
    wait_until(lambda: "LISTEN" in lab.h1.run("rdma", "resource", "show", "cm_id").stdout, "rping to listen")
    lab.h2.run("rping", "-c", "-a", lab.h1.address, "-C", 1)
    server.wait(None)
    administrator = lab.h1.start(*SA_MESSAGE).wait_for("ready")
    lab.h2.start(*SA_MESSAGE, "fe80::5054:ff:fe00:1")
    assert administrator.wait().json() == 56 + 500
    lab.h1.flush()
    capture.stop()

    shown = subprocess.run(["tshark", "-r", link.stop(), "-Y", "infiniband.bth.destqp == 1", "-T", "fields",
                            "-e", "udp.payload"], capture_output=True, text=True, check=True).stdout
    on_wire = [bytes.fromhex(payload)[BTH_AND_DETH:][:MAD] for payload in shown.split()]
    tapped = [frame[ERF_HEADER + LRH + BTH_AND_DETH:][:MAD] for frame in frames(path, ERF)]
    classes = [mad[1] for mad in on_wire]
    assert classes.count(CM_CLASS) >= 5  # REQ, REP, RTU, DREQ, DREP
    assert classes.count(SA_CLASS) >= 5  # three segments and their acknowledgements
    # The two ends' disconnects may cross.
    assert tapped[:3] == on_wire[:3] and sorted(tapped) == sorted(on_wire)


def test_a_tap_that_cannot_start_is_reported_and_the_others_go_on(lab, tmp_path):
    path = tmp_path / "h3.pcapng"
    capture = start_capture(lab.h3, path, "setpriv", "--bounding-set", "-bpf,-sys_admin,-perfmon").stop()
    refused = {status.tap: status.reason for status in records(path, "tap_status", active=False) if status.tap in TAPS}
    assert refused == dict.fromkeys(("attach", "cm-join", "kernel-mad", "key-violations"),
                                    "loading kernel probes needs root")
    assert "needs root" in capture.stderr
    assert records(path, "gid_entry")


def test_a_container_says_that_it_has_no_counters(lab, tmp_path):
    path = tmp_path / "h3.pcapng"
    script = 'mount -t sysfs sysfs /sys && ip link add eth0 up type veth && ip link set veth0 up && exec "$@" -d rxe0'
    capture = start_capture(lab.h3, path, "unshare", "--net", "--mount", "sh", "-c", script, "sh").stop()
    assert "rdma-counters: sysfs has no counters of rxe0" in capture.stderr
    assert records(path, "rdma_port", device="rxe0", state=4) and not records(path, "rdma_counter", name="rcvd_pkts")
    assert [one["stage"] for one in analyze(path)["coverage"]
            if not one["checked"] and "rdma-counters tap failed" in one["note"]] == ["qp"]
