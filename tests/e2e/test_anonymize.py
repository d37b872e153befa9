"""An anonymized file tells the same story as its originals, and holds nothing of their owner's."""
import csv
import ipaddress
import json
import re
import struct
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from pathlib import Path

import pytest

from tests.support import feeds, packets, pcap, pcapng
from tests.support.harness import ROOT, SAMPLES, SHARED, analyze, codes, mcscope, require

RECORD = b"\x88\xb5mcsc"
CAPTURE = re.compile(r"\.(pcap|erf|cap|tar|tgz|zip)")


@dataclass
class Case:
    name: str
    inputs: list[Path]
    arguments: list[str] = field(default_factory=list)


def captures_in(paths):
    files = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    return [file for file in files if CAPTURE.search(file.name) and "digest" not in str(file)]


def all_cases():
    for base, pattern in ((ROOT, "samples/**"), (ROOT, "tests/formats/*/*"), (SHARED, "cases/*/*")):
        for path in sorted(base.glob(pattern + "/expect.json")):
            expected = json.loads(path.read_text())
            inputs = [path.parent / name for name in expected.get("inputs", ["."])]
            yield Case(str(path.parent.relative_to(base)), captures_in(inputs), expected.get("arguments", []))
    for folder in sorted([*SHARED.glob("captures/opensm/*"), *SHARED.glob("captures/soft-roce/*")]):
        yield Case(str(folder.relative_to(SHARED)), captures_in([folder]))
    if SHARED.is_dir():
        with (SHARED / "public" / "SOURCES.tsv").open() as listing:
            for row in csv.DictReader(listing, delimiter="\t"):
                if row["packets"] not in ("-", "0"):
                    yield Case("public/" + row["file"], [SHARED / "public" / row["file"]])


CASES = [case for case in all_cases() if case.inputs]


@dataclass
class Shared:
    path: Path
    aliases: dict[str, str]
    options: list[str]
    said: str


def anonymize(folder, *arguments):
    path, table = folder / "shared.pcapng", folder / "private.tsv"
    said = mcscope("merge", "--anonymize", "--force", *arguments, "-w", path, "--aliases", table).stderr
    options = re.search("analyse it with (.*)", said)
    return Shared(path, dict(line.split("\t") for line in table.read_text().splitlines()),
                  options[1].replace("'", "").split() if options else [], said)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """By case: the originals' report, and the anonymized file."""
    return {case.name: (analyze(*case.inputs, *case.arguments),
                        anonymize(tmp_path_factory.mktemp("anonymized"), *case.inputs, *case.arguments))
            for case in CASES}


def story(report, aliases):
    """Its results with the original names, and their times apart, for those depend on how clocks were fitted."""
    wordy = "summary fix evidence details findings note ip first last time lead_ns node".split()

    def original(key, value):
        if isinstance(value, dict):
            return {name: original(name, part) for name, part in value.items() if name not in wordy}
        if isinstance(value, list):
            return sorted((original(key, part) for part in value), key=str)
        if key in ("pkey", "qkey") and value is not None:
            return int(aliases.get(f"{value:#0{6 if key == 'pkey' else 10}x}", str(value)), 0)
        if not isinstance(value, str):
            return value
        bare = value.removeprefix("::ffff:")
        return " ".join(aliases.get(word, word) for word in bare.split(" ")).strip()

    lines, paired = [], any(feed["other_line"] for feed in report["feeds"])
    for part in ("incidents", "findings", "deliveries", "groups", "joins", "coverage", "feeds"):
        for entry in report[part]:
            kept = original(part, entry)
            if paired and kept.get("code") == "upstream-loss":  # it is filed under the line with the lower address
                kept = {**kept, "mgid": None, "groups": None}
            times = [datetime.fromisoformat(entry[key][:26]).timestamp()
                     for key in ("first", "last", "time") if entry.get(key)]
            lines.append((part, json.dumps(kept), times))
    lines.sort()
    return [report["verdict"], len(report["open_questions"]), *(line[:2] for line in lines)], [
        time for line in lines for time in line[2]]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_results_stay(case, made):
    report, shared = made[case.name]
    assert "the file gives the same verdict" in shared.said
    results, times = story(analyze(shared.path, *shared.options), shared.aliases)
    expected, expected_times = story(report, {})
    assert results == expected
    slack = 3e-3 + 4e-9 * max(point["clock_uncertainty_ns"] for point in report["points"])
    assert times == pytest.approx(expected_times, abs=slack, rel=0)


