"""What a capture claims to see on bonds and switchdev ports. The netdevs are real, and sysfs is constructed."""
import os
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.agent import Agent, Link
from tests.support.harness import MCSCOPE, analyze, codes, namespace
from tests.support.host_records import records
from tests.support.verbs_double import LIBRARY, Adapter, roce_frame
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab


class Host:
    """Stands for /sys/class, as the kernel lays it out."""

    def __init__(self, folder, network):
        self.root, self.network, self.file = folder / "sys", network, folder / "host.pcapng"
        self.write("infiniband/.keep", "").unlink()

    def write(self, path, line):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_name("new").write_text(f"{line}\n")
        return file.with_name("new").rename(file)

    def netdev(self, name, function=None, **attributes):
        for attribute, value in {"operstate": "up", "type": 1, **attributes}.items():
            self.write(f"net/{name}/{attribute}", value)
        if function:
            (self.root / f"pci/{function}/net").mkdir(parents=True, exist_ok=True)
            (self.root / f"pci/{function}/net/{name}").symlink_to(self.root / "net" / name)
            (self.root / f"net/{name}/device").symlink_to(self.root / "pci" / function)

    def stack(self, upper, kind, *lowers):
        self.netdev(upper, uevent=f"DEVTYPE={kind}")
        for lower in lowers:
            (self.root / f"net/{upper}/lower_{lower}").symlink_to(f"../{lower}")
            (self.root / f"net/{lower}/upper_{upper}").symlink_to(f"../{upper}")
            if kind != "vlan":
                (self.root / f"net/{lower}/master").symlink_to(f"../{upper}")
            if kind == "bond":
                self.write(f"net/{lower}/bonding_slave/state", "active")

    def device(self, name, function, gids_of=None):
        """Its GID ends in the last digit of its name."""
        self.write(f"infiniband/{name}/ports/1/state", "4: ACTIVE")
        self.write(f"infiniband/{name}/ports/1/gids/0", f"fe80::c:{name[-1]}")
        if gids_of:
            self.write(f"infiniband/{name}/ports/1/gid_attrs/ndevs/0", gids_of)
        (self.root / f"pci/{function}/infiniband/{name}").mkdir(parents=True)
        (self.root / f"infiniband/{name}/device").symlink_to(self.root / "pci" / function)

    def prefix(self):
        return self.network.command("sh", "-ec", 'mount --bind "$0" /sys/class; exec "$@"', self.root)

    def capture(self, *arguments, **options):
        return Agent(self.file, "--force", "--no-taps", *arguments, prefix=self.prefix(), **options)

    def facts(self):
        """Whether the file claims RDMA, the last digits of its devices, and whether it was blind."""
        [start] = records(self.file, "capture_start")
        gids = [found.address for found in records(self.file, "port_address") if found.address]
        return (bool(start.sees_rdma), "".join(gid[-1] for gid in gids if gid.startswith("fe80::c:")),
                bool(records(self.file, "capture_drops")))


@pytest.fixture(scope="module")
def links():
    with namespace() as network, ExitStack() as cleanup:
        yield {name: Link(network, name, cleanup) for name in ("eth0", "eth1", "bond0", "upper")}


@pytest.fixture
def host(tmp_path, links):
    return Host(tmp_path, links["eth0"].network)


def plain(host):
    host.netdev("eth0", "0000:3b:00.0")


def one_adapter(host):
    plain(host)
    host.netdev("eth1", "0000:5e:00.0")
    host.device("mlx5_0", "0000:3b:00.0", "eth0")


def soft_roce(host):
    one_adapter(host)
    host.write("infiniband/rxe7/parent", "eth1")
    host.write("infiniband/rxe7/ports/1/gids/0", "fe80::c:7")


def switchdev(host):
    host.netdev("eth0", "0000:3b:00.0", phys_port_name="p0")
    host.netdev("eth1", "0000:3b:00.0", phys_port_name="pf0vf0")
    host.device("mlx5_0", "0000:3b:00.0")


def roce_bond(host):
    """One device for both ports of an adapter."""
    plain(host)
    host.netdev("eth1", "0000:3b:00.1")
    host.stack("bond0", "bond", "eth0", "eth1")
    host.device("mlx5_bond_0", "0000:3b:00.0", "bond0")


def two_adapters(host, kind="bond"):
    plain(host)
    host.netdev("eth1", "0000:5e:00.0")
    host.stack("bond0", kind, "eth0", "eth1")
    host.stack("upper", "vlan", "bond0")
    host.device("mlx5_0", "0000:3b:00.0", "bond0")
    host.device("mlx5_1", "0000:5e:00.0", "bond0")


