"""The same capture gives the same ledger in every form, and bad input gets a clear error."""
import gzip
import shutil
import struct
import subprocess
from dataclasses import replace

import pytest

from tests.support import pcap
from tests.support.harness import SAMPLES, alarms, analyze, codes, mcscope, require

LOSS = SAMPLES / "fabric-loss"
POINTS = ["h1", "h2", "h3"]


def run(*command):
    require(command[0])
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def wrapped(header, protocol):
    def wrap(frame):
        inner = header(len(frame.data)) + frame.data
        outer = struct.pack(">BBHIBBHII", 0x45, 0, 20 + len(inner), 0, 64, protocol, 0, 0xc0000201, 0xc0000202)
        return replace(frame, data=bytes.fromhex("0200000000010200000000020800") + outer + inner)
    return wrap


def rewritten(change, **options):
    return lambda source, to: pcap.write(to.with_suffix(".pcap"), map(change, pcap.read(source)), **options)


FORMS = {
    "pcapng": lambda source, to: run("editcap", "-F", "pcapng", source, to.with_suffix(".pcapng")),
    "gzip": lambda source, to: to.with_suffix(".pcap.gz").write_bytes(gzip.compress(source.read_bytes())),
    "zstd": lambda source, to: run("zstd", source, "-o", to.with_suffix(".pcap.zst")),
    "big-endian": rewritten(lambda frame: frame, order=">"),
    "96 bytes": lambda source, to: run("editcap", "-s", "96", source, to.with_suffix(".pcapng")),
    "split": lambda source, to: run("editcap", "-c", "7", source, to.with_suffix(".pcapng")),
    "hours later": lambda source, to: run("editcap", "-t", "9000.5", source, to.with_suffix(".pcapng")),
    "QinQ": rewritten(lambda f: replace(f, data=f.data[:12] + bytes.fromhex("88a8000781000009") + f.data[12:])),
    "cooked v1": rewritten(lambda f: replace(f, data=bytes.fromhex("000200010006") + f.data[6:12] + bytes(2)
                                             + f.data[12:]), link=113),
    "cooked v2": rewritten(lambda frame: pcap.cooked2(frame, 2), link=276),
    "ERSPAN II": rewritten(wrapped(lambda _: bytes.fromhex("100088be00000001" "1000000100000000"), 47)),
    "ERSPAN III": rewritten(wrapped(lambda _: bytes.fromhex("100022eb00000001" "200000010000000000000000"), 47)),
    "VXLAN": rewritten(wrapped(lambda size: struct.pack(">4HII", 5, 4789, size + 16, 0, 8 << 24, 1 << 8), 17)),
}


