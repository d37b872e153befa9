"""Four guests on the kernel's InfiniBand stack, under OpenSM. docs/labs.md shows how to write a test for them."""
import json
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from ipaddress import IPv6Address, ip_address
from itertools import count
from pathlib import Path
from typing import Any, Iterable, Iterator

from tests.lab.soft_ib.fabric import Fabric
from tests.lab.soft_ib.guest import PORT_FOLDER, IbGuest
from tests.support.bridge import Bridge
from tests.support.guests.guest import PATH, PATIENCE, Job
from tests.support.guests.image import guest_image, guest_module
from tests.support.harness import MCSCOPE, Namespace, namespace, require
from tests.support.ssh import SSHD, write_ssh_files
from tests.support.waiting import wait_until

# Emulated guests are slow to answer, and a sweep that no change has asked for would mend a test's fault.
OPENSM_CONF = "force_log_flush TRUE\nsweep_interval 3600\ntransaction_timeout 5000\nsubnet_timeout 20\n"
BROADCAST = "ff12:401b:ffff::ffff:ffff"
# The SM defines one group with a Q_Key that rdma_cm does not use. h2 and h3 are limited members of partition 1.
ODD_QKEY_GROUP = "239.2.2.2"
PARTITIONS = """Default=0x7fff, ipoib :
mgid=ff12:4001:ffff::f02:202,Q_Key=0x1111
ALL=full;
Limited=0x0001, ipoib : 0x0200000000000101=full, 0x0200000000000201=limited, 0x0200000000000301=limited;
"""


def ipoib_mgid(group: str, pkey: int = 0xFFFF) -> str:
    address = ip_address(group)
    signature, bits = (0x401B, 28) if address.version == 4 else (0x601B, 80)
    return str(IPv6Address(0xFF12 << 112 | signature << 96 | pkey << 80 | int(address) % 2**bits))


def cm_mgid(group: str) -> str:
    """rdma_cm gives an IPv4 group another MGID than IPoIB does."""
    return ipoib_mgid(group).replace(":401b:", ":4001:")


def finish(jobs: Iterable[Job]) -> None:
    """Waits for jobs that run side by side."""
    for job in list(jobs):
        job.wait()