def team(host):
    two_adapters(host, "team")


def bridge(host):
    one_adapter(host)
    host.stack("upper", "bridge", "eth0", "eth1")


def active_backup(host):
    two_adapters(host)
    host.write("net/eth0/bonding_slave/state", "backup")


def ipoib_bond(host):
    for number, function in enumerate(["0000:3b:00.0", "0000:5e:00.0"]):
        host.netdev(f"eth{number}", function, type=32)
        host.device(f"mlx5_{number}", function)
    host.stack("bond0", "bond", "eth0", "eth1")
    host.write("net/eth0/bonding_slave/state", "backup")


@pytest.mark.parametrize("shape, netdev, sees_rdma, devices, blind", [
    (plain, "eth0", True, "", False),
    (plain, "any", True, "", False),
    (one_adapter, "eth0", False, "0", False),
    (one_adapter, "any", False, "0", False),
    (soft_roce, "eth1", True, "7", False),
    (soft_roce, "any", False, "07", False),
    (switchdev, "eth0", False, "0", False),
    (switchdev, "eth1", False, "", False),
    (roce_bond, "bond0", False, "0", False),
    (roce_bond, "eth0", False, "0", True),
    (roce_bond, "eth1", False, "0", True),
    (two_adapters, "bond0", False, "01", False),
    (two_adapters, "upper", False, "01", False),
    (two_adapters, "eth1", False, "1", True),
    (team, "eth1", False, "1", True),
    (bridge, "upper", False, "0", False),
    (bridge, "eth0", False, "0", False),
    (active_backup, "eth1", False, "1", False),
    (active_backup, "eth0", False, "0", True),
    (ipoib_bond, "bond0", False, "10", False),
])
def test_libpcap_claims_only_what_it_sees(host, shape, netdev, sees_rdma, devices, blind):
    shape(host)
    with host.capture("-i", netdev, "--backend", "pcap", "--duration", 0.001) as agent:
        agent.wait()
    assert host.facts() == (sees_rdma, devices, blind)


@pytest.mark.parametrize("state, cause", [("active", "capture-loss"), ("backup", "fabric-loss")])
def test_what_may_have_taken_the_other_member_is_not_lost(host, links, tmp_path, state, cause):
    plain(host)
    host.netdev("eth1")
    host.stack("bond0", "bond", "eth0", "eth1")
    host.write("net/eth1/bonding_slave/state", state)
    frames = [roce_frame(psn) for psn in range(100)]
    whole = links["upper"].capture(tmp_path / "whole.pcapng", "--no-taps")
    with host.capture("-i", "eth0", "--backend", "pcap", "--name", "member") as agent:
        for psn, frame in enumerate(frames):
            links["upper"].deliver([frame])
            links["eth1" if 40 <= psn < 60 else "eth0"].deliver([frame])
        assert [agent.stop()["packets"], whole.stop()["packets"]] == [80, 100]
    report = analyze(whole.path, host.file)
    [row] = [row for row in report["deliveries"] if row["point"] == "member"]
    assert (row["missing"], row["unknown"]) == ((0, 20) if state == "active" else (20, 0))
    assert codes(report) == {cause} and report["verdict"] != "healthy"
    assert ("on the bond itself" in report["findings"][0]["fix"]) == (state == "active")


def test_a_failover_makes_the_capture_blind(host):
    active_backup(host)
    with host.capture("-i", "eth1", "--backend", "pcap") as agent:
        assert "eth1 is one part of a bond" in agent.messages()
        host.write("net/eth0/bonding_slave/state", "active")
        wait_until(lambda: records(host.file, "capture_drops"), "a blind interval")
        agent.stop()
    assert {drops.reason for drops in records(host.file, "capture_drops")} == {
        "the bond also used eth0, which was not captured"}


@pytest.mark.skipif(not LIBRARY.exists(), reason="built without verbs")
def test_verbs_opens_no_device_for_a_capture_through_libpcap(host, tmp_path):
    plain(host)
    adapter = Adapter(tmp_path / "adapter", neighbour=True)
    done = subprocess.run([*host.prefix(), "env", f"LD_PRELOAD={LIBRARY}", MCSCOPE, "capture", "-i", "eth0", "-w",
                           host.file, "--no-taps", "--duration", "0.001"], capture_output=True, text=True, check=True,
                          env={**os.environ, "VERBS_DOUBLE": str(adapter.folder)})
    assert "Using pcap" in done.stderr and "this host has mlx5_0:1 (lo) and mlx5_1:1" in done.stderr
    assert adapter.opened() == []
