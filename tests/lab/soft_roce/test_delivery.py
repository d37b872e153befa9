"""Per-QP delivery and the Host findings, against what the programs themselves counted."""
import os
import shutil
import subprocess
from ipaddress import ip_address

import pytest

from tests.support.expectation import write_expectation
from tests.support.harness import SAMPLES, alarms, analyze, codes

pytestmark = pytest.mark.lab
COUNT = 100
# The tap's memory is slow to come by under emulation.
RUN = ("mcscope", "run", "--buffer-size", 1, "-w")


class Scene:
    """One group, and the recordings of the programs that use it."""

    def __init__(self, lab, folder):
        self.lab, self.folder, self.group = lab, folder, lab.new_group()
        self.next_group = str(ip_address(self.group) + 1)

    def path(self, name):
        return self.folder / f"{name}.pcapng"

    def listen(self, guest, name, *arguments, group=None):
        return guest.start(*RUN, self.path(name), "--", "mcast-recv", "-g", group or self.group, *arguments)

    def capture(self, guest):
        return guest.start("mcscope", "capture", "--backend", "pcap", "-i", "eth0", "-w", self.path(guest.name))

    def wait_for_captures(self, *jobs):
        for job in jobs:
            job.wait_for("Capturing on")

    def send(self, *arguments, to=(), count=COUNT):
        for listener in to:
            listener.wait_for("ready: ")
        return self.lab.h1.send("-g", self.group, "-n", count, "--rate", 200, *arguments,
                                under=(*RUN, self.path("sender"), "--"))

    def report(self, *names):
        return analyze(*map(self.path, names))

    def keep(self, sample, *names):
        """With MCSCOPE_WRITE_SAMPLES set, rewrites a sample from recordings that have passed their checks."""
        if not os.environ.get("MCSCOPE_WRITE_SAMPLES"):
            return
        report = self.report(*names)
        (SAMPLES / sample).mkdir(parents=True, exist_ok=True)
        for name in names:
            copy = shutil.copy(self.path(name), SAMPLES / sample)
            if os.path.getsize(copy) > 100_000:
                subprocess.run(["zstd", "-qf19", "--rm", copy], check=True)
        write_expectation(SAMPLES / sample, report)


@pytest.fixture
def scene(lab, tmp_path):
    return Scene(lab, tmp_path)


def stop(*jobs):
    for job in jobs:
        job.signal()
    return [job.wait() for job in jobs]


def row(report, point, qpn):
    (found,) = (one for one in report["deliveries"] if (one["point"], one["qpn"]) == (point, qpn))
    return found


def finding(report, code):
    (found,) = (one for one in report["findings"] if one["code"] == code)
    return found


def check_counts(report, listener):
    """Each QP's `received` is the program's own count. Gives the first QP's row."""
    rows = [row(report, listener.guest.name, qp["qpn"]) for qp in listener.json()["qps"]]
    assert [one["received"] for one in rows] == [qp["received"] for qp in listener.json()["qps"]]
    return rows[0]


def test_two_listeners(lab, scene):
    capture = scene.capture(lab.h2)
    both = [scene.listen(lab.h3, "classic"),
            scene.listen(lab.h3, "extended", "--extended", "--fork", "--threads", "--qps", 2)]
    scene.wait_for_captures(capture)
    first, second = scene.listen(lab.h2, "first"), scene.listen(lab.h2, "second", "--no-attach")
    scene.send("--extended", to=[first, second, *both])
    stop(first, second, *both)
    stop(capture)

    report = scene.report("sender", "h2", "first", "second")
    assert alarms(report) == {"qp-not-attached"}
    assert row(report, "h2", None)["received"] == check_counts(report, first)["received"] == COUNT
    assert check_counts(report, second)["causes"] == {"qp-not-attached": COUNT}
    found = finding(report, "qp-not-attached")
    assert (found["qpn"], found["count"], found["confidence"]) == (second.json()["qpn"], COUNT, "proven")
    assert f"mcast-recv, pid {second.json()['pid']}" in found["summary"]
    scene.keep("cases/two-listeners", "sender", "h2", "first", "second")

    # The probes alone, and the listener's own file alone, come to the same cause.
    for names in (["h2"], ["second"], ["sender", "second"]):
        report = scene.report(*names)
        assert alarms(report) == {"qp-not-attached"}, names
        assert finding(report, "qp-not-attached")["qpn"] == second.json()["qpn"]
    scene.keep("qp-not-attached", "sender", "second")

    report = scene.report("sender", "classic", "extended")
    assert report["verdict"] == "healthy" and not codes(report)
    assert [check_counts(report, listener)["received"] for listener in both] == [COUNT, COUNT]
    assert not any(one["duplicated"] for one in report["deliveries"])
    scene.keep("healthy-two-listeners", "sender", "classic", "extended")


