"""Priority findings on real captures."""
import subprocess

import pytest

from tests.support.harness import SAMPLES, SHARED, alarms, analyze, codes, mcscope, needs_shared, require

ROCE, OPENSM, PUBLIC = SHARED / "captures/soft-roce", SHARED / "captures/opensm", SHARED / "public"


def captures(folder):
    return sorted(folder.glob("*.pcap"))


@needs_shared
def test_the_untagged_sender_beside_a_tagged_one():
    finding, = [each for each in analyze(*captures(ROCE / "vlan"))["findings"] if each["severity"] != "info"]
    assert (finding["code"], finding["gid"], finding["qpn"]) == ("untagged-priority", "::ffff:10.10.0.1", 21)
    assert "10.100.0.1" in finding["fix"] and finding["count"] == 80


@needs_shared
def test_pasted_dscp_trust_settles_it():
    assert alarms(analyze(*captures(ROCE / "vlan"), PUBLIC / "text/mlnx_qos.txt")) == set()
    assert alarms(analyze(*captures(ROCE / "healthy"), PUBLIC / "text/mlnx_qos.txt")) == {"lossy-priority"}


@needs_shared
@pytest.mark.parametrize("files", [["sm.pcap"], ["saquery-g.txt", "qos-policy.conf"], ["."]], ids=str)
def test_service_levels(files):
    assert alarms(analyze(*(OPENSM / "qos-mismatch" / name for name in files))) == {"sl-mismatch"}
    assert codes(analyze(*(OPENSM / "qos-agree" / name for name in files))) == set()


@needs_shared
def test_public_captures_raise_no_alarm_alone_or_together():
    files = [path for folder in ("dcbx", "rocev1", "rocev2") for path in captures(PUBLIC / folder)]
    for chosen in *([path] for path in files), files:
        assert alarms(analyze(*chosen)) == set(), chosen


@needs_shared
def test_dcbx_is_read_as_tshark_reads_it():
    require("tshark")
    fields = [word for priority in range(8) for word in ("-e", f"lldp.dcbx.feature.pfc.prio{priority}")]
    for path in PUBLIC / "dcbx/dcb_pfc.pcap", PUBLIC / "dcbx/lldp-app-priority.pcap":
        flags = subprocess.check_output(["tshark", "-r", path, "-T", "fields", *fields], text=True).split()
        lossless = [priority for priority, flag in enumerate(flags[-8:]) if flag in ("1", "True")]
        assert lossless and analyze(path)["classes"][0]["lossless"] == lossless


def test_the_terminal_sets_asked_beside_seen():
    text = mcscope("analyze", SAMPLES / "cases/no-priority", "--lossless-priority", 3).stdout
    assert "GID 1, SL 3, TC 0" in text and "untagged, DSCP 0" in text and "0, lossy" in text
