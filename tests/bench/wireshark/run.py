"""What the plugin adds to tshark's time on a million packets."""
import struct
import sys

from tests.bench.report import measure, result
from tests.support import packets
from tests.support.tshark import PLUGINS, unprivileged_tshark

PSN_OFFSET = 14 + 20 + 8 + 9


def main() -> None:
    if not PLUGINS.is_dir():
        return print("the Wireshark plugin is not built")
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    frame = packets.stream(0, 1)[0]
    with unprivileged_tshark() as tshark:
        frames = (frame[:PSN_OFFSET] + struct.pack(">I", psn)[1:] + frame[PSN_OFFSET + 3:] for psn in range(count))
        capture = packets.write_pcap(tshark.home / "big.pcap", frames)
        capture.chmod(0o644)
        fields = ["-T", "fields", "-e", "ip.dst", "-e", "infiniband.deth.srcqp", "-e", "infiniband.bth.psn"]
        for name, arguments in (("-T fields", fields), ("-2 -T fields", ["-2", *fields])):
            without, with_plugin = (measure(tshark.command("-n", "-r", capture, *arguments, plugin=plugin))
                                    for plugin in (False, True))
            result(f"plugin's CPU in tshark {name}, {count:,} packets",
                   f"{with_plugin.cpu:.1f} s against {without.cpu:.1f} s",
                   100 * (with_plugin.cpu / without.cpu - 1), "%", at_most=10)


if __name__ == "__main__":
    main()
