"""A kernel's bond over two Soft-RoCE links."""
import pytest

from tests.support.host_records import records

pytestmark = pytest.mark.lab

SETUP = """
ip link add bond0 type bond mode balance-xor
for n in 1 2; do
  ip link add leg$n type veth peer name far$n
  ip link set leg$n master bond0
  ip link set far$n up
  rdma link add rxe$n type rxe netdev leg$n
done
ip address add 10.10.77.1/24 dev bond0
ip link set bond0 up
until [ "$(cat /sys/class/net/leg?/operstate | sort -u)" = up ]; do sleep 0.1; done
"""
UNDO = "for n in 1 2; do rdma link delete rxe$n; ip link delete leg$n; done; ip link delete bond0"


def test_a_bond_is_captured_whole_and_one_of_its_ports_proves_no_loss(lab, tmp_path):
    lab.h3.tell("modprobe bonding max_bonds=0")
    lab.h3.shell(SETUP, undo=UNDO)
    whole, part, neither = (tmp_path / f"{name}.pcapng" for name in ("whole", "part", "neither"))
    capture = ["mcscope", "capture", "--duration", 0.1, "--no-taps", "-w"]
    mirror = ["--backend", "mirror", "--group", lab.new_group(), "--buffer-size", "1M"]
    jobs = [lab.h3.start(*capture, whole, "-i", "bond0"), lab.h3.start(*capture, part, "-d", "rxe2", *mirror),
            lab.h3.start(*capture, neither, "-i", "bond0", *mirror)]

    assert "Using pcap" in jobs[0].wait().stderr
    assert [start.sees_rdma for start in records(whole, "capture_start")] == [1]
    assert not records(whole, "capture_drops")
    # Once for each port.
    assert len(records(whole, "port_address", address="10.10.77.1")) == 2
    jobs[1].wait()
    assert {drops.reason for drops in records(part, "capture_drops")} == {
        "the bond also used leg1, which was not captured"}
    assert "choose a port with -d: rxe1:1 (bond0) and rxe2:1 (bond0)" in jobs[2].wait(2).stderr
