"""Files that a release wrote open, whole, in every later one."""
import json

import pytest

from tests.support.harness import ROOT, analyze, codes

CASES = sorted((ROOT / "tests" / "formats").glob("*/*/expect.json"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parts[-3]}/{case.parts[-2]}")
def test_files_of_every_format_version_open(case):
    expected = json.loads(case.read_text())
    report = analyze(case.parent)
    assert [(file["packets"], file["malformed"], file["cut_short"]) for file in report["inputs"]] == [
        (packets, 0, False) for packets in expected["frames"]]
    assert [[row["point"], row["qpn"], row["received"]] for row in report["deliveries"]] == expected["received"]
    assert codes(report) >= set(expected["findings"])
