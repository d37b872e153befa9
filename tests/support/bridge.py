"""A Linux bridge in a namespace of its own: the labs' switch, where faults are made and links are watched."""
import signal
import subprocess
from pathlib import Path

from tests.support.harness import Namespace
from tests.support.waiting import wait_until


class Tcpdump:
    """Both directions of one bridge port, stamped by the host's clock."""

    def __init__(self, network: Namespace, link: str, path: Path, expression: str) -> None:
        self.path = path
        self._process = subprocess.Popen(
            network.command("tcpdump", "-Z", "root", "-U", "--immediate-mode", "-s", 9216, "-B", 65536, "-i", link,
                            "-w", path, expression), stderr=subprocess.PIPE, text=True)
        assert self._process.stderr
        greeting = self._process.stderr.readline()
        assert "listening" in greeting, greeting

    def _asleep(self) -> bool:
        return Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(") ")[2].startswith("S")

    def stop(self) -> Path:
        if self._process.poll() is None:
            # It sleeps only when it has written all that the kernel holds for it.
            wait_until(self._asleep, "tcpdump to catch up")
            self._process.send_signal(signal.SIGINT)
            summary = self._process.communicate(timeout=60)[1]
            assert "\n0 packets dropped by kernel" in summary, summary
        return self.path


class Bridge:
    """It floods multicast. reset() ends every fault and tcpdump."""

    def __init__(self, network: Namespace) -> None:
        self.network = network
        self._dumps: list[Tcpdump] = []
        self._undo: list[str] = []
        self.shell("sysctl -qw net.ipv6.conf.default.disable_ipv6=1; ip link add br0 up type bridge mcast_snooping 0")

    def shell(self, script: str, undo: str = "") -> str:
        if undo:
            self._undo.append(undo)
        return self.network.run("sh", "-ec", script)

    def tcpdump(self, link: str, path: Path, expression: str = "") -> Tcpdump:
        self._dumps.append(Tcpdump(self.network, link, path, expression))
        return self._dumps[-1]

    def rule(self, link: str, rule: str) -> None:
        """An nftables rule for the frames that the bridge forwards to `link`."""
        self.network.run("nft", "add table bridge faults; "
                         "add chain bridge faults out { type filter hook forward priority 0; }; "
                         f"add rule bridge faults out oifname {link} {rule}")
        if "nft flush ruleset" not in self._undo:
            self._undo.append("nft flush ruleset")

    def duplicate(self, source: str, link: str) -> None:
        """A second path: multicast UDP over IPv4 that comes in at `source` also goes straight out of `link`."""
        self.shell(f"tc qdisc add dev {source} ingress\n"
                   f"tc filter add dev {source} ingress protocol ip u32 match ip protocol 17 0xff "
                   f"match ip dst 224.0.0.0/4 action mirred egress mirror dev {link}",
                   undo=f"tc qdisc delete dev {source} ingress")

    def reset(self) -> None:
        while self._dumps:
            self._dumps.pop().stop()
        while self._undo:
            self.shell(self._undo.pop())
