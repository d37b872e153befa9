"""A real OpenSM on ibsim's simulated fabric, in a network namespace of its own."""
import os
import re
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from ipaddress import IPv6Address
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping

from tests.lab.opensm import mads
from tests.lab.opensm.mads import Reply
from tests.lab.opensm.topology import HOSTS, SM_HOST, gid_of, net_file
from tests.support import harness
from tests.support.waiting import wait_until

CLIENT = harness.BUILD / "bin" / "mad-client"
DEFAULT_PARTITION = "Default=0x7fff, ipoib, rate=7, mtu=4 : ALL=full;\n"
SA_KEY = 0x5ec2e7_5a_0123_4567
SM_LID = 1
_PATIENCE = 60

_OPENSM_SETTINGS = {
    "partition_config_file": "partitions.conf", "log_file": "opensm.log", "dump_files_dir": ".", "log_flags": "0x07",
    "force_log_flush": "TRUE", "accum_log_file": "TRUE", "sa_db_dump": "TRUE", "fsync_high_avail_files": "FALSE",
    "sa_key": hex(SA_KEY),
    # The lab asks for each sweep, and a loaded machine must not look like a lost MAD.
    "sweep_interval": "0", "transaction_timeout": "5000",
}


@dataclass
class Group:
    mlid: int
    members: dict[str, int] = field(default_factory=dict)  # join state by port GID


