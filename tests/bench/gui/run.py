"""The window on 10 M packets over 16 points, beside the command line on the same files, and on 1,000 hosts."""
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tests.bench.report import measure, result
from tests.support import clusters
from tests.support.harness import BUILD, MCSCOPE

ROUNDS = 3
BENCH = BUILD / "bin" / "gui-bench"
XVFB = ["xvfb-run", "-a", "-s", "-screen 0 1920x1080x24"]


def use_window(folder: str) -> Any:
    with tempfile.TemporaryDirectory() as home:
        environment = {**os.environ, "XDG_CONFIG_HOME": home, "XDG_RUNTIME_DIR": home}
        return json.loads(subprocess.run([*XVFB, str(BENCH), folder], env=environment, check=True,
                                         stdout=subprocess.PIPE).stdout)


def many_hosts() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        clusters.write_subnet(Path(folder), hosts=1000, leaves=25)
        frame = statistics.median(use_window(folder)["overview_ms"] for _ in range(ROUNDS))
    result("1,000 hosts: slowest frame of tree, matrix and lanes", "CPU for all of 1920x1080", frame, "ms", at_most=16)


def main() -> None:
    if not BENCH.exists():
        print("built without the GUI")
        return
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        subprocess.run([BUILD / "bin" / "make-captures", folder, "10000000", "16", "4", "0.01", "roce"], check=True)
        command_line, runs = [], []
        for _ in range(ROUNDS):
            command_line.append(measure([MCSCOPE, "analyze", folder]).wall)
            runs.append(use_window(folder))
    peer = statistics.median(command_line)
    verdict, frame, stall = (statistics.median(run[key] for run in runs)
                             for key in ("verdict_ms", "frame_ms", "stall_ms"))
    result("window, 10 M packets, 16 points: verdict", f"{verdict / 1000:.3f} s against analyze's {peer:.3f} s",
           verdict / 1000 / peer, at_most=1.5)
    result("timeline frame at its slowest zoom", f"{runs[0]['lanes']} lanes, 1920x1080", frame, "ms", at_most=16)
    result("longest stall of the event loop", "while loading, zooming, filtering and in every view", stall, "ms",
           at_most=100)
    result("window: memory", "", max(run["peak_mib"] for run in runs), "MiB", at_most=500)
    many_hosts()


if __name__ == "__main__":
    main()
