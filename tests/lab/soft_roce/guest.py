"""A guest with a Soft-RoCE device."""
from pathlib import Path
from typing import Any, Sequence

from tests.support.guests.guest import SENDER, Guest
from tests.support.guests.image import Image
from tests.support.harness import Namespace

SETUP = """
modprobe -a crc32_generic rdma_rxe ib_uverbs rdma_ucm ib_umad 8021q
echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
ip address add {address}/24 dev eth0
ip link set eth0 qlen 30000
ip link set eth0 up
chroot /host /usr/bin/rdma link add rxe0 type rxe netdev eth0
"""


class RoceGuest(Guest):
    def __init__(self, number: int, image: Image, network: Namespace, work: Path, prelude: str = "") -> None:
        self.address = f"10.10.0.{number}"
        self.gid = f"::ffff:{self.address}"
        self.mac = f"52:54:00:00:00:{number:02x}"
        self.link = f"tap{number}"
        self.peers: Sequence[RoceGuest] = ()
        super().__init__(f"h{number}", image, network, work, prelude + SETUP.format(address=self.address),
                         ["-netdev", f"tap,id=net,ifname={self.link},script=no,downscript=no",
                          "-device", f"virtio-net-pci,netdev=net,mac={self.mac},romfile="])

    def send(self, *arguments: object, under: Sequence[object] = ()) -> Any:
        """Runs mcast-send and gives its counts once the packets have reached the other guests."""
        counts = self.run(*under, SENDER, *arguments).json()
        self.flush()
        return counts

    def flush(self) -> None:
        """Returns once all that this guest has sent has arrived: a ping cannot overtake it."""
        self.run("busybox", "sh", "-c", "; ".join(f"ping -q -c1 -W5 {peer.address}" for peer in self.peers),
                 status=None)

    def add_vlan(self, vlan: int, priority: int = 0) -> str:
        """Adds eth0.VLAN, which sends with that PCP, for this test. Gives its address, 10.10.VLAN.N."""
        address = f"10.10.{vlan}.{self.name[1:]}"
        mapping = " ".join(f"{level}:{priority}" for level in range(8))
        self.shell(f"ip link add link eth0 name eth0.{vlan} up type vlan id {vlan} egress-qos-map {mapping}\n"
                   f"ip address add {address}/24 dev eth0.{vlan}\n"
                   f"until grep -qs ffff:0a0a:{vlan:02x} /sys/class/infiniband/rxe0/ports/1/gids/?; do :; done",
                   undo=f"ip link delete eth0.{vlan}")
        return address
