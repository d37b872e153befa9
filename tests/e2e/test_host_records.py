"""What the host's records prove and what they do not, on constructed recordings of the agent."""
import ipaddress

import pytest

from tests.support import packets, pcapng
from tests.support.feeds import mold
from tests.support.harness import alarms, analyze, codes

SECOND = 10**6
START, PROGRESS, DROPS, ADDRESS, STATUS, TRANSMIT_DROPS = 1, 2, 3, 4, 6, 131
ATTACH, JOIN, LISTED, PORT, QP, HOST_GROUP, COUNTER, MIRRORED = 60, 61, 62, 63, 66, 68, 69, 70
QPS, IP_GROUPS = 3, 5
INIT, RTS = 1, 3
GROUP = ipaddress.IPv6Address("::ffff:239.1.1.1")


def record(kind, *values):
    """The fields in the order of their numbers; None leaves one out."""
    def packed(value):
        if isinstance(value, int):
            return value.to_bytes(8, "big")
        return value.encode() if isinstance(value, str) else value.packed
    return pcapng.record(kind, {number: packed(value) for number, value in enumerate(values, 1) if value is not None})


def recording(folder, timed, backend="pcap", vantage=0, pid=None, seconds=20, written_last=(), host="h1"):
    start = record(START, host, host, "boot" + host, "ib0", backend, "system", vantage, 1, 1, "", "", 1, pid)
    timed = [(0, start), *sorted(timed), *written_last, (seconds * SECOND, record(PROGRESS, 0, 0, 1))]
    return pcapng.write(folder / f"{host}.pcapng", pcapng.section(pcapng.OURS), pcapng.frames(0, timed))


def attach(pid, process):
    return record(ATTACH, 1, pid, process, "mlx5_0", 1, 17, GROUP, 0, 0)


def port(state, device="mlx5_0"):
    return record(PORT, 1, device, 1, 0, "ib0", state, 5)


@pytest.mark.parametrize("states, absent", [
    ([(0, port(2))], True),
    ([(0, port(4)), (1, port(2)), (18, port(4))], True),
    ([(0, port(2)), (3, port(4))], False),
    ([(0, port(4)), (19, port(2))], False),
    ([(0, port(4)), (0, port(2, "mlx5_1"))], False)], ids=["never", "long", "starting", "flap at the end", "spare"])
def test_a_port_that_stays_in_init_has_no_sm(tmp_path, states, absent):
    path = recording(tmp_path, [(second * SECOND + 1, state) for second, state in states])
    assert codes(analyze(path)) == ({"sm-absent"} if absent else set())


@pytest.mark.parametrize("overflow_at, blamed", [(5, False), (15, True), (None, True)])
def test_the_sniffers_own_overflow_is_not_a_programs(tmp_path, overflow_at, blamed):
    timed = [(1, attach(40, "listener")),
             (5 * SECOND, record(COUNTER, "mlx5_0", 1, "out_of_buffer", 70, 70, 10**9))]
    timed += [(SECOND + 1000 * psn, packets.roce(psn)) for psn in range(100)]
    if overflow_at:
        timed.append((overflow_at * SECOND, record(DROPS, 10**8, 70, "the ring was full")))
    report = analyze(recording(tmp_path, timed, backend="verbs"))
    assert alarms(report) - {"capture-loss"} == ({"receive-queue-empty"} if blamed else set())
    assert any("cannot tell" in one["question"] for one in report["open_questions"]) != blamed


@pytest.mark.parametrize("pid, process, judged", [(40, "renamed", False), (41, "mcscope-agent", False),
                                                  (41, "listener", True)])
def test_the_mirrors_qp_is_no_application(tmp_path, pid, process, judged):
    timed = [(1, record(LISTED, IP_GROUPS, 10**9)), (2, attach(pid, process)),
             (9 * SECOND, record(PORT, 1, "mlx5_0", 1, 1))]
    report = analyze(recording(tmp_path, timed, backend="mirror", vantage=1, pid=40))
    assert ("no-ip-membership" in codes(report)) == judged