class Lab:
    """h1 runs OpenSM."""

    def __init__(self, fabric: Fabric, guests: list[IbGuest], network: Namespace, folder: Path) -> None:
        self.fabric, self.guests, self._network, self._folder = fabric, guests, network, folder
        self.h1, self.h2, self.h3, self.h4 = guests
        self._group_numbers = count(1)
        self._sm: Job | None = None
        self._serves_ssh = False
        (folder / "opensm.conf").write_text(OPENSM_CONF)
        (folder / "partitions.conf").write_text(PARTITIONS)

    def new_group(self) -> str:
        """An IPv4 group that no other test has used."""
        return f"239.1.{next(self._group_numbers)}.1"

    def start_sm(self, *under: object) -> None:
        """A new SM makes IPoIB join all its groups again. The carrier stays on meanwhile, yet IPoIB drops what it is to
        send until it is back in the broadcast group. Only then does it join 224.0.0.1, so that join is waited for."""
        self.fabric.forget_joins()
        files = "-F", self._folder / "opensm.conf", "-P", self._folder / "partitions.conf", "-f", "stdout"
        self._sm = self.h1.start(*under, "opensm", *files, env={"OSM_CACHE_DIR": "/run", "OSM_TMP_DIR": "/run"})
        self.h1.keep(self._sm).wait_for("SUBNET UP")
        all_hosts = ipoib_mgid("224.0.0.1")
        wait_until(lambda: all(self.fabric.has_joined(guest.name, all_hosts) for guest in self.guests[1:]),
                   "IPoIB to join its groups", PATIENCE)
        self.wait_for_ipoib()

    def stop_sm(self) -> None:
        if self._sm:
            self._sm.stop()
        self._sm = None

    def wait_for_ipoib(self, guests: Iterable[IbGuest] = ()) -> None:
        finish(guest.until(f"grep -q ACTIVE {PORT_FOLDER}/state && grep -q 1 /sys/class/net/ib0/carrier")
               for guest in guests or self.guests)

    def flush(self, sender: IbGuest) -> None:
        """Returns once all that it has sent has arrived: a ping cannot overtake it."""
        others = [guest.address for guest in self.guests if guest is not sender]
        sender.until(" && ".join(f"ping -q -c1 -W5 {address}" for address in others)).wait()

    def wait_until_unrouted(self, mgid: str, guest: IbGuest) -> None:
        wait_until(lambda: not self.fabric.routes(mgid, "h2", guest.name), f"the SM to drop {guest.name} from {mgid}",
                   PATIENCE)

    def set_mtu(self, guest: IbGuest, mtu: int) -> None:
        """The link comes up anew with this largest MTU, from 256 to 4096, and the kernel's log begins anew."""
        self.fabric.set_link(guest.name, False)
        guest.shell(f"echo {mtu.bit_length() - 8} >/sys/module/softib/parameters/mtu_cap")
        guest.until(f"grep -q DOWN {PORT_FOLDER}/state").wait()
        self.wait_until_unrouted(BROADCAST, guest)
        guest.shell("dmesg --clear")
        self.fabric.set_link(guest.name, True)
        guest.until(f"grep -q ACTIVE {PORT_FOLDER}/state").wait()

    def _serve_ssh(self) -> None:
        folder = self._folder
        write_ssh_files(folder, {guest.name: guest.ssh_address for guest in self.guests})
        (folder / "sshd_config").write_text(f"""
            HostKey {folder}/host_key
            AuthorizedKeysFile {folder}/user_key.pub
            PidFile none
            StrictModes no
            PermitUserRC no
            LoginGraceTime 0
            SetEnv HOME=/run PATH={PATH}
            """)
        script = f"mkdir -m 755 /run/sshd && exec {SSHD} -D -e -f {folder}/sshd_config"
        for server in [guest.keep(guest.start("sh", "-c", script)) for guest in self.guests]:
            server.wait_for("Server listening")

    def collect_command(self, *arguments: object) -> list[str]:
        """`mcscope collect` on this machine, which reaches the guests by their names."""
        if not self._serves_ssh:
            self._serve_ssh()
            self._serves_ssh = True
        return self._network.command(MCSCOPE, "collect", "-F", self._folder / "ssh_config", *arguments)

    @contextmanager
    def collecting(self, folder: Path, *options: object,
                   port: Iterable[str] = ("-i", "ib0")) -> Iterator[dict[str, Any]]:
        """Collects from all guests into FOLDER/out. The report is in the dictionary once the block has ended."""
        report: dict[str, Any] = {}
        log = folder / "progress"
        command = self.collect_command("--hosts", "h[1-4]", *port, "-o", folder / "out", "--json",
                                       "--timeout", PATIENCE, *options, "--", "--buffer-size", "4M")
        with log.open("w") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as collector:
            try:
                wait_until(lambda: log.read_text().count("Capturing on") == 4 or collector.poll() is not None,
                           log.read_text, PATIENCE)
                yield report
                self.flush(self.h2)
                collector.send_signal(signal.SIGINT)
                output = collector.communicate(timeout=PATIENCE)[0]
                assert collector.returncode == 0, log.read_text()
                report.update(json.loads(output))
            finally:
                collector.kill()

    def reset(self) -> None:
        for guest in self.guests:
            guest.reset()
        self.fabric.reset()
        if not self._sm:
            self.start_sm()


@contextmanager
def boot(work: Path) -> Iterator[Lab]:
    """The guests can write below `work`."""
    require("qemu-system-x86_64", "busybox", "cpio", "depmod", "apt-get", "make", "opensm", "ibstat", SSHD, root=True)
    image, driver = guest_image(), guest_module(Path(__file__).with_name("driver"))
    with namespace() as network, ExitStack() as cleanup:
        bridge = Bridge(network)
        bridge.shell("ip address add 10.77.0.254/24 dev br0")
        fabric = Fabric()
        cleanup.callback(fabric.close)
        guests = []
        for number, cable in enumerate(fabric.cables.values(), 1):
            bridge.shell(f"ip tuntap add tap{number} mode tap; ip link set tap{number} master br0 up")
            guests.append(IbGuest(number, image, driver, cable, network, work))
            cleanup.callback(guests[-1].power_off)
        for guest in guests:
            guest.wait_for_boot()
            fabric.set_link(guest.name, True)
        lab = Lab(fabric, guests, network, Path(tempfile.mkdtemp(prefix="soft-ib-", dir=work)))
        lab.reset()
        yield lab
