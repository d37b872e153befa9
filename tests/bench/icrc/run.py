"""mcscope's own ICRC check beside ISA-L's and libdeflate's CRC. It is kept only while it is the faster."""
import subprocess

from tests.bench.report import result
from tests.support.harness import BUILD


def main() -> None:
    program = BUILD / "bin" / "icrc-bench"
    if not program.exists():
        return print("ISA-L and libdeflate were not installed when the build was configured")
    for line in subprocess.check_output([program], text=True).splitlines():
        size, ours, isal, deflate = map(float, line.split())
        result(f"ICRC of a {size:.0f}-byte message, against the faster library",
               f"{ours:.1f} ns against ISA-L's {isal:.1f} and libdeflate's {deflate:.1f}",
               ours / min(isal, deflate), at_most=1)


if __name__ == "__main__":
    main()
