"""Runs clang-tidy on every unit of a build, on all cores, the largest first."""
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def weight(unit: Path) -> int:
    """A folder's unit is a list of includes, each a source file."""
    return unit.stat().st_size * (100 if "Unity" in unit.parts else 1)


def main() -> int:
    build = Path(sys.argv[1])
    units = {Path(entry["file"]) for entry in json.loads((build / "compile_commands.json").read_text())}
    ours = sorted((unit for unit in units if not unit.name.startswith("moc_")), key=weight, reverse=True)
    configuration = Path(__file__).resolve().parents[1] / ".clang-tidy"

    def check(unit: Path) -> bool:
        # The compiler has given its warnings already, and clang does not know all of GCC's.
        done = subprocess.run(["clang-tidy", "--quiet", f"--config-file={configuration}", "-p", str(build),
                               "--extra-arg=-w", str(unit)], capture_output=True, text=True)
        if done.returncode != 0:
            print(done.stdout, done.stderr, flush=True)
        return done.returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failed = list(pool.map(check, ours)).count(False)
    print(f"clang-tidy: {len(ours)} units, {failed} with findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
