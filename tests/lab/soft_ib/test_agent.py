"""What `capture`, `doctor` and `snapshot` find on the kernel's InfiniBand stack."""
import json
import re
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from tests.lab.soft_ib.checks import STOPPED, assert_agrees, joins_in, mads_in
from tests.lab.soft_ib.guest import DEVICE
from tests.lab.soft_ib.lab import finish
from tests.lab.soft_ib.recording import COUNT, Recording, VerbsFeed
from tests.lab.soft_ib.scenarios import DROPPED, ipoib_switch_drop
from tests.support.guests.guest import PATIENCE
from tests.support.harness import alarms, analyze
from tests.support.host_records import records
from tests.support.recordings import tshark
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab


def mirrored(file, attached=1):
    return {record.mgid for record in records(file, "mirror_group", attached=attached)}


def test_a_mirror_follows_the_programs_and_joins_nothing(lab, tmp_path):
    recording = Recording(lab, tmp_path)
    early, late, odd_key = VerbsFeed(lab, None, "fabric-loss"), VerbsFeed(lab, None), VerbsFeed(lab, None)
    early.listen(lab.h1, lab.h3)
    late.listen(lab.h1)
    early.wait_for_routes()
    early.drop(lab.fabric.port_of("h3"), DROPPED)
    h1, h3 = (tmp_path / "capture" / f"{host}.pcapng" for host in ("h1", "h3"))
    mirror = "-i", "ib0", "--backend", "mirror", "--no-taps"
    with recording.capturing({lab.h1: mirror, lab.h3: mirror}) as (_, capture):
        assert early.truth.mgid in capture.stderr
        early.send()
        odd_key.listen(lab.h1, lab.h3, options=("--buffers", 256, "--qkey", 7))
        odd_key.wait_for_routes()
        # h3's program comes and goes in the middle of this feed, and its mirror a moment after it.
        sender = late.start(lab.h2, "mcast-send", "-n", 1_000_000, "--rate", 20)
        capture.signal(SIGSTOP)  # until the SM has written the tables, since h3 does miss what comes before
        visitor = late.start(lab.h3, "mcast-recv")
        late.wait_for_routes(lab.h3)
        capture.signal(SIGCONT)
        wait_until(lambda: late.truth.mgid in mirrored(h3) and odd_key.truth.mgid in mirrored(h1) & mirrored(h3),
                   "the mirrors to attach", PATIENCE)
        odd_key.truth.sent = odd_key.start(lab.h2, "mcast-send", "--qkey", 7, "-n", COUNT).wait().json()["sent"]
        visitor.stop(SIGKILL, status=128 + SIGKILL)
        wait_until(lambda: mirrored(h3, attached=0) == {late.truth.mgid}, "the mirror to detach", PATIENCE)
        sender.stop()
        lab.flush(lab.h2)
        recording.feeds += [early, odd_key]

    assert_agrees([h1, h3], early.truth)
    assert_agrees([h1, h3], odd_key.truth)
    report = analyze(h1, h3, "--group", late.truth.group)
    [row] = [row for row in report["deliveries"] if row["point"] == "h3"]
    assert row["received"] > 0 and row["missing"] == 0 and alarms(report) <= {STOPPED}
    # On h3's cable, the only joins are those of the two programs that started there.
    joined = joins_in(tmp_path / "links/h3.pcap")
    assert {mgid for mgid in joined if ":4001:" in mgid} == {late.truth.mgid, odd_key.truth.mgid}


def test_any_and_an_ipoib_mgid_record_the_datagrams_and_the_mads(lab, tmp_path):
    recording = Recording(lab, tmp_path)
    group, mgid = "239.3.3.3", "ff12:401b:ffff::f03:303"
    with recording.capturing({lab.h1: ("-i", "any"), lab.h3: ("-i", "ib0", "--group", mgid, "--json")}) as captures:
        ipoib_switch_drop(lab, recording, group)
        other = recording.udp()
        other.listen(lab.h1, lab.h3)
        other.wait_for_routes()
        other.send(10)
        lab.flush(lab.h2)

    assert_agrees([tmp_path / "capture"], recording.feeds[0].truth)
    assert {to for to, in tshark(tmp_path / "capture/h3.pcapng", "ip.dst", where="udp")} == {group}
    for capture in captures:
        file = tmp_path / "capture" / f"{capture.guest.name}.pcapng"
        assert mgid in joins_in(file)
        assert records(file, "rdma_port", device=DEVICE)
        [mads] = re.findall(r"Captured [\d,]+ packets and ([\d,]+) MADs", capture.stderr)
        assert int(mads.replace(",", "")) == len(mads_in(file))
    assert captures[1].json()["mads"] == int(mads.replace(",", ""))


def sm_check(doctor):
    [port] = json.loads(doctor.stdout)["ports"]
    assert port["device"] == DEVICE
    return next(check for check in port["checks"] if check["name"] == "sm")


def test_doctor_and_snapshot_find_a_partitions_port_and_miss_a_dead_sm(lab, tmp_path):
    lab.h3.add_partition()
    doctors = [lab.h3.start("mcscope", "doctor", "-i", "ib0.8001", "--json"),
               lab.h4.start("mcscope", "doctor", "-i", "any", "--json")]
    alive = lab.h3.run("mcscope", "snapshot", "-i", "ib0.8001", "--timeout", 20, "--json", "-w", tmp_path / "a.pcapng")
    assert [sm_check(doctor.wait())["ok"] for doctor in doctors] == [True, True]
    assert json.loads(alive.stdout)["sm_absent"] is None

    lab.stop_sm()
    doctor = lab.h4.start("mcscope", "doctor", "--json")
    snapshot = lab.h3.start("mcscope", "snapshot", "--timeout", 3, "--retries", 0, "-w", tmp_path / "dead.pcapng")
    finish([doctor, snapshot])
    assert not sm_check(doctor)["ok"] and sm_check(doctor)["detail"].startswith("sm-absent: ")
    assert "error[sm-absent]" in snapshot.stderr
    assert alarms(analyze(tmp_path / "dead.pcapng")) == {"sm-absent"}