def test_listeners_that_get_nothing(lab, scene):
    faults = {"qkey-mismatch": (lab.h2, "--qkey", 7), "buffer-too-small": (lab.h2, "--buffer-size", 200),
              "qp-not-ready": (lab.h2, "--not-ready"), "no-ip-membership": (lab.h3, "--join", "none")}
    listeners = {code: scene.listen(guest, code, *arguments) for code, (guest, *arguments) in faults.items()}
    # Clocks are aligned by shared messages, so each host also has a healthy listener of a second group.
    healthy = [scene.listen(guest, f"{guest.name}-healthy", group=scene.next_group) for guest in (lab.h2, lab.h3)]
    scene.send("--size", 200, "--span", 2, to=[*listeners.values(), *healthy])
    stop(*listeners.values(), *healthy)
    for code, listener in listeners.items():
        names = ("sender", code, f"{listener.guest.name}-healthy")
        report = scene.report(*names)
        assert alarms(report) == {code}
        assert check_counts(report, listener)["causes"] == {code: COUNT}
        assert (finding(report, code)["qpn"], finding(report, code)["count"]) == (listener.json()["qpn"], COUNT)
        scene.keep(code, *names)

        # Without it the ledger cannot count, and the cause is the same.
        report = scene.report("sender", code)
        assert alarms(report) == {code} and finding(report, code)["qpn"] == listener.json()["qpn"]


def test_attaches_past_the_limit_and_a_sender_that_hears_itself(lab, scene):
    greedy = scene.listen(lab.h2, "h2", "--qps", 58, "--buffers", 4)
    sender = scene.send("--listen", to=[greedy], count=3)
    stop(greedy)
    report = scene.report("sender", "h2")
    assert alarms(report) == {"attach-failed"}
    check_counts(report, greedy)
    found = finding(report, "attach-failed")
    assert found["count"] == greedy.json()["attach_failed"] == 2
    assert "ENOMEM" in found["summary"] and "56 QPs, the device's max_mcast_qp_attach" in found["summary"]
    scene.keep("attach-failed", "h2")

    report = scene.report("sender")
    assert codes(report) == {"own-loopback"} and not alarms(report)
    assert finding(report, "own-loopback")["count"] == sender["received"] == 3
    scene.keep("own-loopback", "sender")


def test_a_send_above_the_mtu(lab, scene):
    listener = scene.listen(lab.h2, "h2")
    sender = scene.send("--size", 2000, to=[listener], count=20)
    stop(listener)
    report = scene.report("sender", "h2")
    assert alarms(report) == {"over-mtu"}
    assert check_counts(report, listener)["received"] == 0
    found = finding(report, "over-mtu")
    assert (found["point"], found["qpn"], found["count"]) == ("h1", sender["qpn"], 20)
    scene.keep("over-mtu", "sender", "h2")


def test_loss_in_the_bridge_beside_an_empty_queue(lab, scene):
    captures = [scene.capture(lab.h2), scene.capture(lab.h3)]
    lab.drop(lab.h2, range(40, 52))
    unlucky, starved = scene.listen(lab.h2, "unlucky"), scene.listen(lab.h3, "starved", "--buffers", 30, "--no-repost")
    scene.wait_for_captures(*captures)
    scene.send("--first-psn", 0, to=[unlucky, starved])
    stop(unlucky, starved)
    stop(*captures)
    report = analyze(scene.folder)
    assert alarms(report) == {"fabric-loss", "receive-queue-empty"}
    assert check_counts(report, unlucky)["causes"] == row(report, "h2", None)["causes"] == {"fabric-loss": 12}
    assert check_counts(report, starved)["causes"] == {"receive-queue-empty": COUNT - 30}
    assert row(report, "h3", None)["received"] == COUNT
    assert (finding(report, "fabric-loss")["point"], finding(report, "receive-queue-empty")["point"]) == ("h2", "h3")
    scene.keep("receive-queue-empty", "sender", "h3", "starved")


def test_silent_listeners_that_are_older_than_the_capture(lab, scene):
    cut_off = lab.h3.start("mcast-recv", "-g", scene.group, "--span", 2)
    wrong_key = lab.h2.receiver("-g", scene.group, "--qkey", 7)
    cut_off.wait_for("ready: ")
    captures = [scene.capture(lab.h2), scene.capture(lab.h3)]
    lab.bridge.rule(lab.h3.link, f"udp dport 4791 ip daddr {scene.group} drop")
    scene.wait_for_captures(*captures)
    scene.send("--span", 2)  # the second group reaches h3, which aligns its clock
    stop(*captures)
    assert [listener.json()["received"] for listener in stop(wrong_key, cut_off)] == [0, COUNT]
    report = analyze(scene.folder)
    # Their attaches were not seen, which does not make them absent.
    assert alarms(report) == {"fabric-loss", "qkey-mismatch"}
    assert (finding(report, "fabric-loss")["point"], finding(report, "fabric-loss")["count"]) == ("h3", COUNT)
    found = finding(report, "qkey-mismatch")
    assert (found["point"], found["qpn"], found["count"], found["confidence"]) == ("h2", None, COUNT, "likely")


def test_unmodified_mckey(lab, scene):
    def mckey(guest, *arguments):
        return guest.start(*RUN, scene.path(guest.name), "--", "stdbuf", "-oL", "mckey", "-m", scene.group,
                           "-b", guest.address, "-C", 50, "-S", 100, *arguments)

    receiver = mckey(lab.h2).wait_for("joined dgid")
    mckey(lab.h1, "-s").wait()
    # It ends only once it has counted them all.
    assert "data transfers complete" in receiver.wait().stdout
    report = analyze(scene.folder)
    assert report["verdict"] == "healthy" and not codes(report)
    (found,) = (one for one in report["deliveries"] if one["point"] == "h2" and one["qpn"] is not None)
    assert (found["sent"], found["received"], found["duplicated"]) == (50, 50, 0)
    scene.keep("healthy-mckey", "h1", "h2")
