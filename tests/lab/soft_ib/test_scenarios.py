"""Each scenario, recorded afresh, agrees with the programs' own counts."""
import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from tests.lab.soft_ib import scenarios
from tests.lab.soft_ib.checks import assert_agrees, inputs_in
from tests.lab.soft_ib.scenarios import ALONE, SIDE_BY_SIDE, record
from tests.support.harness import BUILD, analyze, codes, mcscope
from tests.support.tshark import PLUGINS, unprivileged_tshark

pytestmark = pytest.mark.lab
GUI = BUILD / "bin" / "mcscope-gui"


def name_of(scenario):
    return scenario.__name__


@pytest.fixture(scope="module")
def shared(booted_lab, tmp_path_factory):
    """The folder of the recording that most scenarios share, and their truths."""
    folder = tmp_path_factory.mktemp("side-by-side")
    try:
        return folder, record(booted_lab, folder, *SIDE_BY_SIDE)
    finally:
        booted_lab.reset()


@pytest.mark.parametrize("scenario", SIDE_BY_SIDE, ids=name_of)
def test_a_feed_among_others(shared, scenario):
    folder, truths = shared
    for truth in truths[scenario]:
        assert_agrees(inputs_in(folder), truth)


@pytest.mark.parametrize("scenario", [scenarios.cm_healthy, scenarios.cm_switch_drop, scenarios.ipoib_healthy,
                                      scenarios.ipv6_switch_drop], ids=name_of)
def test_the_cables_tell_the_same(shared, scenario):
    folder, truths = shared
    [truth] = truths[scenario]
    cables = sorted(folder.glob("links/h[123].pcap"))
    assert_agrees(cables, replace(truth, codes=["fabric-loss"] if truth.codes else []))


def test_captures_that_cannot_see_a_verbs_loss_are_not_healthy(shared):
    folder, truths = shared
    report = analyze(folder / "capture", "--group", truths[scenarios.cm_switch_drop][0].group)
    assert report["verdict"] == "inconclusive" and "--backend mirror" in str(report["open_questions"])


@pytest.mark.skipif(not PLUGINS.is_dir() or not shutil.which("tshark"), reason="the plugin is not built")
def test_wireshark_shows_the_analyzers_findings(shared, tmp_path):
    merged = tmp_path / "all.pcapng"
    mcscope("merge", *inputs_in(shared[0]), "-w", merged)
    with unprivileged_tshark() as tshark:
        rows = tshark.fields(merged, ["mcscope.finding", "mcscope.failure"], "-2")
    shown = {code for row in rows for code in row[0].split(",") if code}
    assert shown == codes(analyze(merged)) >= {"fabric-loss", "qp-not-attached", "join-rejected", "socket-drop"}
    assert not any(row[1] for row in rows)


@pytest.mark.skipif(not GUI.exists(), reason="built without the GUI")
def test_the_gui_opens_the_recording(shared, tmp_path):
    pictures = [tmp_path / f"{view}.png" for view in ("findings", "packets")]
    for picture in pictures:
        subprocess.run([GUI, *inputs_in(shared[0]), "--view", picture.stem, "--screenshot", picture], check=True,
                       env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "LANG": "C.UTF-8"}, timeout=300)
    assert pictures[0].read_bytes() != pictures[1].read_bytes()


@pytest.mark.parametrize("scenario", ALONE, ids=name_of)
def test_a_fault_of_the_fabric(lab, tmp_path, scenario):
    for truth in record(lab, tmp_path, scenario)[scenario]:
        assert_agrees(inputs_in(tmp_path), truth)