@pytest.mark.parametrize("first, missing", [(102, 0), (104, 2)])
def test_another_mirrors_late_poll_is_no_loss_at_one_that_has_just_attached(tmp_path, first, missing):
    def mirror(host, attached, numbers, stamp):
        qkey = int.from_bytes(packets.transport(0)[12:16], "big")
        frames = [(stamp(number), packets.roce(number)) for number in numbers]
        return recording(tmp_path, [(attached, record(MIRRORED, 1, GROUP, qkey, 0)), *frames], "mirror", 1, host=host)

    h1 = mirror("h1", 1, range(20, 398), lambda number: 5_060_000 + number if 97 <= number < 102 else number * 50_000)
    h3 = mirror("h3", 5_055_000, range(first, 398), lambda number: number * 50_000)
    report = analyze(h1, h3)
    assert [row["missing"] for row in report["deliveries"]] == [0, missing]
    assert alarms(report) == ({"fabric-loss"} if missing else set())


@pytest.mark.parametrize("lost, missing", [(15, 0), (45, 1), (100, 1), (155, 1), (185, 0)],
                         ids=["before the join", "around it", "between", "around the leave", "after it"])
def test_a_polled_table_excuses_only_what_was_surely_unwanted(tmp_path, lost, missing):
    """The group is flooded for 20 s. The table, read every 2 s, first lists it at 6 s and no longer at 16 s."""
    timed = [(1, record(LISTED, IP_GROUPS, 2 * 10**9))]
    timed += [(second * SECOND + 1, record(HOST_GROUP, present, IP_GROUPS, "ib0", GROUP, 1))
              for second, present in [(6, 1), (16, 0)]]
    timed += [(number * SECOND // 10, packets.udp("239.1.1.1", 5000, mold(number, 1)))
              for number in range(1, 200) if number != lost]
    row, = analyze(recording(tmp_path, timed))["deliveries"]
    assert (row["missing"], row["not_member"]) == (missing, 1 - missing)


@pytest.mark.parametrize("age, missing", [(6, 0), (2, 29)], ids=["held up", "on time"])
def test_a_leave_may_be_as_old_as_the_poll_before(tmp_path, age, missing):
    """The feed ends at 11 s for this host. Its table, read every 2 s, no longer lists the group at 16 s."""
    sent = [(number * SECOND // 10, packets.udp("239.1.1.1", 5000, mold(number, 1))) for number in range(1, 200)]
    recording(tmp_path, [(1, record(HOST_GROUP, 1, IP_GROUPS, "ib0", GROUP, 1)),
                         (2, record(LISTED, IP_GROUPS, 2 * 10**9)), *sent[:110],
                         (16 * SECOND + 1, record(HOST_GROUP, 0, IP_GROUPS, "ib0", GROUP, 1, age * 10**9))])
    pcapng.write(tmp_path / "sender.pcapng", pcapng.section({}), pcapng.frames(0, sent))
    (row,) = (row for row in analyze(tmp_path)["deliveries"] if row["point"] == "h1")
    assert (row["received"], row["missing"], row["not_member"]) == (110, missing, 89 - missing)


@pytest.mark.parametrize("listed, reported, outcome", [(True, 1_170_000, "missing"), (False, 170_000, "missing"),
                                                       (False, 1_170_000, "not_member")])
def test_the_repeated_report_of_an_earlier_join_excuses_no_loss(tmp_path, listed, reported, outcome):
    port_address, group_join, host = 4, 133, ipaddress.IPv6Address("::ffff:10.0.0.2")
    sent = [(1000 * number, packets.udp("239.1.1.1", 5000, bytes([number]) * 40)) for number in range(1, 61)]
    report = packets.ip("224.0.0.22", 2, bytes.fromhex("2200 e9fb 0000 0001 0400 0000 ef01 0101"))
    timed = [(1, record(port_address, host)), *sent[:20], *sent[33:],
             (reported, report[:26] + host.packed[12:] + report[30:])]
    recording(tmp_path, timed + listed * [(2, record(group_join, 0, 1, 0, "ib0", GROUP))], seconds=2)
    pcapng.write(tmp_path / "sender.pcapng", pcapng.section({}), pcapng.frames(0, sent))
    (row,) = (row for row in analyze(tmp_path)["deliveries"] if (row["point"], row["place"]) == ("h1", "wire"))
    assert (row["received"], row[outcome]) == (47, 13)


@pytest.mark.parametrize("then_joins, outcome", [(True, "not_member"), (False, "missing")])
def test_an_answer_that_overtakes_the_report_of_a_join_is_that_join(tmp_path, then_joins, outcome):
    port_address, host = 4, ipaddress.IPv6Address("::ffff:10.0.0.2")
    sent = [(1000 * number, packets.udp("239.1.1.1", 5000, bytes([number]) * 40)) for number in range(10, 70)]
    answer, join = (packets.ip("224.0.0.22", 2, bytes.fromhex(f"2200 {kind} 0000 ef01 0101"))
                    for kind in ("ebfb 0000 0001 0200", "e9fb 0000 0001 0400"))
    reports = [(time, each[:26] + host.packed[12:] + each[30:]) for time, each in [(29_500, answer), (40_500, join)]]
    recording(tmp_path, [(1, record(port_address, host)), *sent[20:], *reports[:1 + then_joins]], seconds=1)
    pcapng.write(tmp_path / "sender.pcapng", pcapng.section({}), pcapng.frames(0, sent))
    (row,) = (row for row in analyze(tmp_path)["deliveries"] if (row["point"], row["place"]) == ("h1", "wire"))
    assert (row["received"], row[outcome]) == (40, 20)


def status(tap, active):
    return record(STATUS, tap, active, "" if active else "it broke")


def qp(state, qpn=17):
    return record(QP, 1, "mlx5_0", 1, qpn, 4, state, 40, "listener")


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("joined", [False, True])
def test_a_detach_may_be_written_after_the_listing_that_lacks_its_qp(tmp_path, late, joined):
    timed = [(1, record(LISTED, IP_GROUPS, 10**9)), (2, record(LISTED, QPS, 10**9)),
             (8 * SECOND, attach(40, "listener")), (8 * SECOND + 1, qp(RTS)),
             (15 * SECOND + SECOND // 2, record(QP, 0, "mlx5_0", 1, 17))]
    timed += [(8 * SECOND, record(HOST_GROUP, 1, IP_GROUPS, "ib0", GROUP, 1))] * joined
    detach = [(15 * SECOND, record(ATTACH, 0, 40, "listener", "mlx5_0", 1, 17, GROUP, 0, 0))]
    report = analyze(recording(tmp_path, timed, written_last=detach) if late else recording(tmp_path, timed + detach))
    assert alarms(report) == {"feed-silent" if joined else "no-ip-membership"}


def failures_in(report):
    return [one["note"] for one in report["coverage"] if not one["checked"] and "failed" in one["note"]]


@pytest.mark.parametrize("code, tap, timed", [
    ("no-ip-membership", "ip-groups", [(1, record(LISTED, IP_GROUPS, 10**9)), (5 * SECOND, attach(40, "listener"))]),
    ("no-ip-membership", "attach", [(1, record(LISTED, IP_GROUPS, 10**9)), (2 * SECOND, attach(40, "listener"))]),
    ("qp-not-ready", "rdma-tables", [(2 * SECOND, qp(INIT)), (2 * SECOND + 1, attach(40, "listener"))]),
    ("qp-not-ready", "rdma-resources", [(2 * SECOND, qp(INIT)), (2 * SECOND + 1, attach(40, "listener"))]),
    ("qp-not-attached", "attach", [(3 * SECOND, record(JOIN, 1, 40, "listener", "mlx5_0", 1, 7, GROUP, 1)),
                                   (3 * SECOND, qp(RTS, 99))])])
def test_the_silence_of_a_failed_tap_is_no_cause(tmp_path, code, tap, timed):
    timed = [(0, status("attach", 1)), *timed,
             *((6 * SECOND + 1000 * psn, packets.roce(psn)) for psn in range(100))]
    working = analyze(recording(tmp_path, timed))
    assert alarms(working) == {code} and failures_in(working) == []
    failed = analyze(recording(tmp_path, [*timed, (2 * SECOND + 2, status(tap, 0))]))
    assert alarms(failed) == set() and failures_in(failed) == [f"the {tap} tap failed: it broke"]


@pytest.mark.parametrize("sent_at, found", [(6, {"qp-not-ready"}), (10, set())])
def test_a_qp_that_is_found_ready_late_is_blamed_only_for_what_came_before(tmp_path, sent_at, found):
    timed = [(2 * SECOND, qp(INIT)), (2 * SECOND + 1, attach(40, "listener")), (9 * SECOND, qp(RTS)),
             *((sent_at * SECOND + 1000 * psn, packets.roce(psn)) for psn in range(100))]
    assert alarms(analyze(recording(tmp_path, timed))) == found


@pytest.mark.parametrize("probed, tables, verdict", [
    (1, [(2, record(LISTED, QPS, 10**9)), (SECOND, qp(RTS))], "healthy"),
    (0, [(2, record(LISTED, QPS, 10**9)), (SECOND, qp(RTS))], "inconclusive"),
    (0, [(2, status("rdma-resources", 0))], "inconclusive"),
    (0, [(1, qp(RTS)), (2, record(LISTED, QPS, 10**9))], "healthy")],
    ids=["probed", "a program starts", "no list of QPs", "older, which no probe shows"])
def test_a_failed_attach_tap_leaves_new_programs_in_doubt(tmp_path, probed, tables, verdict):
    timed = [(0, status("attach", probed)), *tables,
             *((6 * SECOND + 1000 * psn, packets.roce(psn)) for psn in range(100))]
    report = analyze(recording(tmp_path, timed), "--assume-contiguous")
    assert report["verdict"] == verdict
    assert any("attach" in note for note in failures_in(report)) != probed


@pytest.mark.parametrize("lost, verdict", [(2, "healthy"), (50, "faults")])
def test_a_gap_from_before_the_agents_start_is_the_captures_edge(tmp_path, lost, verdict):
    timed = [(1000 * number - 2800, packets.udp("239.1.1.1", 5000, mold(number, 1)))
             for number in range(1, 100) if number != lost]
    assert analyze(recording(tmp_path, timed, seconds=1))["verdict"] == verdict


@pytest.mark.parametrize("sizes", [[1] * 300, [3] * 300, [1, 5, 2] * 100, [1] * 299 + [30]],
                         ids=["ones", "threes", "mixed", "one large"])
@pytest.mark.parametrize("rise, at, code", [(8, 3, "sender-drop"), (1, 3, "fabric-loss"), (8, 9, "fabric-loss")])
def test_tx_dropped_explains_only_as_many_as_it_counted_then(tmp_path, rise, at, code, sizes):
    feed = [(SECOND + 50_000 * n, packets.udp("239.1.1.1", 5000, mold(1 + sum(sizes[:n]), size)))
            for n, size in enumerate(sizes)]
    own = [(1, record(ADDRESS, ipaddress.IPv6Address("::ffff:10.0.0.1"))),
           (at * SECOND, record(TRANSMIT_DROPS, "ib0", 0, rise, 10**9))]
    recording(tmp_path, feed + own)
    # The receiver's capture stops first.
    recording(tmp_path, feed[:25] + feed[33:200], seconds=11, host="h2")
    assert [(found["code"], found["count"]) for found in analyze(tmp_path)["findings"]] == [
        (code, sum(sizes[25:33]))]