def blocks(path):
    """The link type, bytes and whole block of each frame of a file that mcscope wrote."""
    data, links, at = path.read_bytes(), [], 0
    while at < len(data):
        kind, size, first = struct.unpack_from("<3I", data, at)
        if kind == 1:
            links.append(first & 0xffff)
        elif kind == 6:
            held = struct.unpack_from("<I", data, at + 20)[0]
            yield links[first], data[at + 28:at + 28 + held], data[at:at + size]
        at += size


def shape(link, frame):
    """Frames of one shape differ in no address."""
    if link == 1 and frame[12:14] == b"\x08\x00" and frame[14:15] == b"\x45" and frame[30:31] >= b"\xe0" \
            and frame[23] == 17 and frame[36:38] not in (b"\x12\xb5", b"\x21\x18"):
        return len(frame), frame[:14], frame[26:38]
    if link == 197 and frame[69:72] == b"\xff\xff\xff" and frame[97:98] in (b"\x11", b"", b"\0"):
        return len(frame), frame[32:64]
    return frame[16:24] + frame[44:52] + frame[60:] if link == 197 and frame[17:18] < b"\x03" else frame


def dissect(paths, names, folder):
    """By file, tshark's values of the fields for one frame of each shape. One run serves all, for it starts slowly."""
    require("tshark")
    links, chosen, owners = {}, [], defaultdict(list)
    for path in paths:
        for link, frame, block in blocks(path):
            if link == 1 and frame[12:18] == RECORD:
                continue
            known = owners[link, shape(link, frame)]
            if not known:
                chosen.append((block[:8] + struct.pack("<I", links.setdefault(link, len(links))) + block[12:], known))
            if path not in known[-1:]:
                known.append(path)
    sample = pcapng.write(folder / "shapes.pcapng", pcapng.section(*({"link": link} for link in links)),
                          *(block for block, _ in chosen))
    text = subprocess.run(["tshark", "-n", "-r", sample, "-T", "fields", "-E", "aggregator=|",
                           "-o", "ip.check_checksum:TRUE", *(word for name in names for word in ("-e", name))],
                          check=True, capture_output=True, text=True, errors="replace").stdout
    values = defaultdict(set)
    for line, (_, files) in zip(text.split("\n")[:-1], chosen, strict=True):
        found = {(name, value) for name, cell in zip(names, line.split("\t")) if cell for value in cell.split("|")}
        for path in files:
            values[path] |= found
    return values


def in_infiniband(names):
    return ["infiniband." + name for name in names.split()]


MACS = "eth.addr sll.src.eth arp.src.hw_mac lldp.chassis.id.mac lldp.port.id.mac".split()
ADDRESSES = ("ip.addr ipv6.addr arp.src.proto_ipv4 arp.dst.proto_ipv4 igmp.maddr igmp.saddr ipoib.dgid ipoib.grh.sgid "
             "icmpv6.mld.multicast_address icmpv6.mldr.mar.multicast_address icmpv6.mldr.mar.source_address "
             "icmpv6.nd.ns.target_address pim.group pim.source pim.upstream_neighbor lldp.mgn.addr.ip4").split()
ADDRESSES += in_infiniband("grh.sgid grh.dgid mcmemberrecord.mgid mcmemberrecord.portgid pathrecord.dgid "
                           "pathrecord.sgid trap.gidaddr cm.req.prim_localgid")
GUIDS = in_infiniband("nodeinfo.systemimageguid nodeinfo.nodeguid nodeinfo.portguid sminfo.guid cm.req.localcaguid "
                      "smplid.mkey sa.smkey portinfo.m_key sminfo.sm_key")