class Lab:
    """Use running_lab() to get one. Hosts are named as in topology.py; all files are in `folder`."""

    def __init__(self, folder: Path, space: harness.Namespace, library: Path, simulator: "subprocess.Popen[str]"):
        self.folder = folder
        self.replies: dict[str, list[Reply]] = {host: [] for host in HOSTS}  # from the SA, so far
        self._space = space
        self._library = library
        self._simulator = simulator
        self._manager: "subprocess.Popen[bytes] | None" = None
        self._manager_pid = 0

    def command(self, host: str, *arguments: object) -> list[str]:
        """Runs `arguments` as if on that host, under its name."""
        return self._space.command(
            "unshare", "--uts", "sh", "-c", 'hostname "$0" && exec env "$@"', host, f"SIM_HOST={host}",
            f"LD_PRELOAD={self._library}", "OSM_CACHE_DIR=.", f"PATH={CLIENT.parent}:{os.environ['PATH']}", *arguments)

    def run(self, host: str, *arguments: object, status: int | None = 0,
            **options: Any) -> "subprocess.CompletedProcess[str]":
        done = subprocess.run(self.command(host, *arguments), cwd=self.folder, capture_output=True, text=True,
                              timeout=2 * _PATIENCE, **options)
        assert status is None or done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def console(self, line: str) -> None:
        """Gives ibsim a command, such as 'Unlink "node04"', and waits until it is carried out."""
        assert self._simulator.stdin
        output = self.folder / "ibsim.log"
        before = output.read_text().count("verbose level")
        self._simulator.stdin.write(f"{line}\nVerbose\n")
        self._simulator.stdin.flush()
        wait_until(lambda: output.read_text().count("verbose level") > before, line)

    # The subnet manager

    def start_sm(self, record: str | None = None) -> None:
        """With `record`, OpenSM runs under `mcscope run`, which writes that file."""
        before = self._logged("SUBNET UP")
        command = self.command(SM_HOST, *_recorded(record), "opensm", "-F", "opensm.conf")
        with open(self.folder / "opensm.out", "ab") as output:
            self._manager = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=output,
                                             stderr=output, start_new_session=True)
        manager = self._manager
        wait_until(lambda: self._logged("SUBNET UP") > before or manager.poll() is not None, "the subnet")
        assert manager.returncode is None, (self.folder / "opensm.out").read_text()
        self._manager_pid = self._manager.pid
        if record:
            self._manager_pid = int(subprocess.check_output(["pgrep", "--parent", str(self._manager.pid)]))

    def stop_sm(self) -> None:
        """Ends OpenSM as a crash would, so that it tidies nothing up. Its recording is then complete."""
        if manager := self._manager:
            self._manager = None
            if self._manager_pid:
                os.kill(self._manager_pid, signal.SIGKILL)
            elif manager.poll() is None:
                os.killpg(manager.pid, signal.SIGKILL)
            self._manager_pid = 0
            manager.wait(_PATIENCE)
            self.console("X 0")  # or ibsim would go on handing MADs to its first client

    @contextmanager
    def frozen_sm(self) -> Iterator[None]:
        os.kill(self._manager_pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self._manager_pid, signal.SIGCONT)

    def sweep(self) -> None:
        """Returns after a whole sweep, when the switches' tables are up to date."""
        before = self._logged("SUBNET UP")
        os.kill(self._manager_pid, signal.SIGHUP)
        wait_until(lambda: self._logged("SUBNET UP") > before, "a sweep")

    def _logged(self, text: str) -> int:
        log = self.folder / "opensm.log"
        return log.read_text().count(text) if log.exists() else 0

    # The hosts

    def send(self, host: str, requests: Iterable[bytes], *, dlid: int = SM_LID, tries: int = 1,
             wait_ms: int = 1000 * _PATIENCE, record: str | None = None) -> list[Reply | None]:
        """Sends the MADs in turn. With `record`, the client runs under `mcscope run`."""
        asked = list(requests)
        lines = "".join(f"{dlid} {tries} {wait_ms} {request.hex()}\n" for request in asked)
        output = self.run(host, *_recorded(record), CLIENT.name, input=lines).stdout
        replies = [None if mad == "-" else Reply(bytes.fromhex(mad), request, int(sent), int(ended))
                   for request, (sent, ended, mad) in zip(asked, map(str.split, output.splitlines()), strict=True)]
        if dlid == SM_LID:
            self.replies[host] += filter(None, replies)
        return replies

    def ask(self, host: str, *requests: bytes, **options: Any) -> list[Reply]:
        replies = [reply for reply in self.send(host, requests, **options) if reply]
        assert len(replies) == len(requests), "a request was not answered"
        return replies

    def join(self, host: str, *mgids: str, record: str | None = None, **fields: Any) -> list[Reply]:
        """`fields` are those of mads.member_request()."""
        requests = [mads.member_request(mads.SET, mgid, gid_of(host), **fields) for mgid in mgids]
        return self.ask(host, *requests, record=record)

    def leave(self, host: str, *mgids: str, state: int = mads.FULL) -> list[Reply]:
        return self.ask(host, *(mads.member_request(mads.DELETE, mgid, gid_of(host), state=state, create=False)
                                for mgid in mgids))

    def path(self, host: str, to: str, pkey: int = 0xffff) -> Reply:
        return self.ask(host, mads.path_request(gid_of(host), gid_of(to), pkey))[0]

    def snapshot(self, name: str, *options: object, host: str = SM_HOST) -> "subprocess.CompletedProcess[str]":
        """Unless `options` say otherwise, it is not paced, and is patient enough for a loaded machine."""
        defaults = [word for pair in [("--rate", 0), ("--timeout", 10)] if pair[0] not in options for word in pair]
        return self.run(host, harness.MCSCOPE, "snapshot", "-w", name, *defaults, *options)

    # OpenSM's and the switches' own view

    def groups(self) -> dict[str, Group]:
        """By MGID, from opensm-sa.dump. OpenSM writes that after a sweep, so a second sweep shows it whole."""
        self.sweep()
        self.sweep()
        groups: dict[str, Group] = {}
        for line in (self.folder / "opensm-sa.dump").read_text().splitlines():
            values = dict(re.findall(r"(\w+)=(\S+)", line))
            if line.startswith("MC Group"):
                group = groups[_dumped_gid(values["mgid"])] = Group(int(values["mlid"], 16))
            elif line.startswith("mcm_port"):
                group.members[_dumped_gid(values["port_gid"])] = int(values["scope_state"], 16) & 0xf
        return groups

    def tables(self) -> dict[str, dict[int, set[int]]]:
        """Each switch's ports by MLID, from `dump_fts -M`."""
        tables: dict[str, dict[int, set[int]]] = {}
        for line in self.run(SM_HOST, "dump_fts", "-M").stdout.splitlines():
            if heading := re.match(r"Multicast mlids .*\((\w+)\):", line):
                table = tables[heading[1]] = {}
            elif line.startswith("0x"):
                table[int(line[:6], 16)] = {port for port, mark in enumerate(line[12::2]) if mark == "x"}
        return tables

    def lids(self) -> dict[str, int]:
        listing = self.run(SM_HOST, "ibnetdiscover", "--ports").stdout
        return {name: int(lid) for lid, name in re.findall(r"^\w\w +(\d+) .*\( '(\w+)", listing, re.MULTILINE)}

    def set_ports(self, switch: str, mlid: int, ports: set[int]) -> None:
        """Rewrites one entry of a switch's table from the SM's host, behind OpenSM's back."""
        lid = self.lids()[switch]
        masks = bytearray(self.ask(SM_HOST, mads.multicast_table_request(mads.GET, mlid), dlid=lid)[0].mad[64:128])
        at = 2 * (mlid % 32)
        masks[at:at + 2] = sum(1 << port for port in ports).to_bytes(2, "big")
        assert self.ask(SM_HOST, mads.multicast_table_request(mads.SET, mlid, bytes(masks)), dlid=lid)[0].status == 0


