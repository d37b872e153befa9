"""Two Linux multicast routers, as namespaces of one guest, since the host's kernel may have no multicast routing.

    link 1 (senders) -- r1 -- link 2 (receivers)
    link 1 ------------ r2 -- link 2, and link 3
"""
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from tests.lab.ip_path.lab import IpLab
from tests.support.guests.guest import Guest, Job
from tests.support.guests.image import guest_image
from tests.support.harness import require

PORTS = [("r1", 1), ("r1", 2), ("r2", 1), ("r2", 2), ("r2", 3)]
FRR = Path("/usr/lib/frr")


def mac_of(router: str, link: int) -> str:
    return f"52:54:00:30:{link:02x}:f{router[1]}"


class Routers:
    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        script = [f"ip netns add {router}; ip netns exec {router} sh -c 'cd /proc/sys/net; echo 0 >ipv6/conf/default/"
                  "accept_dad; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding'" for router in ("r1", "r2")]
        for index, (router, link) in enumerate(PORTS):
            number = 253 if (router, link) in (("r2", 1), ("r2", 2)) else 254
            script += [f"ip link set eth{index} netns {router} name link{link}",
                       f"printf '%s\\n' 'address add 10.30.{link}.{number}/24 dev link{link}' "
                       f"'address add fd30:{link}::{number}/64 dev link{link}' 'link set link{link} up' | "
                       f"ip -n {router} -batch -"]
        guest.shell("\n".join(script))

    def _daemon(self, router: str, program: object, configuration: str, *options: object) -> Job:
        path = f"/run/{router}-{Path(str(program)).name}.conf"
        return self.guest.start("sh", "-ec", f'printf %s "$0" >{path}; exec ip netns exec {router} "$@" -f {path}',
                                configuration, program, *options)

    def route_statically(self, router: str, *routes: tuple[str, str]) -> None:
        """smcroute forwards each source's group from link 1 to link 2."""
        lines = [f"mroute from link1 source {source} group {group} to link2\n" for source, group in routes]
        self._daemon(router, "smcrouted", "".join(lines), "-n", "-i", router).wait_for("Ready")

    def run_pim(self, router: str, configuration: str, unicast: str = "") -> None:
        """FRR's zebra and pimd."""
        self.guest.shell(f"install -d -o frr -g frr /run/frr /run/frr/{router}")
        self._daemon(router, FRR / "zebra", unicast, "-N", router, "--log", "stdout").wait_for("starting")
        self._daemon(router, FRR / "pimd", configuration, "-N", router, "--log", "stdout").wait_for("starting")


@contextmanager
def routers(lab: IpLab, work: Path) -> Iterator[Routers]:
    require("qemu-system-x86_64", "busybox", "cpio", "depmod", "apt-get", "smcrouted", str(FRR / "pimd"), root=True)
    devices = []
    for index, (router, link) in enumerate(PORTS):
        lab.shell(f"ip tuntap add tap{index} mode tap; ip link set tap{index} master br{link} up txqueuelen 20000")
        devices += ["-netdev", f"tap,id=net{index},ifname=tap{index},script=no,downscript=no",
                    "-device", f"virtio-net-pci,netdev=net{index},mac={mac_of(router, link)},romfile="]
    guest = Guest("routers", guest_image(), lab.network, work, "", devices)
    try:
        guest.wait_for_boot()
        yield Routers(guest)
    finally:
        guest.power_off()
