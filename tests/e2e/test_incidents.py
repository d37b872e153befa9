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


@pytest.mark.parametrize("start, expected", [
    (100, [(["a", "b", "c"], 7)]), (0, [(["a", "b", "c"], 4), (["a"], 3)])])
def test_a_loss_that_the_others_were_not_watched_for_is_their_links(tmp_path, start, expected):
    shared = {120, 140, 160, 180}
    write_hosts(tmp_path, src=(range(200), ()), a=(range(200), {20, 40, 60, *shared}), b=(range(start, 200), shared),
                c=(range(start, 200), shared))
    incidents = analyze(tmp_path)["incidents"]
    assert [(one["points"], one["count"]) for one in incidents] == expected
    assert ("the evidence from b and c covers only some of these messages" in incidents[0]["details"]) == bool(start)


@pytest.mark.parametrize("wider, expected", [(False, [(["n6"], 5)]), (True, [(["n6"], 4)])])
def test_hosts_behind_a_lossy_link_are_one_witness_of_a_wider_loss(tmp_path, wider, expected):
    shared = set(random.Random(1).sample(range(50, 4950), 150)) | {2500}
    hosts = {f"n{number}": (range(5000), shared) for number in range(1, 6)}
    hosts |= {"n6": (range(5000), {11, 22, 33, 44, 2500}), "src": (range(5000), ())}
    hosts |= {name: (range(5000), {2500} if wider else ()) for name in ("n7", "n8")}
    found = write_hosts(tmp_path, **hosts)
    assert [one for one in found if len(one[0]) == 1] == expected
    assert [(len(points), count) for points, count in found if len(points) > 1] == (
        [(5, len(shared) - 1), (8, 1)] if wider else [(5, len(shared))])


def test_an_outage_further_down_does_not_hide_a_lossy_link(tmp_path):
    shared = set(random.Random(1).sample(range(50, 4950), 100))
    hosts = {f"n{number}": (range(5000), shared | set(range(2000, 2300))) for number in range(4)}
    found = write_hosts(tmp_path, **hosts, n4=(range(5000), shared), n5=(range(5000), ()), src=(range(5000), ()))
    assert [points for points, _ in found] == [sorted(hosts), [*sorted(hosts), "n4"]]


def write_hosts(folder, **hosts):
    """Each has the PSNs that it was watched for, and those that it lost."""
    for name, (watched, lost) in hosts.items():
        pcap.write(folder / f"{name}.pcap",
                   [pcap.Frame(START + psn * 10**6, roce(psn)) for psn in watched if psn not in lost])
    return sorted((one["points"], one["count"]) for one in analyze(folder)["incidents"])


def test_a_few_shared_losses_do_not_absorb_a_hosts_many(tmp_path):
    shared = {100, 101}
    assert write_hosts(tmp_path, src=(range(1000), ()), a=(range(1000), {*shared, *range(610, 990, 2)}),
                       b=(range(595), shared), c=(range(595), shared)) == [(["a"], 190), (["a", "b", "c"], 2)]


def test_a_receiver_that_may_be_behind_the_link_keeps_what_it_got_apart(tmp_path):
    outage = range(402, 552)
    assert write_hosts(tmp_path, src=(range(600), ()), a=(range(600), {*range(126, 146), *outage}),
                       b=(range(246, 600), outage), c=(range(391), ())) == [(["a"], 20), (["a", "b"], 150)]


@pytest.mark.parametrize("second, expected", [
    (range(360, 560), [(["a"], 200), (["b"], 200)]), (range(305, 495), [(["a"], 10), (["a", "b"], 190)])])
def test_outages_that_merely_overlap_are_no_shared_link(tmp_path, second, expected):
    watched = range(1000)
    assert write_hosts(tmp_path, src=(watched, ()), a=(watched, range(300, 500)), b=(watched, second)) == expected


def test_a_loss_in_a_group_that_the_others_do_not_receive_is_not_their_links(tmp_path):
    groups = {"239.1.1.1": {30, 50, 70}, "239.1.1.2": {40, 60}}
    for name, wanted in {"src": groups, "a": ["239.1.1.1"], "both": groups}.items():
        pcap.write(tmp_path / f"{name}.pcap", [
            pcap.Frame(START + psn * 10**6, roce(psn, group)) for psn in range(100) for group in wanted
            if name == "src" or psn not in groups[group]])
    assert [(one["points"], one["count"]) for one in analyze(tmp_path)["incidents"]] == [
        (["a", "both"], 3), (["both"], 2)]


@pytest.mark.parametrize("outage, spared", [(range(35, 150), "src does"), (range(75, 150), "c and src do")])
def test_a_host_that_missed_most_of_them_is_not_called_spared(tmp_path, outage, spared):
    lost = range(10, 110, 10)
    report = analyze(write_fabric(tmp_path, {"a": lost, "b": lost, "c": outage}))
    assert f"a and b missed the same 10 messages to 239.1.1.1, so they share a link that {spared} not use" in [
        one["summary"] for one in report["incidents"]]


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
