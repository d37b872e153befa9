"""A digest gives what its captures give, and holds none of their payloads."""
import json
import re
import shutil
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import feeds, packets, pcap, pcapng
from tests.support.harness import MCSCOPE, ROOT, SAMPLES, SHARED, analyze, codes, mcscope, needs_shared, require


def outcome(report):
    """All but the names of the files, and the frames that they are cited by."""
    fields = ("code", "severity", "confidence", "points", "groups", "count", "first", "last", "where")
    return {"verdict": report["verdict"], "deliveries": report["deliveries"],
            "incidents": [{field: one[field] for field in fields} for one in report["incidents"]],
            "findings": [(one["code"], one["point"], one["count"]) for one in report["findings"]],
            "coverage": [(one["stage"], one["checked"], one["points"]) for one in report["coverage"]]}


def check_folder(folder, tmp_path, arguments=()):
    inputs = analyze(folder, *arguments)["inputs"]
    sequences = [word for before, word in zip(["", *arguments], arguments)
                 if before == "--sequence" or word.startswith("--sequence")]
    texts = [entry["path"] for entry in inputs if entry["text_format"]]
    captures = [entry["path"] for entry in inputs if not entry["text_format"]]
    if not captures:
        assert "no capture to digest" in mcscope("digest", *texts, "-w", tmp_path / "all.pcapng", status=2).stderr
        return
    report = analyze(*captures, *texts, *arguments)
    mcscope("digest", *captures, *sequences, "-w", tmp_path / "all.pcapng")
    assert outcome(analyze(tmp_path / "all.pcapng", *texts, *arguments)) == outcome(report)
    # Each by itself, as on its host.
    digests = []
    for number, capture in enumerate(captures):
        digests.append(tmp_path / Path(capture).relative_to(folder).with_name(f"d{number}"))
        digests[-1].parent.mkdir(parents=True, exist_ok=True)
        mcscope("digest", capture, *sequences, "-w", digests[-1])
    assert outcome(analyze(*digests, *texts, *arguments)) == outcome(report)


def named(folders):
    """If there are none, pytest 8 would call a function for the IDs with a placeholder."""
    cases = [pytest.param(folder, id="/".join(folder.parts[-2:])) for folder in sorted(folders)]
    return pytest.mark.parametrize("folder", cases)


@named(path.parent for path in SAMPLES.rglob("expect.json"))
def test_samples(folder, tmp_path):
    check_folder(folder, tmp_path, json.loads((folder / "expect.json").read_text())["arguments"])


@named(path.parent for path in (ROOT / "tests" / "formats").glob("v[12]/*/expect.json"))
def test_files_of_earlier_releases(folder, tmp_path):
    check_folder(folder, tmp_path)


@needs_shared
@named(path.parent for path in (SHARED / "captures").rglob("truth.json"))
def test_lab_recordings(folder, tmp_path):
    check_folder(folder, tmp_path)


@needs_shared
@named(path.parent for path in (SHARED / "cases").rglob("expect.json") if (path.parent / "in").is_dir())
def test_shared_cases(folder, tmp_path):
    check_folder(folder / "in", tmp_path, json.loads((folder / "expect.json").read_text()).get("arguments", []))


def long_feed(folder, count=6000, lost=(), payload=lambda n: feeds.mold(n + 1, 1)):
    """Long enough to be stored as ranges."""
    folder.mkdir(exist_ok=True)
    sent = feeds.paced(payload(n) for n in range(count))
    pcap.write(folder / "h1.pcap", sent)
    pcap.write(folder / "h2.pcap", [frame.later(3) for frame in feeds.without(sent, *lost)])
    return folder


def digested(capture, *options, name=None):
    digest = capture.parent.parent / (name or f"{capture.stem}.digest.pcapng")
    mcscope("digest", capture, "-w", digest, *options)
    return digest


def missing(report):
    return {row["point"]: row["missing"] for row in report["deliveries"]}


def test_every_command_that_analyses_takes_digests(tmp_path):
    folder = long_feed(tmp_path / "in", lost=range(3000, 3010))
    digests = [digested(folder / "h1.pcap"), digested(folder / "h2.pcap")]
    assert missing(analyze(*digests)) == {"h1": 0, "h2": 10}
    assert missing(analyze(*digests, "--from", "3.0045")) == {"h1": 0, "h2": 5}
    assert "fabric-loss" in mcscope("why", *digests, "--group", feeds.GROUP, "--message", 3005).stdout
    mcscope("merge", f"sender={digests[0]}", digests[1], "-w", tmp_path / "merged.pcapng")
    assert missing(analyze(tmp_path / "merged.pcapng")) == {"sender": 0, "h2": 10}
    joined = b"".join(digest.read_bytes() for digest in digests)
    piped = subprocess.run([MCSCOPE, "analyze", "--json", "-"], input=joined, capture_output=True, check=True)
    assert missing(json.loads(piped.stdout)) == {"h1": 0, "h2": 10}
    require("tshark")
    assert subprocess.run(["tshark", "-r", digests[0], "-Y", "!_ws.malformed"], capture_output=True, check=True).stdout