def _recorded(path: str | None) -> list[object]:
    return [harness.MCSCOPE, "run", "-w", path, "--"] if path else []


def _dumped_gid(text: str) -> str:
    prefix, guid = text.split(":")
    return str(IPv6Address(int(prefix, 16) << 64 | int(guid, 16)))


@contextmanager
def running_lab(folder: Path, *, record: str | None = None, partitions: str = DEFAULT_PARTITION,
                qos_policy: str | None = None, settings: Mapping[str, str] | None = None, mlids: int = 1024,
                slow_hosts: Iterable[str] = ()) -> Iterator[Lab]:
    """A subnet that is up. `settings` go into opensm.conf; `slow_hosts` get an SDR link in place of QDR."""
    harness.require("ibsim", "opensm", "dump_fts", "unshare", "pgrep", root=True)
    library = next(Path("/usr/lib").glob("*/umad2sim/libumad2sim.so"), None)
    if not library:
        harness.cannot_start("libumad2sim0 is not installed")
    if not CLIENT.exists():
        harness.cannot_start("this build has no mad-client")
    assert set(slow_hosts) <= set(HOSTS)

    configuration = dict(_OPENSM_SETTINGS)
    if qos_policy:
        (folder / "qos-policy.conf").write_text(qos_policy)
        configuration |= {"qos": "TRUE", "qos_policy_file": "qos-policy.conf", "qos_max_vls": "8",
                          "qos_sl2vl": "0,1,2,3,4,5,6,7,0,1,2,3,4,5,6,7"}
    configuration |= settings or {}
    (folder / "opensm.conf").write_text("".join(f"{name} {value}\n" for name, value in configuration.items()))
    (folder / "partitions.conf").write_text(partitions)
    (folder / "fabric.net").write_text(net_file(set(slow_hosts)))

    with ExitStack() as stack:
        space = stack.enter_context(harness.namespace())
        output = stack.enter_context(open(folder / "ibsim.log", "w"))
        simulator = stack.enter_context(subprocess.Popen(
            space.command("stdbuf", "-i0", "-o0", "ibsim", "-s", "-M", mlids, "fabric.net"), cwd=folder, text=True,
            stdin=subprocess.PIPE, stdout=output, stderr=output))
        stack.callback(simulator.kill)
        wait_until(lambda: "@sim:ctl" in Path(f"/proc/{simulator.pid}/net/unix").read_text(), "ibsim")
        lab = Lab(folder, space, library, simulator)
        stack.callback(lab.stop_sm)
        lab.start_sm(record)
        yield lab
