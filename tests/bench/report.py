"""How every benchmark measures and prints: our figure beside its peer's, from the same run."""
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from typing import Sequence


@dataclass(frozen=True)
class Usage:
    wall: float  # seconds
    cpu: float  # seconds, user and system
    peak_mib: float


def measure(command: Sequence[object]) -> Usage:
    """Runs a command with its output thrown away."""
    with tempfile.NamedTemporaryFile("r") as peak:
        # A child's peak starts from its parent's size, so a small parent has to ask for it.
        timed = ["/usr/bin/time", "-f", "%M", "-o", peak.name, *map(str, command)]
        start = time.perf_counter()
        process = subprocess.Popen(timed, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            raise RuntimeError(f"exit {process.returncode} from {' '.join(map(str, command))}")
        return Usage(wall, usage.ru_utime + usage.ru_stime, int(peak.read()) / 1024)


def side_by_side(ours: Sequence[object], peers: Sequence[Sequence[object]], rounds: int = 5) -> tuple[Usage, float]:
    """Takes turns, and gives our median usage and the median of the peers' summed wall times."""
    usages, peer_walls = [], []
    for _ in range(rounds):
        peer_walls.append(sum(measure(peer).wall for peer in peers))
        usages.append(measure(ours))
    median = Usage(statistics.median(u.wall for u in usages), statistics.median(u.cpu for u in usages),
                   max(u.peak_mib for u in usages))
    return median, statistics.median(peer_walls)


def bare_read(path: object, expression: str = "udp port 1") -> list[object]:
    """The analysis's peer: tcpdump reading a file and matching nothing."""
    return ["tcpdump", "-r", path, "-w", "/dev/null", expression]


def result(work: str, figures: str, value: float, unit: str = "x", *,
           at_most: float | None = None, at_least: float | None = None) -> None:
    """Prints one line. `figures` holds the raw numbers that `value` comes from."""
    met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    target = f"at most {at_most:g}" if at_most is not None else f"at least {at_least:g}" if at_least else ""
    verdict = f"({target}: {'met' if met else 'MISSED'})" if target else ""
    print(f"{work:<58} {value:8.2f} {unit:<4} {verdict:<24} {figures}", flush=True)
