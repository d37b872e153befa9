"""The temporary file's own packer beside zstd, which would replace it if it were about as fast."""
import subprocess

from tests.bench.report import result
from tests.support.harness import BUILD


def main() -> None:
    output = subprocess.run([BUILD / "bin" / "packer-bench"], check=True, capture_output=True, text=True).stdout
    own_ns, own_bytes, zstd_ns, zstd_bytes = map(float, output.split())
    figures = f"{own_ns:.1f} ns and {own_bytes:.1f} bytes against zstd's {zstd_ns:.1f} ns and {zstd_bytes:.1f} bytes"
    result("packing and unpacking an arrival", figures, own_ns / zstd_ns, at_most=0.5)


if __name__ == "__main__":
    main()