def with_ip_id(frame, ip_id):
    return frame.patched(18, struct.pack(">H", ip_id % 2**16))


def retransmitted(packing, back, count=1, copies=False):
    def scene(sent):
        at = len(sent) - 50
        first = at - back
        anew = [with_ip_id(feeds.frame(0, feeds.mold(5 * first + 1 + packing * n, packing)), n) for n in range(count)]
        again = enumerate(sent[first:first + count] if copies else anew)
        frames = sent[:at] + [replace(frame, time=sent[at].time - 5000 + n) for n, frame in again] + sent[at:]
        return {"h1": sent if copies else frames, "h2": frames}
    return scene


SCENES = {
    "retransmitted singly": (retransmitted(1, 20, 4), set()),
    "retransmitted, packed anew": (retransmitted(7, 200, 30), set()),
    "retransmitted from far back": (retransmitted(5, 8000, 20), set()),
    "copies from far back": (retransmitted(5, 8000, 20, copies=True), {"fabric-duplicate"}),
    "a short overlap": (lambda sent: {"h1": sent[:5000], "h2": sent[4960:4970] + sent[4980:]}, {"fabric-loss"}),
    "a short visit": (lambda sent: {"h1": sent, "h2": sent[3000:3010] + sent[3020:3030]}, {"fabric-loss"}),
    "a clock that is set": (lambda sent: {"h1": sent, "h2": sent[:4000] + [f.later(5) for f in sent[4000:]]}, set()),
}


@pytest.mark.parametrize("name", SCENES)
def test_ranges_give_what_the_packets_give(name, tmp_path):
    scene, expected = SCENES[name]
    sent = feeds.paced((feeds.mold(5 * n + 1, 5) for n in range(10_000)), pause=0.0002)
    (tmp_path / "in").mkdir()
    for host, frames in scene([with_ip_id(frame, 100 + n) for n, frame in enumerate(sent)]).items():
        pcap.write(tmp_path / "in" / f"{host}.pcap", frames)
    captures = analyze(tmp_path / "in")
    digests = analyze(*(digested(capture) for capture in (tmp_path / "in").iterdir()))
    assert codes(digests) == codes(captures) == expected
    assert (digests["verdict"], digests["deliveries"]) == (captures["verdict"], captures["deliveries"])


def test_captures_that_are_digested_together_keep_what_they_need_of_each_other(tmp_path):
    folder = long_feed(tmp_path / "in", lost=[50])
    frames = pcap.read(folder / "h2.pcap")
    require("editcap")
    subprocess.run(["editcap", "-s", "50", folder / "h2.pcap", folder / "h3.pcap"], check=True)
    mcscope("digest", folder, "-w", tmp_path / "cut.pcapng")
    assert missing(analyze(tmp_path / "cut.pcapng")) == {"h1": 0, "h2": 1, "h3": 1}
    (folder / "h2.pcap").unlink()
    pcap.write(folder / "h2-a.pcap", frames[:5000])
    pcap.write(folder / "h2-b.pcap", frames[800:])
    mcscope("digest", folder, "-w", tmp_path / "all.pcapng")
    assert outcome(analyze(tmp_path / "all.pcapng")) == outcome(analyze(folder))
    assert missing(analyze(tmp_path / "all.pcapng")) == {"h1": 0, "h2": 1, "h3": 1}


def test_digests_of_captures_with_one_name_go_by_their_own(tmp_path):
    folder = long_feed(tmp_path / "in", lost=[50])
    for host in ("h1", "h2"):
        shutil.move(folder / f"{host}.pcap", folder / "feed.pcap")
        digested(folder / "feed.pcap", name=f"node-{host}.pcapng")
    assert missing(analyze(*tmp_path.glob("node*"))) == {"node-h1": 0, "node-h2": 1}


def unpacked(digest):
    """Its bytes, and those of every zstd frame in it."""
    data = digest.read_bytes()
    starts = [match.start() for match in re.finditer(re.escape(b"\x28\xb5\x2f\xfd"), data)]
    return data + b"".join(subprocess.run(["zstd", "-dc"], input=data[start:], capture_output=True).stdout
                           for start in starts)