NAMES = ["infiniband.nodedescription.nodestring", "lldp.tlv.system.name", "lldp.port.id", "lldp.port.desc"]
PAYLOADS = ["data.data"]
WELL_KNOWN = re.compile(r"0\.0\.0\.0|255\.255\.255\.255|127\..*|224\.0\.[01]\..*|239\.255\.255\..*|224\.2\.127\.254"
                        r"|::1?|fe80::|ff0[125]::(1:)?\w{1,3}|ff1[02]:[46]0(1b|01)(:[7f]fff)?::(ffff:ffff|(1:)?\w{1,3})"
                        r"|(00:){5}00|(ff:){5}ff|01:80:c2:.*|01:00:5e:(00:0[01]|7f:ff):..|33:33:00:0[01]:00:.."
                        r"|02:6d:63:73:63:00|mcscope(-agent)?|any")
NAME = re.compile(r"[a-z]{2,}\d+|[\w/][ -~]{5,}|[a-z]{4,}", re.ASCII)
# By record type and field: mcscope's own words, versions, and the kernel's names for counters and reasons.
OWN_TEXTS = {(1, 5), (1, 6), (1, 11), (3, 3), (6, 1), (63, 15), (69, 3), (111, 2), (139, 6), (139, 7)}


@cache
def forms_of_address(text):
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    if WELL_KNOWN.fullmatch(str(address)):
        return set()
    forms = {address.packed, str(address).encode()}
    if address.version == 6 and not address.is_multicast and len(set(address.packed[8:])) > 3:
        forms.add(address.packed[8:])
    return forms


def forms_of_payload(payload):
    """A feed's header stays, and so does the start of each packet of MPEG-TS."""
    parts = (payload[at:at + 8] for at in (44, 100, len(payload) - 8) if 44 <= at <= len(payload) - 8)
    return {part for part in parts if len(set(part)) >= 6}


def fields_of(record):
    at = 24
    while at < len(record):
        number, size = struct.unpack_from(">BH", record, at)
        yield number, record[at + 3:at + 3 + size]
        at += 3 + size


def searchable(path):
    """The file's bytes, with marks in place of its records' field numbers, which make up any four small bytes."""
    data = bytearray(path.read_bytes())
    for found in re.finditer(re.escape(RECORD) + b".{4}(..)", bytes(data), re.DOTALL):
        at = found.end()
        for _, value in fields_of(data[at - 24:at + int.from_bytes(found[1], "big")]):
            data[at:at + 3] = b"<~>"
            at += 3 + len(value)
    return data


def secrets_in(records):
    for kind, number, value in {(record[21], *each) for record in records for each in fields_of(record)}:
        size, text = len(value), value.decode("latin-1")
        if (kind, number) == (20, 13):
            yield from (value[entry + 10:entry + 16] for entry in range(0, min(size, 60), 20) if value[entry + 16])
        elif NAME.fullmatch(text) or (kind == 1 and number < 5 and size > 1):
            if (kind, number) not in OWN_TEXTS and not WELL_KNOWN.fullmatch(text):
                yield value if size > 8 else b"<~>" + value
        elif size == 16 and kind != 110:
            yield from forms_of_address(str(ipaddress.ip_address(value)))


def secrets_of(merged, values, report):
    found = {f"mcscope: {point['name']}".encode() for point in report["points"] if point["name"] != "point1"}
    found.update(secrets_in({frame for link, frame, _ in blocks(merged) if link == 1 and frame[12:18] == RECORD}))
    for name, value in values:
        # Wireshark takes each segment of a table to begin with a record, and then shows other bytes as a GID.
        if name in ADDRESSES and ("record" not in name or re.match("fe80::|ff1.:", value)):
            found |= forms_of_address(value)
        elif name in MACS and not WELL_KNOWN.fullmatch(value) and len(set(value.split(":"))) > 2:
            found |= {bytes.fromhex(value.replace(":", "")), value.encode()}
        elif name in GUIDS and int(value, 16) > 0xffff:
            found |= {int(value, 16).to_bytes(8, "big"), value[2:].encode()}
        elif name in NAMES and len(value) >= 4:
            found.add(value.encode())
        elif name in PAYLOADS:
            found |= forms_of_payload(bytes.fromhex(value))
    return found


