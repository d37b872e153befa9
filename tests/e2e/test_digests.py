"""A digest gives what its captures give, and holds none of their payloads."""
import json
from pathlib import Path

import pytest

from tests.support.harness import ROOT, SAMPLES, SHARED, analyze, mcscope, needs_shared


def outcome(report):
    """All but the names of the files, and the frames that they are cited by."""
    fields = ("code", "severity", "confidence", "points", "groups", "count", "first", "last", "where")
    return {"verdict": report["verdict"], "deliveries": report["deliveries"],
            "incidents": [{field: one[field] for field in fields} for one in report["incidents"]],
            "findings": [(one["code"], one["point"], one["count"]) for one in report["findings"]],
            "coverage": [(one["stage"], one["checked"], one["points"]) for one in report["coverage"]]}


def check_folder(folder, tmp_path, arguments=()):
    report = analyze(folder, *arguments)
    if any("--sequence=" in word for word in arguments) or report["passed_over"]:
        pytest.skip("not all of it can be digested")
    sequences = [word for index, word in enumerate(arguments) if "--sequence" in arguments[max(index - 1, 0):index + 1]]
    texts = [entry["path"] for entry in report["inputs"] if entry["text_format"]]
    captures = [entry["path"] for entry in report["inputs"] if not entry["text_format"]]
    if not captures:
        return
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
    return pytest.mark.parametrize("folder", sorted(folders), ids=lambda folder: "/".join(folder.parts[-2:]))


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
