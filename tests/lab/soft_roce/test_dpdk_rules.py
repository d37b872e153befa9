"""net_tap turns rte_flow rules into the kernel's tc filters, whose counters show what each rule did."""
import json

import pytest

from tests.support.harness import analyze

pytestmark = pytest.mark.lab


def test_flow_rules_drop_other_groups_before_dpdk_receives_them(lab, tmp_path):
    wanted, other = lab.new_group(), lab.new_group()
    file = tmp_path / "tap.pcapng"
    lab.h3.tell("modprobe -a tun sch_multiq sch_ingress cls_flower act_gact act_skbedit act_mirred")
    agent = lab.h3.start("mcscope", "capture", "-w", file, "--json", "--no-taps", "--dedicated", "--group", wanted,
                         "--buffer-size", "4M", "--dpdk-args", "--no-huge --no-pci -m 128 --vdev net_tap0,iface=dtap0")
    assert "drops other groups with flow rules" in agent.wait_for("Capturing on").stderr
    lab.h3.shell("ip link set eth0 allmulticast on; tc qdisc add dev eth0 ingress\n"
                 "tc filter add dev eth0 ingress protocol ip flower ip_proto udp action mirred egress mirror dev dtap0",
                 undo="ip link set eth0 allmulticast off; tc qdisc delete dev eth0 ingress")
    lab.h1.run("mcast-send", "-g", other, "-n", 30)
    lab.h1.send("-g", wanted, "-n", 50)

    filters = json.loads(lab.h3.run("tc", "-s", "-j", "filter", "show", "dev", "dtap0", "parent", "1:").stdout)
    matched = {rule["options"]["keys"].get("dst_ip"): rule["options"]["actions"][0]["stats"]["packets"]
               for rule in filters if "options" in rule}
    assert (matched[wanted], matched["224.0.0.0/4"]) == (50, 30)
    agent.stop()
    assert [(row["mgid"], row["received"]) for row in analyze(file)["deliveries"]] == [(f"::ffff:{wanted}", 50)]
