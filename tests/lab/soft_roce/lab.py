"""Three Soft-RoCE guests on one bridge. docs/labs.md shows how to write a test for them."""
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Iterable, Iterator

from tests.lab.soft_roce.guest import RoceGuest
from tests.support.bridge import Bridge, Tcpdump
from tests.support.guests.image import guest_image
from tests.support.harness import namespace, require


class Lab:
    def __init__(self, bridge: Bridge, guests: list[RoceGuest]) -> None:
        self.bridge = bridge
        self.guests = guests
        self.h1, self.h2, self.h3 = guests
        self._group_numbers = count(1)

    def new_group(self) -> str:
        """An IPv4 group that no other test has used."""
        return f"239.1.{next(self._group_numbers)}.1"

    def tcpdump(self, guest: RoceGuest, folder: Path, expression: str = "") -> Tcpdump:
        """Records the guest's link, from the bridge's side, into FOLDER/NAME.pcap."""
        return self.bridge.tcpdump(guest.link, folder / f"{guest.name}.pcap", expression)

    def drop(self, guest: RoceGuest, psns: Iterable[int]) -> None:
        """The bridge loses the RoCEv2 packets with these PSNs on their way to the guest."""
        self.bridge.rule(guest.link, f"udp dport 4791 @th,136,24 {{ {', '.join(map(str, psns))} }} drop")

    def duplicate(self, sender: RoceGuest, receiver: RoceGuest) -> None:
        self.bridge.duplicate(sender.link, receiver.link)

    def reset(self) -> None:
        for guest in self.guests:
            guest.reset()
        self.bridge.reset()


@contextmanager
def boot(work: Path, kernel: str = "", prelude: str = "") -> Iterator[Lab]:
    """The guests can write below `work`. `kernel` is a package, and `prelude` runs before RDMA's modules load."""
    require("qemu-system-x86_64", "busybox", "cpio", "depmod", "apt-get", "rdma", "nft", "tc", "tcpdump", root=True)
    image = guest_image(kernel)
    with namespace() as network, ExitStack() as cleanup:
        bridge = Bridge(network)
        guests = []
        for number in (1, 2, 3):
            bridge.shell(f"ip tuntap add tap{number} mode tap; ip link set tap{number} master br0 up txqueuelen 20000")
            guests.append(RoceGuest(number, image, network, work, prelude))
            cleanup.callback(guests[-1].power_off)
        for guest in guests:
            guest.wait_for_boot()
            guest.peers = [other for other in guests if other is not guest]
        yield Lab(bridge, guests)
