"""A guest with the software InfiniBand adapter, and an Ethernet port that serves only ssh."""
from ipaddress import IPv6Address
from pathlib import Path
from typing import Sequence

from tests.lab.soft_ib.cable import Cable
from tests.support.guests.guest import Guest, Job
from tests.support.guests.image import Image
from tests.support.harness import Namespace

DEVICE = "softib0"
PORT_FOLDER = f"/sys/class/infiniband/{DEVICE}/ports/1"
SETUP = """
modprobe -a rdmavt ib_uverbs rdma_ucm ib_umad
modprobe ib_ipoib recv_queue_size=1024
for netdev in eth0 eth1; do echo 1 >/proc/sys/net/ipv6/conf/$netdev/disable_ipv6; done
ip link set eth0 mtu 4400
ip link set eth0 qlen 30000
ip link set eth0 up
ip address add 10.77.0.{number}/24 dev eth1
ip link set eth1 up
insmod /host{driver}
until [ -e /sys/class/net/ib0 ]; do sleep 0.1; done
echo 0 >/proc/sys/net/ipv6/conf/ib0/router_solicitations
echo 1 >/proc/sys/net/ipv6/conf/ib0/keep_addr_on_down
ip address add 10.20.0.{number}/24 dev ib0
ip address add fd20::{number}/64 dev ib0
ip link set ib0 qlen 30000
ip link set ib0 up
"""


class IbGuest(Guest):
    def __init__(self, number: int, image: Image, driver: Path, cable: Cable, network: Namespace, work: Path) -> None:
        self.number = number
        self.address = f"10.20.0.{number}"
        self.ssh_address = f"10.77.0.{number}"
        self.gid = f"fe80::200:0:0:{number}01"
        with cable.guest_end as end:
            super().__init__(f"h{number}", image, network, work, SETUP.format(number=number, driver=driver),
                             ["-netdev", f"socket,id=cable,fd={end.fileno()}",
                              "-device", f"virtio-net-pci,netdev=cable,mac=52:54:00:00:00:{number:02x},romfile=",
                              "-netdev", f"tap,id=ssh,ifname=tap{number},script=no,downscript=no",
                              "-device", f"virtio-net-pci,netdev=ssh,mac=52:54:00:00:01:{number:02x},romfile="],
                             [end.fileno()])

    def until(self, condition: str) -> Job:
        """A job that ends once the shell command succeeds."""
        return self.start("busybox", "sh", "-c", f"until {condition}; do sleep 0.2; done")

    def watch_for_refusal(self, mgid: str) -> Job:
        """A job that ends once the kernel's log says that IPoIB could not join the group."""
        return self.until(f"dmesg | grep -q 'join failed for {IPv6Address(mgid).exploded}'")

    def verbs(self, program: str, group: str, *options: object, under: Sequence[object] = ()) -> Job:
        """Starts mcast-send or mcast-recv on this port."""
        return self.start(*under, program, "-g", group, "-b", self.address, *options)

    def add_partition(self) -> None:
        """Adds ib0.8001 for this test."""
        self.shell("ip link add link ib0 name ib0.8001 type ipoib pkey 0x8001\n"
                   f"ip address add 10.21.0.{self.number}/24 dev ib0.8001; ip link set ib0.8001 up\n"
                   "until grep -q 1 /sys/class/net/ib0.8001/carrier; do sleep 0.2; done",
                   undo="ip link delete ib0.8001")