@pytest.mark.parametrize("changed", [POINTS, ["h3"]], ids=["all", "one"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_ledger(form, changed, tmp_path):
    for point in POINTS:
        if point in changed:
            FORMS[form](LOSS / f"{point}.pcap", tmp_path / point)
        else:
            shutil.copy(LOSS / f"{point}.pcap", tmp_path)
    report = analyze(tmp_path)
    assert report["deliveries"] == analyze(LOSS)["deliveries"]
    assert codes(report) == {"fabric-loss"}


def test_order_pipes_and_names_change_nothing():
    expected = analyze(LOSS)["deliveries"]
    assert analyze(*(LOSS / f"{point}.pcap" for point in reversed(POINTS)))["deliveries"] == expected
    with (LOSS / "h3.pcap").open("rb") as piped:
        assert analyze(LOSS / "h1.pcap", LOSS / "h2.pcap", "h3=-", stdin=piped)["deliveries"] == expected


def test_interfaces_of_one_file_are_points(tmp_path):
    run("mergecap", "-I", "none", "-w", tmp_path / "all.pcapng", *(LOSS / f"{point}.pcap" for point in POINTS))
    rows = analyze(tmp_path / "all.pcapng")["deliveries"]
    assert [(row["point"], row["missing"]) for row in rows] == [("all:0", 0), ("all:1", 0), ("all:2", 12)]


def test_sections_of_one_file_are_one_point(tmp_path):
    run("editcap", "-c", "50", LOSS / "h3.pcap", tmp_path / "part.pcapng")
    (tmp_path / "h3.pcapng").write_bytes(b"".join(part.read_bytes() for part in sorted(tmp_path.glob("part*"))))
    report = analyze(LOSS / "h1.pcap", LOSS / "h2.pcap", tmp_path / "h3.pcapng")
    assert report["deliveries"] == analyze(LOSS)["deliveries"]


def test_equal_names_gain_their_folders(tmp_path):
    for point in ("h1", "h3"):
        pcap.write(tmp_path / point / "eth0.pcap", pcap.read(LOSS / f"{point}.pcap"))
    assert [row["point"] for row in analyze(tmp_path)["deliveries"]] == ["h1/eth0", "h3/eth0"]


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_a_cut_file_is_analysed_up_to_the_cut(compress, tmp_path):
    whole = compress((SAMPLES / "healthy" / "h3.pcap").read_bytes())
    (tmp_path / "h3.pcap").write_bytes(whole[:len(whole) // 2 + 3])
    arguments = [SAMPLES / "healthy" / "h1.pcap", tmp_path / "h3.pcap"]
    report = analyze(*arguments)
    row = report["deliveries"][1]
    assert report["inputs"][1]["cut_short"] and row["received"] > 50 and row["unknown"] > 50 and not alarms(report)
    assert "h3.pcap: cut short after frame" in mcscope("analyze", *arguments).stderr


@pytest.mark.parametrize("form", ["pcap", "pcapng"])
def test_a_damaged_stretch_costs_only_itself(form, tmp_path):
    damaged = tmp_path / f"h3.{form}"
    run("editcap", "-F", form, SAMPLES / "healthy" / "h3.pcap", damaged)
    whole = damaged.read_bytes()
    for at in range(15000, 15168, 4):
        for filling in (b"\xee" * 600, bytes(200)):
            damaged.write_bytes(whole[:at] + filling + whole[at + len(filling):])
            check_only_unknown(damaged, most=len(filling) // 146 + 2)


def check_only_unknown(damaged, most):
    report = analyze(SAMPLES / "healthy" / "h1.pcap", damaged)
    _, row = report["deliveries"]
    assert 1 <= row["unknown"] <= most and row["received"] == 200 - row["unknown"]
    assert codes(report) == {"capture-loss"} and report["verdict"] == "inconclusive"


def test_a_zeroed_time_does_not_cost_the_rest_of_a_pcap(tmp_path):
    frames = pcap.read(SAMPLES / "healthy" / "h3.pcap")
    data = bytearray(pcap.write(tmp_path / "h3.pcap", frames).read_bytes())
    at = data.index(frames[100].data) - 16
    data[at:at + 12] = bytes(12)
    (tmp_path / "h3.pcap").write_bytes(data)
    check_only_unknown(tmp_path / "h3.pcap", most=1)


def test_a_packet_block_with_a_damaged_type_is_not_loss(tmp_path):
    damaged = tmp_path / "h3.pcapng"
    run("editcap", SAMPLES / "healthy" / "h3.pcap", damaged)
    whole = damaged.read_bytes()
    at = whole.index(pcap.read(SAMPLES / "healthy" / "h3.pcap")[100].data) - 28
    damaged.write_bytes(whole[:at] + b"\x77" + whole[at + 1:])
    check_only_unknown(damaged, most=1)

    damaged.write_bytes(whole[:at] + struct.pack("<II40xI", 0x77, 52, 52) + whole[at:])
    assert analyze(SAMPLES / "healthy" / "h1.pcap", damaged)["verdict"] == "healthy"


@pytest.mark.parametrize("content, what", [
    (b"", "empty"), (b"hello\n", "text"), (b"\x89PNG\r\n\x1a\n" + bytes(99), "PNG"),
    (b"PK\3\4" + bytes(99), "zip"), (gzip.compress(bytes(1 << 20)), "binary")])
def test_what_is_no_capture_is_named(content, what, tmp_path):
    (tmp_path / "odd.pcap").write_bytes(content)
    refusal = mcscope("analyze", tmp_path / "odd.pcap", status=2)
    assert "odd.pcap" in refusal.stderr and what in refusal.stderr and not refusal.stdout
    assert "nothing to analyse" in mcscope("analyze", tmp_path, status=2).stderr
    shutil.copy(LOSS / "h1.pcap", tmp_path)
    assert "passed over" in mcscope("analyze", tmp_path).stderr


@pytest.mark.parametrize("arguments, complaint", [
    (["absent.pcap"], "No such file"), ([LOSS, "--group", "10.0.0.1"], "not a multicast group"),
    ([LOSS, "--address", "h9=10.0.0.1"], "h1, h2 and h3"), ([LOSS, "--expect", "239.1.1.2"], "GROUP=POINT"),
    ([LOSS, "--sequence", "0:9"], "width"), ([LOSS, "--fail-on", "never"], "warning"), ([], "required"),
    ([LOSS, "--csv", LOSS / "h1.pcap"], "will not write"), ([LOSS, "--csv", "/dev/full"], "No space")])
def test_bad_arguments_are_refused(arguments, complaint):
    assert complaint in mcscope("analyze", *arguments, status=2).stderr


def test_a_hostile_name_stays_text(tmp_path):
    name = '=cmd|"\x1b[31m,x'
    shutil.copy(LOSS / "h3.pcap", tmp_path / f"{name}.pcap")
    inputs = [LOSS / "h1.pcap", tmp_path]
    assert "\x1b" not in mcscope("analyze", *inputs).stdout
    assert '"\'=cmd|""\\x1b[31m,x"' in mcscope("analyze", *inputs, "--csv", "-").stdout
