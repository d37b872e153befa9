"""One QEMU guest with a Soft-RoCE device, and the commands that run in it."""
import json
import shlex
import socket
import subprocess
from itertools import count
from pathlib import Path
from signal import SIGTERM
from typing import Any, Mapping, Sequence

from tests.lab.soft_roce.image import Image
from tests.support.harness import BUILD, Namespace
from tests.support.waiting import wait_until

SENDER = BUILD / "bin" / "mcast-send"
RECEIVER = BUILD / "bin" / "mcast-recv"
PATH = f"{BUILD}/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


class Job:
    """A command that was started in a guest."""

    def __init__(self, guest: "Guest", stem: Path, command: str) -> None:
        self.guest, self.stem, self.command = guest, stem, command

    def _read(self, suffix: str) -> str:
        return _text(self.stem.with_suffix(suffix))

    def _number(self, suffix: str) -> int | None:
        text = self._read(suffix)
        return int(text) if text.endswith("\n") else None

    def __str__(self) -> str:
        return f"`{self.command}` on {self.guest.name}\n{self.stdout}\n{self.stderr}\n{self.guest.console()}"

    @property
    def stdout(self) -> str:
        return self._read(".out")

    @property
    def stderr(self) -> str:
        return self._read(".err")

    @property
    def status(self) -> int | None:
        """None while it runs; 128 + N after signal N."""
        return self._number(".status")

    @property
    def pid(self) -> int:
        wait_until(lambda: self._number(".pid"), self.__str__)
        return int(self._read(".pid"))

    def wait_for(self, text: str) -> "Job":
        """Waits until it has printed `text` on either stream."""
        wait_until(lambda: self.status is not None or text in self.stdout + self.stderr, self.__str__)
        assert text in self.stdout + self.stderr, f"no {text!r} from {self}"
        return self

    def wait(self, status: int | None = 0, timeout: float = 120) -> "Job":
        """Fails unless it exits with `status` (None accepts any)."""
        wait_until(lambda: self.status is not None, self.__str__, timeout)
        assert status in (None, self.status), f"exit {self.status} from {self}"
        return self

    def signal(self, number: int = SIGTERM) -> "Job":
        self.guest.tell(f"kill -{int(number)} {self.pid}")
        return self

    def stop(self, number: int = SIGTERM, status: int | None = 0) -> "Job":
        if self.status is None:
            self.signal(number)
        return self.wait(status)

    def json(self) -> Any:
        """The last line of its output."""
        return json.loads(self.stdout.splitlines()[-1])

    def counts(self) -> Any:
        """Stops a sample program and gives its own counts."""
        return self.stop().json()


class Guest:
    """It sees the host's files read-only, and pytest's temporary folders writable, all at their own paths."""

    def __init__(self, number: int, image: Image, network: Namespace, work: Path) -> None:
        self.name = f"h{number}"
        self.address = f"10.10.0.{number}"
        self.gid = f"::ffff:{self.address}"
        self.mac = f"52:54:00:00:00:{number:02x}"
        self.link = f"tap{number}"
        self.peers: Sequence[Guest] = ()
        self._folder = work / f"guest-{self.name}"
        self._folder.mkdir()
        self._jobs: list[Job] = []
        self._job_numbers = count()
        self._undo: list[str] = []
        self._channel, theirs = socket.socketpair()
        kernel_arguments = ("console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check "
                            f"init_on_alloc=0 lab_name={self.name} lab_address={self.address} lab_work={work}")
        share = "local,security_model=none,multidevs=remap"
        with theirs, open(self._folder / "console", "w") as console:
            self._qemu = subprocess.Popen(network.command(
                "qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", 1024, "-nodefaults", "-no-reboot",
                "-display", "none", "-serial", "stdio", "-kernel", image.kernel, "-initrd", image.initramfs,
                "-append", kernel_arguments,
                "-netdev", f"tap,id=net,ifname={self.link},script=no,downscript=no",
                "-device", f"virtio-net-pci,netdev=net,mac={self.mac},romfile=",
                "-chardev", f"socket,id=commands,fd={theirs.fileno()}",
                "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=commands",
                "-virtfs", f"{share},path=/,mount_tag=root,readonly=on",
                "-virtfs", f"{share},path={work},mount_tag=work",
            ), pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, stdout=console, stderr=console)

    def booted(self) -> bool:
        self._channel.settimeout(300)
        try:
            return self._channel.recv(64).startswith(b"ready")
        except OSError:
            return False

    def power_off(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self._channel.close()

    def console(self) -> str:
        return _text(self._folder / "console")[:3000]

    def tell(self, line: str) -> None:
        """Has init run one line of shell."""
        self._channel.sendall(line.encode() + b"\n")

    def start(self, *arguments: object, env: Mapping[str, object] | None = None) -> Job:
        """Starts a command in the background. The built programs are on its PATH."""
        job = Job(self, self._folder / str(next(self._job_numbers)), shlex.join(map(str, arguments)))
        variables: dict[str, object] = {"PATH": PATH, "HOME": "/run", "TMPDIR": "/run", **(env or {})}
        settings = shlex.join(f"{name}={value}" for name, value in variables.items())
        outside = shlex.quote(f"/host{job.stem}")
        # A shell's background commands ignore SIGINT, which env undoes. A session of its own lets reset() find
        # the command's children.
        job.stem.with_suffix(".sh").write_text(
            f"echo $$ >{outside}.pid\n"
            f"exec chroot /host /usr/bin/env --default-signal --chdir=/run {settings} {job.command}\n")
        self.tell(f"(setsid sh {outside}.sh </dev/null >{outside}.out 2>{outside}.err; "
                  f"echo $? >{outside}.status) 2>/dev/null &")
        self._jobs.append(job)
        return job

    def run(self, *arguments: object, status: int | None = 0, env: Mapping[str, object] | None = None) -> Job:
        return self.start(*arguments, env=env).wait(status)

    def shell(self, script: str, undo: str = "") -> str:
        """Runs a script and gives its output. `undo` runs when the test is over."""
        if undo:
            self._undo.append(undo)
        return self.run("sh", "-ec", script).stdout

    def receiver(self, *arguments: object, under: Sequence[object] = ()) -> Job:
        """Starts mcast-recv, perhaps under another command, and waits until it is ready."""
        return self.start(*under, RECEIVER, *arguments).wait_for("ready: ")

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

    def reset(self) -> None:
        """Ends what the last test left running, and undoes its changes."""
        running = [job for job in self._jobs if job.status is None]
        for job in running:
            self.tell(f"kill -9 -{job.pid}")
        for job in running:
            job.wait(None)
        while self._undo:
            self.run("sh", "-c", self._undo.pop(), status=None)
        self._jobs.clear()
