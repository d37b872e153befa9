"""How the analysis grows with the size of a fabric, and with the length of a pipe."""
import os
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from tests.bench.report import measure, result
from tests.support.harness import BUILD, MCSCOPE

MAKE_FABRIC = BUILD / "bin" / "make-fabric"


@contextmanager
def fabric(shape: str, size: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        subprocess.run([MAKE_FABRIC, shape, str(size), folder], check=True)
        yield folder


def growth(work: str, shape: str, size: int) -> None:
    with fabric(shape, size) as small, fabric(shape, 4 * size) as large:
        rounds = [[measure([MCSCOPE, "analyze", folder]).wall for folder in (small, large)] for _ in range(5)]
    before, after = (sorted(walls)[2] for walls in zip(*rounds))
    result(f"{work}, {size:,} to {4 * size:,}", f"{before:.3f} s to {after:.3f} s", after / before, at_most=6)


def temporary_bytes(pid: int) -> int:
    total = 0
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                total += descriptor.stat().st_size if os.readlink(descriptor).endswith("(deleted)") else 0
    return total


def piped(packets: int) -> tuple[float, float]:
    """The peaks of memory and of the temporary files, in MiB."""
    with subprocess.Popen([MAKE_FABRIC, "pipe", str(packets), "-"], stdout=subprocess.PIPE) as source, \
            subprocess.Popen([MCSCOPE, "analyze", "-"], stdin=source.stdout, stdout=subprocess.DEVNULL) as analysis:
        memory = disk = 0
        while analysis.poll() is None:
            disk = max(disk, temporary_bytes(analysis.pid))
            with suppress(OSError, IndexError):
                memory = int(Path(f"/proc/{analysis.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            time.sleep(0.01)
    if analysis.returncode != 0:
        raise RuntimeError(f"exit {analysis.returncode} from analyze")
    return memory / 1024, disk / 2**20


def main() -> None:
    growth("points with a restarting sender", "points", 250)
    growth("restarts", "restarts", 5_000)
    growth("hosts that talk in pairs", "pairs", 500)
    with fabric("all", 300) as folder:
        for form in (list[str](), ["--json"]):
            usage = measure([MCSCOPE, "analyze", *form, folder])
            result(" ".join(["300 hosts that all send to each other", *form]), f"{usage.wall:.2f} s",
                   usage.peak_mib, "MiB", at_most=80)
    for what, short, long in zip(("memory", "temporary disk"), piped(10_000_000), piped(100_000_000)):
        result(f"a pipe of 100 M packets against 10 M: {what}", f"{long:.1f} MiB against {short:.1f}", long / short,
               at_most=1.1)


if __name__ == "__main__":
    main()
