"""What DPDK needs a guest for: a driver that takes flow rules, and a physical port that is the test's own."""
import re

import pytest

from tests.support.harness import MCSCOPE
from tests.support.packets import ip, roce, tagged, write_pcap
from tests.support.recordings import packets_in

pytestmark = pytest.mark.lab


def test_flow_rules_drop_other_groups_in_the_port(lab, tmp_path):
    wanted = [roce(1), roce(2, "ff0e::1"), tagged(roce(3), 100), ip("224.0.0.1", 2, bytes.fromhex("1164ee9b00000000"))]
    replay = write_pcap(tmp_path / "in.pcap", [roce(4, "239.1.1.2"), roce(5, "ff0e::2"), *wanted])
    lab.h1.tell("modprobe -a tun sch_multiq sch_ingress cls_flower act_skbedit act_gact")
    lab.h1.shell("until [ -d /sys/module/act_gact ]; do sleep 0.1; done")
    agent = lab.h1.start(MCSCOPE, "capture", "-w", tmp_path / "out.pcapng", "--group", "239.1.1.1,ff0e::1", "--no-taps",
                         "--dpdk-args", "--no-huge -m 256 --vdev net_tap0,iface=dtap0").wait_for("Capturing on")
    rules = lab.h1.shell(f"tcpreplay -qt -i dtap0 {replay}; tc -s filter show dev dtap0 parent 1:")
    agent.stop()
    assert "drops other groups with flow rules" in agent.stderr
    assert sum(map(int, re.findall(r"dropped (\d+)", rules))) == 2
    kernels_own_mld = bytes.fromhex("333300000016")
    assert [frame for frame in packets_in(tmp_path / "out.pcapng") if frame[:6] != kernels_own_mld] == wanted


def test_a_physical_port_is_refused_unless_it_is_dedicated(lab, tmp_path):
    refused = lab.h1.run(MCSCOPE, "capture", "-w", tmp_path / "out.pcapng", "-i", "eth0", "--backend", "dpdk", status=2)
    assert "it is a physical port" in refused.stderr and "--dedicated" in refused.stderr
