"""Each sample raises exactly what it says, and each finding has a sample and an explanation."""
import json
import re

import pytest

from tests.support.expectation import expectation
from tests.support.harness import SAMPLES, analyze, mcscope

FOLDERS = sorted({path.parent for pattern in ("*", "cases/*") for path in SAMPLES.glob(f"{pattern}/expect.json")})


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: str(folder.relative_to(SAMPLES)))
def test_sample_raises_exactly_its_findings(folder):
    expected = json.loads((folder / "expect.json").read_text())
    report = analyze(folder, *expected["arguments"])
    assert expectation(report, expected["arguments"]) == expected
    assert (folder / "README.md").is_file()
    text = mcscope("analyze", folder, *expected["arguments"])
    assert text.stdout.startswith(expected["verdict"] + ": ")
    assert not re.search("README|expect.json", text.stdout + text.stderr)


def test_every_code_has_a_sample_and_an_explanation():
    listed = re.findall(r"^  ([a-z]+(?:-[a-z]+)*) ", mcscope("explain").stdout, re.MULTILINE)
    assert len(listed) > 40
    for code in listed:
        assert len(mcscope("explain", code).stdout) > 200, code
    expected = {folder.name: json.loads((folder / "expect.json").read_text())["findings"] for folder in FOLDERS}
    assert [code for code in listed if code not in expected.get(code, [])] == []
    assert {code for raised in expected.values() for code in raised} <= set(listed)


def test_unknown_code_suggests_similar_ones():
    assert "fabric-loss" in mcscope("explain", "packet-loss", status=2).stderr
