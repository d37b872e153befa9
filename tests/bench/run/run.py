"""What `mcscope run` adds to each completion and its repost, on a provider that does almost nothing."""
import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.bench.report import result
from tests.support.harness import BUILD, MCSCOPE

PROGRAM = BUILD / "bin" / "tapped-program"


def nanoseconds(under: list[object], poll_size: int, extended: bool) -> float:
    command = [*under, PROGRAM, "benchmark", poll_size, int(extended)]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    *bursts, received = done.stdout.split()
    # Dropping is cheaper than recording, so a run that lost anything measures nothing.
    if under and f"{int(received):,} multicast messages" not in done.stderr:
        raise RuntimeError(f"not all {received} completions were recorded: {done.stderr}")
    return statistics.median(map(float, bursts))


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        # The bursts are far above any adapter's rate, so the ring is larger than by default.
        tap: list[object] = [MCSCOPE, "run", "--force", "--buffer-size", 32, "-w", Path(folder) / "run.pcapng", "--"]
        for name, poll_size, extended in (("ibv_poll_cq of 16", 16, False), ("ibv_poll_cq of 1", 1, False),
                                          ("extended CQ", 16, True)):
            rounds = [(nanoseconds([], poll_size, extended), nanoseconds(tap, poll_size, extended)) for _ in range(3)]
            bare, tapped = (statistics.median(column) for column in zip(*rounds))
            result(f"run: added per completion and repost, {name}", f"{tapped:.1f} ns against {bare:.1f} ns bare",
                   tapped - bare, "ns", at_most=50)


if __name__ == "__main__":
    main()