def test_a_digest_holds_no_payload_and_no_key(tmp_path):
    require("zstd")
    secret = b"price=1234"
    (tmp_path / "in").mkdir()
    frames = feeds.paced(feeds.mold(n + 1, 0, secret)[:18] + struct.pack(">HH", 1, 10) + secret for n in range(30))
    frames += feeds.paced([secret * 3] * 3, group="239.1.1.2", start=1)
    frames += [pcap.Frame(feeds.START + 2 * 10**9, packets.udp("10.0.0.2", 4791, packets.transport(1) + secret * 9))]
    pcap.write(tmp_path / "in" / "feed.pcap", frames)
    assert secret[:8] not in unpacked(digested(tmp_path / "in" / "feed.pcap"))

    mad = bytearray(256)
    mad[:4], mad[16:18], mad[24:32], mad[200:210] = b"\1\1\1\2", b"\0\x15", b"s3cr3t!!", b"kept-bytes"
    frame = struct.pack(">BBHHH", 0xf0, 2, 1, 72, 2) + b"\x64\0\xff\xff" + bytes(16) + mad + bytes(6)
    request = frame.replace(b"\1\1\1\2", b"\1\7\2\3").replace(b"kept-bytes", b"s3cr3t-too")
    pcapng.write(tmp_path / "in" / "mads.pcapng", pcapng.section({"link": 197}),
                 pcapng.frames(0, [(0, pcapng.erf(frame)), (1, pcapng.erf(request))]))
    stored = unpacked(digested(tmp_path / "in" / "mads.pcapng"))
    assert b"kept-bytes" in stored and b"s3cr3t" not in stored


@pytest.mark.parametrize("spoil, message", [
    (lambda data: data[:400] + bytes([data[400] ^ 1]) + data[401:], "damaged"),
    (lambda data: data.replace(b"\0\x96" + data[data.index(b"mcsc\1\0\0\x96") + 8:][:5] + b"\1",
                               b"\0\x96" + data[data.index(b"mcsc\1\0\0\x96") + 8:][:5] + b"\x09"), "version 9"),
], ids=["damaged", "later version"])
def test_a_spoilt_digest_is_refused(spoil, message, tmp_path):
    folder = long_feed(tmp_path / "in", lost=[50])
    whole, spoilt = digested(folder / "h1.pcap"), digested(folder / "h2.pcap")
    spoilt.write_bytes(spoil(spoilt.read_bytes()))
    error = mcscope("analyze", whole, spoilt, status=2).stderr
    assert spoilt.name in error and re.search(message, error)


def test_a_cut_digest_is_never_healthy(tmp_path):
    folder = long_feed(tmp_path / "in")
    whole, cut = digested(folder / "h1.pcap"), digested(folder / "h2.pcap")
    assert analyze(whole, cut)["verdict"] == "healthy"
    cut.write_bytes(cut.read_bytes()[:-100])
    assert analyze(whole, cut)["verdict"] == "inconclusive"


def test_a_digest_that_lacks_a_whole_recording_is_refused(tmp_path):
    folder = long_feed(tmp_path / "in", lost=[50])
    mcscope("digest", folder, "-w", tmp_path / "all.pcapng")
    data = (tmp_path / "all.pcapng").read_bytes()
    (tmp_path / "all.pcapng").write_bytes(digested(folder / "h1.pcap").read_bytes() +
                                          data[:data.rindex(b"mcscope digest") - 20])
    assert "was not closed" in mcscope("analyze", tmp_path / "all.pcapng", status=2).stderr


def test_sequence_numbers_are_read_when_the_digest_is_made(tmp_path):
    folder = long_feed(tmp_path / "in", lost=[50], payload=lambda n: struct.pack(">3xI9x", n))
    plain = digested(folder / "h2.pcap", name="plain.pcapng")
    assert "make it again with that option" in mcscope("analyze", plain, "--sequence", "3:4", status=2).stderr
    numbered = digested(folder / "h2.pcap", "--sequence", "3:4")
    assert codes(analyze(numbered)) == codes(analyze(numbered, "--sequence", "3:4")) == {"upstream-loss"}
    assert numbered.stat().st_size * 5 < plain.stat().st_size


def test_digest_harms_no_evidence(tmp_path):
    folder = long_feed(tmp_path / "in", count=10)
    before = (folder / "h1.pcap").read_bytes()
    assert "--force" in mcscope("digest", folder / "h2.pcap", "-w", folder / "h1.pcap", status=2).stderr
    assert "both an input" in mcscope("digest", folder, "-w", folder / "h1.pcap", "--force", status=2).stderr
    assert (folder / "h1.pcap").read_bytes() == before
    again = mcscope("digest", digested(folder / "h1.pcap"), "-w", tmp_path / "again.pcapng", status=2)
    assert "a digest already" in again.stderr and not (tmp_path / "again.pcapng").exists()
    (folder / "h3.pcap").write_bytes(b"\0" * 100)
    assert "h3.pcap" in mcscope("digest", folder, "-w", tmp_path / "all.pcapng", status=2).stderr