def test_no_address_name_or_payload_is_found_in_the_bytes(made, tmp_path):
    merged = {case.name: tmp_path / f"{index}.pcapng" for index, case in enumerate(CASES)}
    for case in CASES:
        mcscope("merge", *case.inputs, "-w", merged[case.name])
    values = dissect(merged.values(), MACS + ADDRESSES + GUIDS + NAMES + PAYLOADS, tmp_path)
    leaks, searched = {}, 0
    for case in CASES:
        report, shared = made[case.name]
        secrets = secrets_of(merged[case.name], values[merged[case.name]], report)
        original = searchable(merged[case.name]) if searched < 100 else b""
        searched += sum(secret in original for secret in secrets)
        data = searchable(shared.path)
        found = [secret for secret in secrets if secret in data]
        # One keyed byte before three fixed ones makes an address under every fourth key. A leak is there under all.
        for _ in range(20):
            if found:
                data = searchable(anonymize(tmp_path, *case.inputs, *case.arguments).path)
                found = [secret for secret in found if secret in data]
        if found:
            leaks[case.name] = found
    assert not leaks
    assert searched >= 100, "the search must find them in a file that is only merged"


def test_wireshark_finds_nothing_malformed(made, tmp_path):
    names = {shared.path: name for name, (_, shared) in made.items()}
    sums = ["ip.checksum.status", "igmp.checksum.status", "icmpv6.checksum.status", "pim.cksum.status"]
    values = dissect(names, ["_ws.malformed", *sums], tmp_path)
    assert {names[path]: name for path, found in values.items() for name, value in found
            if name not in sums or value == "0"} == {}
    assert {name for found in values.values() for name, value in found if value == "1"} == set(sums)


def test_a_feed_keeps_its_numbers_and_loses_its_session_and_prices(tmp_path):
    message = struct.pack(">H", 16) + b"ACME  PRICE 1234"
    payloads = [b"TRADING042" + struct.pack(">QH", 1 + 2 * n, 2) + 2 * message for n in range(40)]
    shared = anonymize(tmp_path, pcap.write(tmp_path / "desk7.pcap", feeds.without(feeds.paced(payloads), 30)))
    assert not re.search(b"TRAD|G042|ACME|PRIC|1234|desk7", shared.path.read_bytes())
    assert [frame[52:62] for _, frame, _ in blocks(shared.path)][:30] == [each[10:20] for each in payloads[:30]]
    assert [(one["code"], one["count"]) for one in analyze(shared.path)["findings"]] == [("upstream-loss", 2)]


@pytest.mark.parametrize("options", [(), ("--sequence", "0:4")], ids=["recognised", "named"])
@pytest.mark.parametrize("at", [0, 50])
def test_a_text_on_the_feeds_socket_is_not_kept_as_its_header(tmp_path, options, at):
    payloads = [struct.pack(">III", 1 + n, 1_800_000_000, n) + bytes(20) for n in range(100)]
    payloads.insert(at, b"ACCT=ExampleFund;PASSWORD=hunter2")
    frames = [feeds.frame(n / 1000, payload, port=5001) for n, payload in enumerate(payloads)]
    mcscope("merge", "--anonymize", pcap.write(tmp_path / "h1.pcap", frames), *options, "-w", tmp_path / "shared")
    assert not re.search(b"ACCT|=Exa|mple", (tmp_path / "shared").read_bytes())


