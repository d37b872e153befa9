"""`mcscope run` as a launcher, and its tap on a stand-in provider for what Soft-RoCE lacks."""
import os
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import BUILD, MCSCOPE, SAMPLES, alarms, analyze, codes, mcscope
from tests.support.host_records import records
from tests.support.waiting import wait_until

TAP = BUILD / "lib" / "mcscope" / "tap.so"
PROGRAM = BUILD / "bin" / "tapped-program"
pytestmark = pytest.mark.skipif(not TAP.exists(), reason="built without verbs")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "h1.pcapng"


def start(file, *program, options=(), env=None):
    return subprocess.Popen([MCSCOPE, "run", "-w", file, *options, "--", *program], stdin=subprocess.PIPE,
                            stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env)


def record(file, scenario, status=0):
    """The report, and the program's own counts by QPN."""
    done = mcscope("run", "-w", file, "--name", "h1", "--", PROGRAM, scenario, status=status)
    return analyze(file), {int(qpn): int(count) for qpn, count in map(str.split, done.stdout.splitlines())}


def total(report, qpn, field):
    return sum(row[field] for row in report["deliveries"] if row["qpn"] == qpn)


def only(report, code):
    assert alarms(report) == {code}
    (finding,) = (finding for finding in report["findings"] if finding["code"] == code)
    return finding


def keep_as_sample(file: Path, code):
    if os.environ.get("MCSCOPE_WRITE_SAMPLES"):
        shutil.copy(file, SAMPLES / code)


def test_arguments_streams_and_status_are_the_programs(file):
    done = mcscope("run", "-w", file, "--", "sh", "-c", 'cat; printf "[%s]" "$@"; exit 7', "sh", "-w", "a b", "",
                   "[x,y]", "--", "--help", input="in ", status=7)
    assert done.stdout == "in [-w][a b][][[x,y]][--][--help]"
    assert "made no UD or raw-packet QP" in done.stderr
    assert analyze(file)["verdict"] == "inconclusive"


def test_signals_are_passed_on(file):
    with start(file, "sh", "-c", "trap 'echo usr1' USR1; echo ready; while :; do sleep 0.02; done") as launcher:
        assert launcher.stdout.readline() == "ready\n"
        launcher.send_signal(signal.SIGUSR1)
        assert launcher.stdout.readline() == "usr1\n"
        launcher.terminate()
        assert launcher.wait() == -signal.SIGTERM
    assert not analyze(file)["inputs"][0]["cut_short"]


