"""Hosts with real sshd, each a network namespace on bridges of the test's own."""
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Iterable, Iterator

from tests.support.bridge import Bridge
from tests.support.harness import BUILD, MCSCOPE, Namespace, namespace, require
from tests.support.ssh import SSHD, write_ssh_files
from tests.support.waiting import wait_until

GROUP = "239.9.9.9"
SEND = f"""
import socket, sys
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sender.bind((sys.argv[1], 4000))
for number in range(int(sys.argv[2]), int(sys.argv[3])):
    sender.sendto(b"message %06d." % number, ("{GROUP}", 5000))
"""


def processes_in(network: Namespace) -> list[int]:
    return [int(pid) for pid in subprocess.check_output(["ip", "netns", "pids", network.name]).split()]


def signal_all(network: Namespace, number: int) -> None:
    """Every process in the namespace is one that the test started there, or descends from its sshd."""
    for pid in processes_in(network):
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            pass


def pushable_agent(folder: Path) -> Path:
    """One file that captures where this machine's libraries are: it unpacks this build beside itself."""
    if "MCSCOPE_PORTABLE" in os.environ:
        return Path(os.environ["MCSCOPE_PORTABLE"])
    for part, source in ("bin/agent", MCSCOPE), ("lib/mcscope/pcap.so", BUILD / "lib/mcscope/pcap.so"):
        (folder / part).parent.mkdir(parents=True)
        subprocess.run(["strip", "-o", folder / part, source], check=True)
    (folder / "mcscope").write_bytes(
        b'#!/bin/sh\ntail -n +3 "$0" | tar -x -C "${0%/*}/.." && exec "${0%/*}/agent" "$@"; exit 1\n' +
        subprocess.check_output(["tar", "-c", "-C", folder, "bin/agent", "lib"]))
    return folder / "mcscope"