def test_bytes_that_no_decoder_reads_are_gone(tmp_path):
    secret = b"TOPSECRET!" * 4
    with_options = packets.udp("239.1.1.1", 5000, b"x" * 40)
    with_options = with_options[:14] + b"\x4f\0\0\x6c" + with_options[18:34] + secret + with_options[34:]
    mads = [packets.udp("10.0.0.2", 4791, packets.transport(1, 1) + bytes([1, kind, 1, 0x81]) + bytes(12) +
                        struct.pack(">H6x", attribute) + (secret * 6)[:232] + bytes(4))
            for kind, attribute in ((7, 0x10), (4, 0x99), (0x0a, 0x50))]
    frames = [with_options, packets.roce(1) + secret, packets.roce(2, "10.0.0.2", secret, 17, opcode=4), *mads,
              packets.ip("10.0.0.2", 6, secret), packets.ip("224.0.0.1", 2, b"\x13" + secret),
              packets.ip("224.0.0.13", 103, b"\x20" + secret), packets.udp("224.0.0.251", 5353, secret),
              packets.ip("239.1.1.1", 17, secret), pcapng.record(199, {1: secret}), pcapng.record(5, {77: secret}),
              *(packets.ethernet(bytes(6), kind, secret) for kind in (0x0800, 0x0806, 0x8808, 0x88b5, 0x88cc))]
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section({"name": "enxTOPSECRET", "description": "TOPSECRET"},
                                                                 {"link": 189}),
                           pcapng.frames(0, enumerate(frames), {1: secret}), pcapng.packet(1, 99, secret))
    assert not re.search(b"TOP|SEC|RET", anonymize(tmp_path, capture).path.read_bytes())


def test_each_run_has_a_key_of_its_own(tmp_path):
    def fingerprints():
        data = anonymize(tmp_path, SAMPLES / "healthy").path.read_bytes()
        return set(re.findall(rb"\x43\x8d\x08\x00(.{6})", data, re.DOTALL))

    first, second = fingerprints(), fingerprints()
    assert len(first) == len(second) >= 100 and not first & second


def test_what_only_a_text_shows_is_said_by_the_command_and_by_the_file(tmp_path):
    shared = anonymize(tmp_path, SAMPLES / "group-rate-limit")
    assert "saquery-g.txt: text cannot be anonymized" in shared.said
    assert "only the originals show warning[group-rate-limit] at point1" in shared.said
    report = analyze(shared.path)
    assert report["verdict"] == "inconclusive" and "group-rate-limit" not in codes(report)
    assert "warning[group-rate-limit]" in json.dumps(report["open_questions"])
    assert "text cannot be" in mcscope("merge", "--anonymize", SAMPLES / "slow-link", "-w", "-", status=2).stderr


def test_the_file_asks_for_the_options_that_it_needs(tmp_path):
    shared = anonymize(tmp_path, SAMPLES / "healthy", "--expect", "239.1.1.2=h2,h3")
    group = next(alias for alias, original in shared.aliases.items() if original == "239.1.1.2")
    assert shared.options == ["--expect", f"{group}=point2,point3"]
    assert " ".join(shared.options) in json.dumps(analyze(shared.path)["open_questions"])


def test_a_digest_is_refused(tmp_path):
    mcscope("digest", SAMPLES / "healthy" / "h1.pcap", "-w", tmp_path / "h1.pcapng")
    refused = mcscope("merge", "--anonymize", tmp_path / "h1.pcapng", SAMPLES / "healthy" / "h2.pcap", "-w",
                      tmp_path / "shared.pcapng", status=2)
    assert "a digest cannot be anonymized" in refused.stderr and not (tmp_path / "shared.pcapng").exists()


def test_the_table_is_private_and_never_in_the_shared_file(tmp_path):
    shared = anonymize(tmp_path, SAMPLES / "healthy")
    assert (tmp_path / "private.tsv").stat().st_mode & 0o777 == 0o600
    assert [shared.aliases[f"point{number}"] for number in (1, 2, 3)] == ["h1", "h2", "h3"]
    (tmp_path / "link").symlink_to(shared.path)
    for output, table in ((shared.path, tmp_path / "link"), ("new", "./new"), ("-", "-"), ("-", "/dev/stdout")):
        refused = mcscope("merge", "--anonymize", "--force", SAMPLES / "healthy", "-w", output, "--aliases", table,
                          status=2, cwd=tmp_path)
        assert "a file of its own" in refused.stderr
    assert "needs --anonymize" in mcscope("merge", SAMPLES / "healthy", "-w", "-", "--aliases", "x", status=2).stderr
