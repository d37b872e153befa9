"""One QEMU guest, and the commands that run in it."""
import json
import shlex
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path
from signal import SIGTERM
from typing import Any, Mapping, Sequence

from tests.support.guests.image import Image
from tests.support.harness import BUILD, Namespace, cannot_start
from tests.support.waiting import wait_until

SENDER = BUILD / "bin" / "mcast-send"
RECEIVER = BUILD / "bin" / "mcast-recv"
PATH = f"{BUILD}/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PATIENCE = 400  # seconds: emulated guests crawl on a busy machine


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
        wait_until(lambda: self._number(".pid"), self.__str__, PATIENCE)
        return int(self._read(".pid"))

    def wait_for(self, text: str) -> "Job":
        """Waits until it has printed `text` on either stream."""
        wait_until(lambda: self.status is not None or text in self.stdout + self.stderr, self.__str__, PATIENCE)
        assert text in self.stdout + self.stderr, f"no {text!r} from {self}"
        return self

    def wait(self, status: int | None = 0, timeout: float = PATIENCE) -> "Job":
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

    def __init__(self, name: str, image: Image, network: Namespace, work: Path, setup: str,
                 devices: Sequence[str], descriptors: Sequence[int] = ()) -> None:
        """Init runs the `setup` script, outside the host's files. `devices` are QEMU's, and may name `descriptors`."""
        self.name = name
        self._folder = Path(tempfile.mkdtemp(prefix=f"guest-{name}-", dir=work))
        self._jobs: list[Job] = []
        self._job_numbers = count()
        self._undo: list[str] = []
        self._channel, theirs = socket.socketpair()
        # Debian's fq_codel drops the packets that have waited while this machine had no time for the guest.
        kernel_arguments = ("console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check "
                            f"init_on_alloc=0 sysctl.net.core.default_qdisc=pfifo lab_name={name} lab_work={work}")
        share = "local,security_model=none,multidevs=remap"
        with theirs, open(self._folder / "console", "w") as console:
            self._qemu = subprocess.Popen(network.command(
                "qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", 1024, "-nodefaults", "-no-reboot",
                "-display", "none", "-serial", "stdio", "-kernel", image.kernel, "-initrd", image.initramfs,
                "-append", kernel_arguments, *devices,
                "-chardev", f"socket,id=commands,fd={theirs.fileno()}",
                "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=commands",
                "-virtfs", f"{share},path=/,mount_tag=root,readonly=on",
                "-virtfs", f"{share},path={work},mount_tag=work",
            ), pass_fds=[theirs.fileno(), *descriptors], stdin=subprocess.DEVNULL, stdout=console, stderr=console)
        (self._folder / "setup.sh").write_text(setup)
        self._channel.sendall(f"sh -e /host{self._folder}/setup.sh 3>&-; echo $? >&3\n".encode())

    def wait_for_boot(self) -> None:
        self._channel.settimeout(900)
        try:
            booted = self._channel.recv(64).startswith(b"0")
        except OSError:
            booted = False
        if not booted:
            cannot_start(f"guest {self.name} did not boot:\n{self.console()}")

    def power_off(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self._channel.close()

    def console(self) -> str:
        return _text(self._folder / "console")[:3000]

    def tell(self, line: str) -> None:
        """Has init run one line of shell."""
        self._channel.sendall(f"eval {shlex.quote(line)} 3>&-\n".encode())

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

    def keep(self, job: Job) -> Job:
        """Lets the job outlive the test."""
        self._jobs.remove(job)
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