class Cluster:
    """The hosts share this machine's files, have mcscope in their PATH, and have one netdev, eth0."""

    options: tuple[object, ...] = ("-i", "eth0")
    sender_address = "10.77.0.1"

    def __init__(self, folder: Path, cleanup: ExitStack, size: int = 3) -> None:
        require(SSHD, "ssh", "ssh-keygen", root=True)
        self.folder = folder
        self._cleanup = cleanup
        self.program = MCSCOPE
        self.head = cleanup.enter_context(namespace())
        self.bridge = Bridge(self.head)
        self.bridge.shell("ip link set br0 address 52:54:00:00:00:fe; ip address add 10.77.0.254/24 dev br0")
        # One more has a name, and is not there.
        write_ssh_files(folder, {f"node{number:02}": f"10.77.0.{number}" for number in range(1, size + 2)})
        (folder / "sshd_config").write_text(f"""
            HostKey /run/lab/host_key
            AuthorizedKeysFile /run/lab/user_key.pub
            PidFile none
            StrictModes no
            PermitUserRC no
            {self._login()}
            """)
        self.servers: dict[str, int] = {}
        self.nodes = {f"node{number:02}": self._add_node(number, cleanup) for number in range(1, size + 1)}

    def _login(self) -> str:
        # The greeting stands for a login script that prints.
        return f"""SetEnv HOME={self.folder}
            ForceCommand echo Welcome; PATH={MCSCOPE.parent}:$PATH; eval "$SSH_ORIGINAL_COMMAND" """

    def _plug(self, node: Namespace, netdev: str, link: str, bridge: str, address: str) -> None:
        mac = "52:54:" + socket.inet_aton(address).hex(":")
        self.bridge.shell(f"ip link add {link} up master {bridge} type veth "
                          f"peer name {netdev} address {mac} netns {node.name}")
        node.run("sh", "-ec", f"ip address add {address}/24 dev {netdev}; ip link set {netdev} up")

    def _prepare(self, node: Namespace, number: int) -> str:
        """Returns further commands for the mount namespace of its sshd."""
        self._plug(node, "eth0", f"p{number}", "br0", f"10.77.0.{number}")
        node.run("ip", "route", "add", "224.0.0.0/4", "dev", "eth0")
        return ""

    def _add_node(self, number: int, cleanup: ExitStack) -> Namespace:
        node = cleanup.enter_context(namespace())
        self._boot(node, number)
        return node

    def _boot(self, node: Namespace, number: int) -> None:
        log = self.folder / f"sshd{number}.log"
        log.write_text("")
        # sshd needs /run/sshd, which only this mount namespace gets.
        sshd = subprocess.Popen(node.command("sh", "-ec", f"""
            mount -t tmpfs run /run; mkdir -m 755 /run/sshd /run/lab; mount --bind "$0" /run/lab; cd /
            echo {uuid.uuid4()} >/run/boot_id; mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
            {self._prepare(node, number)}
            exec {SSHD} -D -E /run/lab/{log.name} -f /run/lab/sshd_config""", self.folder))
        self._cleanup.callback(sshd.wait)
        self._cleanup.callback(signal_all, node, signal.SIGKILL)
        wait_until(lambda: "Server listening" in log.read_text(), log.read_text)
        self.servers[f"node{number:02}"] = sshd.pid

    def power_off(self, host: str) -> None:
        """Its netdevs go before its processes run again, so no peer hears of their end."""
        node = self.nodes[host]
        signal_all(node, signal.SIGSTOP)
        for netdev in json.loads(node.run("ip", "-json", "link", "show", "type", "veth")):
            node.run("ip", "link", "delete", netdev["ifname"])
        signal_all(node, signal.SIGKILL)

    def power_on(self, host: str) -> None:
        """With a new boot ID, new netdevs and empty temporary folders."""
        self._boot(self.nodes[host], int(host.removeprefix("node")))

    def join(self, host: str, netdev: str = "eth0", group: str = GROUP) -> None:
        """With one report, so that what a capture holds does not depend on when the kernel repeats it."""
        self.nodes[host].run("sh", "-ec", "sysctl -qw net.ipv4.igmp_qrv=1;"
                             f"ip address add {group}/32 dev {netdev} autojoin")

    def command(self, hosts: object, *arguments: object) -> list[str]:
        return self.head.command(self.program, "collect", "-F", self.folder / "ssh_config", "-o", self.folder / "out",
                                 *self.options, "--hosts", hosts, *arguments)

    def collect(self, hosts: object, *arguments: object) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(self.command(hosts, *arguments), capture_output=True, text=True, timeout=120)

    @contextmanager
    def collecting(self, hosts: object, *arguments: object) -> Iterator["subprocess.Popen[bytes]"]:
        """In a process group of its own, as under a shell."""
        with open(self.folder / "progress", "w") as progress, subprocess.Popen(
                self.command(hosts, *arguments), stdout=subprocess.PIPE, stderr=progress,
                start_new_session=True) as collector:
            try:
                yield collector
            finally:
                collector.kill()

    def progress(self) -> str:
        return (self.folder / "progress").read_text()

    def wait_for(self, *lines: str) -> None:
        wait_until(lambda: all(line in self.progress() for line in lines), self.progress)

    def file(self, host: str) -> Path:
        return self.folder / "out" / f"{host}.pcapng"

    def send(self, first: int, end: int, hosts: Iterable[str]) -> None:
        """Sends from node01, and waits until the last message has come back in these hosts' files."""
        self.nodes["node01"].run(sys.executable, "-c", SEND, self.sender_address, first, end)
        last = b"message %06d." % (end - 1)
        wait_until(lambda: all(self.file(host).exists() and last in self.file(host).read_bytes() for host in hosts),
                   self.progress)

    def agents(self) -> list[int]:
        def is_agent(pid: int) -> bool:
            try:
                return Path(f"/proc/{pid}/exe").readlink() == MCSCOPE.resolve()
            except OSError:
                return False

        return [pid for node in self.nodes.values() for pid in processes_in(node) if is_agent(pid)]


