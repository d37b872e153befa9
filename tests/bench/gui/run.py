"""The window on 10 M packets over 16 points, beside the command line on the same files."""
import json
import os
import statistics
import subprocess
import tempfile

from tests.bench.report import measure, result
from tests.support.harness import BUILD, MCSCOPE

ROUNDS = 3
XVFB = ["xvfb-run", "-a", "-s", "-screen 0 1920x1080x24"]


def main() -> None:
    bench = BUILD / "bin" / "gui-bench"
    if not bench.exists():
        print("built without the GUI")
        return
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, tempfile.TemporaryDirectory() as home:
        subprocess.run([BUILD / "bin" / "make-captures", folder, "10000000", "16", "4", "0.01", "roce"], check=True)
        environment = {**os.environ, "XDG_CONFIG_HOME": home, "XDG_RUNTIME_DIR": home}
        command_line, runs = [], []
        for _ in range(ROUNDS):
            command_line.append(measure([MCSCOPE, "analyze", folder]).wall)
            runs.append(json.loads(subprocess.run([*XVFB, str(bench), folder],
                                                  env=environment, check=True, stdout=subprocess.PIPE).stdout))
    peer = statistics.median(command_line)
    verdict, frame, stall = (statistics.median(run[key] for run in runs)
                             for key in ("verdict_ms", "frame_ms", "stall_ms"))
    result("window, 10 M packets, 16 points: verdict", f"{verdict / 1000:.3f} s against analyze's {peer:.3f} s",
           verdict / 1000 / peer, at_most=1.5)
    result("timeline frame at its slowest zoom", f"{runs[0]['lanes']} lanes, 1920x1080", frame, "ms", at_most=16)
    result("longest stall of the event loop", "while loading, zooming, filtering and in every view", stall, "ms",
           at_most=100)
    result("window: memory", "", max(run["peak_mib"] for run in runs), "MiB", at_most=500)


if __name__ == "__main__":
    main()
