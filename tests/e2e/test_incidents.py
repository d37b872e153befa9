"""One fault is one incident, however many hosts it hit; and a window judges its own messages."""
import random

import pytest

from tests.support import pcap
from tests.support.clusters import START, host_names, three_faults, write_fabric
from tests.support.harness import SAMPLES, analyze, mcscope
from tests.support.packets import roce


def test_three_faults_among_a_thousand_hosts_are_three_incidents(tmp_path):
    report = analyze(write_fabric(tmp_path, three_faults(1000)))
    assert [(one["code"], one["points"], one["count"]) for one in report["incidents"]] == [
        ("fabric-loss", host_names(1, 500), 23), ("fabric-loss", host_names(101, 200), 11),
        ("fabric-loss", ["n0777"], 7)]
    assert [[report["findings"][index]["point"] for index in one["findings"]] for one in report["incidents"]] == [
        one["points"] for one in report["incidents"]]
    text = mcscope("analyze", tmp_path).stdout
    assert len(text.splitlines()) <= 80
    assert "n[0001-0500] missed the same 23 messages" in text


def test_hosts_that_lose_at_random_are_one_incident(tmp_path):
    chance = random.Random(2)
    losses = {name: {psn for psn in range(1, 199) if chance.random() < 0.01} for name in host_names(1, 200)}
    (incident,) = analyze(write_fabric(tmp_path, losses))["incidents"]
    assert "independent" in incident["summary"]
    assert incident["points"] == [name for name, lost in losses.items() if lost]
    assert (incident["count"], incident["where"]) == (len(set().union(*losses.values())), None)


def test_a_host_in_two_groups_does_not_join_their_faults(tmp_path):
    groups = {"239.1.1.1": {30, 50, 70}, "239.1.1.2": {40, 60}}
    for name, wanted in {"src": groups, "a": ["239.1.1.1"], "b": ["239.1.1.2"], "both": groups}.items():
        pcap.write(tmp_path / f"{name}.pcap", [
            pcap.Frame(START + psn * 10**6, roce(psn, group)) for psn in range(100) for group in wanted
            if name == "src" or psn not in groups[group]])
    assert sorted((one["points"], one["count"]) for one in analyze(tmp_path)["incidents"]) == [
        (["a", "both"], 3), (["b", "both"], 2)]


def test_a_large_ledger_is_summarised_unless_all_is_asked_for(tmp_path):
    write_fabric(tmp_path, {name: set() for name in host_names(1, 30)})
    assert "n0017" not in mcscope("analyze", tmp_path).stdout
    assert "n[0001-0030]" in mcscope("analyze", tmp_path).stdout
    assert "n0017" in mcscope("analyze", "--all", tmp_path).stdout


def test_merge_comments_name_the_incident(tmp_path):
    write_fabric(tmp_path / "in", {name: {50, 90} for name in host_names(1, 5)})
    mcscope("merge", tmp_path / "in", "-w", tmp_path / "all.pcapng")
    merged = (tmp_path / "all.pcapng").read_bytes()
    assert merged.count(b"error[fabric-loss]: n[0001-0005] missed the same 2 messages") == 2
    assert merged.count(b"error[fabric-loss]") == 2


@pytest.mark.parametrize("window, sent, missing", [
    (["--to", "+0.0495"], 50, 0), (["--from", "+0.0495", "--to", "+0.0995"], 50, 2),
    (["--from", "1800000000.0895"], 110, 2), (["--from", "2027-01-15T08:00:00.1505Z"], 49, 0)])
def test_a_window_counts_its_own_messages(tmp_path, window, sent, missing):
    report = analyze(write_fabric(tmp_path, {"h2": {50, 90, 150}}), *window)
    assert [(row["sent"], row["missing"]) for row in report["deliveries"]] == [(sent, missing), (sent, 0)]
    assert report["verdict"] == ("faults" if missing else "healthy")


def test_a_window_knows_the_join_before_it():
    whole = analyze(SAMPLES / "querier-absent")["findings"][0]
    (part,) = analyze(SAMPLES / "querier-absent", "--from", whole["first"])["findings"]
    assert (part["code"], part["count"], part["last"]) == (whole["code"], whole["count"], whole["last"])


def test_a_window_without_traffic_is_inconclusive_and_a_bad_one_refused(tmp_path):
    write_fabric(tmp_path, {"h2": set()})
    assert analyze(tmp_path, "--from", "+60")["verdict"] == "inconclusive"
    assert "--from: 'noon'" in mcscope("analyze", tmp_path, "--from", "noon", status=2).stderr
    assert "before --from" in mcscope("analyze", tmp_path, "--from", "+2", "--to", "+1", status=2).stderr