class BareCluster(Cluster):
    """The hosts lack mcscope, and have their own users, login shells and temporary folders. Each has a netdev for
    ssh, with the default route, and one for the feed. A name that is the one on one host is the other on the next."""

    options = ()
    sender_address = "10.78.0.1"
    MANAGEMENT = {"node01": "eth0", "node02": "eth1", "node03": "eno1"}
    FEED = {"node01": "eth1", "node02": "eth0", "node03": "ens3f1"}
    SHELLS = {"node01": "/bin/bash", "node02": "/bin/tcsh", "node03": "/bin/dash"}
    TEMPORARY = "/tmp /var/tmp /dev/shm /run/home"

    def _login(self) -> str:
        return ""

    def _prepare(self, node: Namespace, number: int) -> str:
        require("tcsh", "sudo", "nsenter")
        host = f"node0{number}"
        if number == 1:
            self.folder.chmod(0o755)
            self.bridge.shell("ip link add br1 up type bridge mcast_snooping 0")
        self._plug(node, self.MANAGEMENT[host], f"p{number}", "br0", f"10.77.0.{number}")
        self._plug(node, self.FEED[host], f"f{number}", "br1", f"10.78.0.{number}")
        node.run("ip", "route", "add", "default", "via", "10.77.0.254")
        shell = self.SHELLS[host]
        (self.folder / f"passwd{number}").write_text(
            f"root:*:0:0::/run/home:{shell}\nuser:*:4000:4000::/run/home:{shell}\n"
            "sshd:*:4001:4001::/run/sshd:/bin/false\n")
        return f"""mkdir /run/home
            for folder in {self.TEMPORARY}; do mount -t tmpfs scratch $folder; done
            echo 'printf Welcome; sh -c "echo Mind the quota >&2"' | tee /run/home/.bashrc >/run/home/.cshrc
            echo 'PATH=/run/bin:$PATH' >>/run/home/.bashrc
            printf 'Defaults !fqdn, !syslog\\nuser ALL=(root) NOPASSWD: ALL\\n' >/run/sudoers; chmod 440 /run/sudoers
            echo "127.0.0.1 $(uname -n)" >/run/hosts
            mount --bind /run/sudoers /etc/sudoers; mount --bind /run/hosts /etc/hosts
            mount --bind /run/lab/passwd{number} /etc/passwd"""

    def reset(self) -> None:
        """Undoes what a test has done, which costs less than new hosts do."""
        self.program = MCSCOPE
        self.bridge.reset()
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        for host in self.nodes:
            self.shell(host, f"""ip -4 address flush to 224.0.0.0/4; ip route flush root 224.0.0.0/4; rm -rf /run/bin
                for folder in {self.TEMPORARY}; do mount -o remount,exec,size=1g $folder; done""")

    def shell(self, host: str, script: str) -> str:
        return subprocess.check_output(
            ["nsenter", "--mount", "--net", f"--target={self.servers[host]}", "sh", "-ec", script], text=True)

    def files_on(self, host: str) -> list[str]:
        return self.shell(
            host, f"find {self.TEMPORARY} -mindepth 1 -maxdepth 1 -ignore_readdir_race ! -name '.*shrc'").split()

    def leftovers(self) -> list[object]:
        """The files and the processes that the hosts did not have at first."""
        return [left for host, node in self.nodes.items()
                for left in (*self.files_on(host), *processes_in(node)) if left != self.servers[host]]

    def running(self, host: str, program: str) -> list[str]:
        return subprocess.run(["pgrep", "--ns", str(self.servers[host]), "--nslist", "net", "--exact", program],
                              stdout=subprocess.PIPE, text=True).stdout.split()

    def wait_until_clean(self) -> None:
        wait_until(lambda: not self.leftovers(), lambda: f"these to go: {self.leftovers()}", 30)
