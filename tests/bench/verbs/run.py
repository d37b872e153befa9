"""The verbs sources on an adapter in memory: the software's ceiling, not an adapter's rate.

The stand-in's own work, copying each frame as DMA would, runs on the receiving thread and counts against it.
"""
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.bench.report import result
from tests.support.harness import BUILD, MCSCOPE
from tests.support.verbs_double import Adapter, roce_frame

PACKETS = 20_000_000


def measure(work: str, command: list[object], striding: bool, at_least: float | None = None) -> None:
    """Prints the median of three runs."""
    with tempfile.TemporaryDirectory() as folder:
        adapter = Adapter(Path(folder) / "adapter", map(roce_frame, range(1024)), repeat=10**9, striding=striding)
        runs = [json.loads(subprocess.run(list(map(str, command)), env=adapter.environment, check=True,
                                          capture_output=True).stdout) for _ in range(3)]

    def rate(clock: str) -> float:
        return float(statistics.median(run["packets"] / run[clock] / 1e6 for run in runs))

    figures = "130-byte frames from memory: the software's ceiling"
    if "cpu_seconds" in runs[0]:
        figures += f"; {rate('cpu_seconds'):.1f} M per CPU second"
    result(f"{work}, {'striding' if striding else 'plain'} queue", figures, rate("seconds"), "Mpps", at_least=at_least)


def main() -> None:
    for striding in True, False:
        measure("verbs loop", [BUILD / "bin" / "verbs-loop-bench", PACKETS], striding, at_least=20)
        measure("verbs to /dev/null, records fully built",
                [MCSCOPE, "capture", "-d", "mlx5_0", "--backend", "verbs", "--no-taps", "--json", "--count", PACKETS,
                 "--force", "-w", "/dev/null"], striding)


if __name__ == "__main__":
    main()