@pytest.mark.parametrize("state", [[], ["--ignore-signal=CHLD,HUP", "--block-signal=USR1"]])
def test_the_program_starts_with_the_signal_state_that_it_would_have_had(file, state):
    def masks(*launcher):
        shown = subprocess.check_output(["env", *state, *launcher, "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])
        return [int(mask, 16) & ~(3 << 31) for mask in shown.split()[1::2]]  # 32 and 33 are the C library's own

    assert masks(MCSCOPE, "run", "-w", file, "--") == masks()


def test_a_script_without_an_interpreter_line_runs_as_from_a_shell(file, tmp_path):
    script = tmp_path / "script"
    script.write_text('echo "$1"\n')
    script.chmod(0o755)
    assert mcscope("run", "-w", file, "--", script, "hello").stdout == "hello\n"


def test_another_preloaded_library_stays(file):
    done = mcscope("run", "-w", file, "--", "printenv", "LD_PRELOAD",
                   env={**os.environ, "LD_PRELOAD": "libm.so.6", "ASAN_OPTIONS": "verify_asan_link_order=0"})
    assert done.stdout.strip().split(":") == [str(TAP.resolve()), "libm.so.6"]


def test_rtld_next_is_still_relative_to_its_caller(file):
    assert mcscope("run", "-w", file, "--", PROGRAM, "next-symbol").stdout == "1\n"


def test_nothing_runs_or_is_left_when_it_cannot_start(file, tmp_path):
    assert "cannot run /no/such: No such file" in mcscope("run", "-w", file, "--", "/no/such", status=2).stderr
    assert not file.exists()
    file.write_text("mine")
    assert "--force" in mcscope("run", "-w", file, "--", "touch", tmp_path / "ran", status=2).stderr
    assert file.read_text() == "mine" and not (tmp_path / "ran").exists()
    assert "--buffer-size" in mcscope("run", "-w", file, "--buffer-size", 0, "--", "true", status=2).stderr


def test_a_child_that_outlives_the_program_is_recorded(file):
    mcscope("run", "-w", file, "--", "sh", "-c", '"$0" slow-listener & exit 3', PROGRAM, status=3)
    assert total(analyze(file), 72, "received") == 63


def test_the_program_survives_the_launcher(file):
    with start(file, PROGRAM, "overflow", options=["--buffer-size", "1"]) as launcher:
        assert launcher.stdout.readline() == "ready\n"
        launcher.kill()
        assert launcher.communicate("\n\n")[0].split() == ["drained", "72", "20100"]


@pytest.mark.parametrize("scenario", ["classic", "extended", "scatter", "gpu-payload", "shared-queue", "short-threads",
                                      "raw-packets", "post-to-full-queue", "extended-region"])
def test_each_qp_received_what_the_program_counted(file, scenario):
    report, counts = record(file, scenario)
    assert report["verdict"] == "healthy" and not codes(report)
    assert counts and all(count >= 100 for count in counts.values())
    assert {qpn: total(report, qpn, "received") for qpn in counts} == counts


@pytest.mark.parametrize("scenario", ["synchronous-join", "symbolic-join"])
def test_a_synchronous_joins_answer_is_recorded_once(file, scenario):
    record(file, scenario)
    assert [(join.step, join.mgid, join.mlid) for join in records(file, "program_join")] == [
        (0, None, None), (1, "ff12:4001:ffff::f01:101", 0xc001)]


@pytest.mark.parametrize("scenario", ["gpu", "dma-buf", "direct-polling"])
def test_what_cannot_be_read_is_unknown(file, scenario):
    report, _ = record(file, scenario)
    assert report["verdict"] == "inconclusive" and not codes(report)
    assert total(report, 72, "unknown") == 100


def test_a_region_is_not_read_once_it_is_deregistered(file):
    done = mcscope("run", "-w", file, "--", PROGRAM, "deregistered")
    assert "110 multicast messages" in done.stderr  # 100 sent, and 10 received before


def test_a_second_thread_joins_the_one_that_had_a_queue_to_itself(file):
    done = mcscope("run", "-w", file, "--buffer-size", 16, "--", PROGRAM, "second-thread")
    assert "80,000 multicast messages" in done.stderr


def test_a_full_ring_is_a_blind_interval(file):
    with start(file, PROGRAM, "overflow", options=["--buffer-size", "1"]) as launcher:
        assert launcher.stdout.readline() == "ready\n"
        launcher.send_signal(signal.SIGSTOP)
        wait_until(lambda: Path(f"/proc/{launcher.pid}/stat").read_text().split()[2] == "T", lambda: "not stopped")
        launcher.stdin.write("\n")
        launcher.stdin.flush()
        assert launcher.stdout.readline() == "drained\n"
        launcher.send_signal(signal.SIGCONT)
        output, errors = launcher.communicate("\n")
    assert output.split() == ["72", "20100"] and "blind interval" in errors
    report = analyze(file)
    assert codes(report) == {"capture-loss"}
    assert total(report, 72, "missing") == 0 and total(report, 72, "unknown") > 0


@pytest.mark.parametrize("seconds", [3600, -3600])
def test_a_clock_that_is_set_is_recorded_once(file, tmp_path, seconds):
    step = tmp_path / "step"
    step.write_bytes(bytes(8))
    faked = {"LD_PRELOAD": str(BUILD / "tests" / "clock-step.so"), "CLOCK_STEP_FILE": str(step),
             "ASAN_OPTIONS": "verify_asan_link_order=0"}
    with start(file, "env", "-u", "LD_PRELOAD", "cat", env=os.environ | faked) as launcher:
        wait_until(lambda: file.exists() and file.stat().st_size > 0, "the file's head")
        with step.open("r+b") as shared:
            shared.write(struct.pack("<q", seconds))
        wait_until(lambda: records(file, "clock_step"), "the clock step")
        launcher.communicate("", timeout=60)
    assert len(records(file, "clock_step")) == 1


def test_buffers_that_come_back_too_late(file):
    report, counts = record(file, "slow-listener")
    assert total(report, 72, "received") == counts[72] == 63
    assert only(report, "receive-queue-empty")["count"] == total(report, 72, "missing") == 38


def test_a_listener_that_never_polls_and_is_killed(file):
    report, _ = record(file, "stalled-listener", status=-signal.SIGKILL)
    assert only(report, "receive-queue-empty")["count"] == 100 - 16


def test_loss_that_leaves_no_trace_is_given_no_cause(file):
    report, counts = record(file, "silent-loss")
    assert total(report, 72, "received") == counts[72] == 93
    assert only(report, "unexplained")["count"] == total(report, 72, "missing") == 7
    keep_as_sample(file, "unexplained")


def test_no_room_for_the_grh(file):
    report, _ = record(file, "no-room-for-grh")
    finding = only(report, "buffer-too-small")
    assert finding["count"] == 100 and "200 bytes" in finding["summary"] and "240" in finding["summary"]


def test_another_partition(file):
    report, counts = record(file, "other-partition")
    finding = only(report, "pkey-mismatch")
    assert (finding["qpn"], finding["count"], counts) == (72, 100, {72: 0})
    assert "0xffff" in finding["summary"] and "0x8001" in finding["summary"]


def test_a_function_from_dlsym_is_tapped(file):
    # Only the attach shows that this QP wanted what it did not get.
    report, _ = record(file, "loaded-by-hand")
    assert total(report, 72, "missing") == 100


def test_the_devices_group_limit(file):
    report, _ = record(file, "too-many-groups")
    finding = only(report, "attach-failed")
    assert finding["count"] == 3 and "ENOMEM" in finding["summary"]
    assert "5 groups, its max_mcast_grp" in finding["summary"]


def test_overlapping_flow_rules(file):
    report, counts = record(file, "overlapping-rules")
    assert counts == {72: 100, 73: 200}
    finding = only(report, "host-duplicate")
    assert (finding["qpn"], finding["count"], total(report, 73, "duplicated")) == (73, 100, 100)
    keep_as_sample(file, "host-duplicate")
