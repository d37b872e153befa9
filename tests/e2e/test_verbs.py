"""The verbs sources and the doctor, on the stand-in for mlx4 and mlx5 adapters. tshark reads the files."""
import json
import os
import struct
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from tests.support.harness import MCSCOPE, alarms, analyze, codes, mcscope
from tests.support.host_records import records
from tests.support.verbs_double import GROUP, LIBRARY, MGID, OWN_LID, OWN_MAC, Adapter, infiniband_frame, roce_frame
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="built without verbs")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="a sniffer needs CAP_NET_RAW")

DEVICE_FATAL, PORT_ACTIVE, PORT_ERROR = 8, 9, 10
FRAMES = [roce_frame(psn) for psn in range(100)]
INFINIBAND_FRAMES = [infiniband_frame(psn) for psn in range(100)]


@pytest.fixture
def plug(tmp_path):
    adapters = []

    def make(frames=(), **settings):
        adapters.append(Adapter(tmp_path / f"adapter{len(adapters)}", frames, **settings))
        return adapters[-1]

    yield make
    assert not [line for adapter in adapters for line in adapter.log() if line.startswith(("misuse", "other rule"))]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "host.pcapng"


def capture_arguments(adapter, file, *arguments):
    return ["capture", "-d", adapter.device, "-w", file, "--no-taps", "--json", *map(str, arguments)]


def capture(adapter, file, *arguments, status=0):
    return mcscope(*capture_arguments(adapter, file, *arguments), status=status, env=adapter.environment)


@contextmanager
def capturing(adapter, file, *arguments):
    """Gives the agent once the whole wire has arrived."""
    with subprocess.Popen([MCSCOPE, *capture_arguments(adapter, file, *arguments)], env=adapter.environment,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as agent:
        try:
            wait_until(lambda: "wire ended" in adapter.log() or agent.poll() is not None, "the frames")
            yield agent
        finally:
            agent.kill()


def fields(file, *names):
    options = [word for name in names for word in ("-e", name)]
    shown = subprocess.run(["tshark", "-r", file, "-Y", "infiniband", "-T", "fields", *options],
                           check=True, capture_output=True, text=True).stdout
    return [tuple(int(value, 0) for value in line.split("\t")) for line in shown.splitlines()]


@needs_root
@pytest.mark.parametrize("settings, rule", [({}, "sniffer rule, striding"), ({"mlx5": False}, "sniffer rule")])
def test_auto_sniffs_both_directions_of_an_ethernet_port(plug, file, settings, rule):
    adapter = plug(FRAMES + [roce_frame(500, 1024, OWN_MAC)], **settings)
    done = capture(adapter, file, "--count", 101)
    assert "Using verbs" in done.stderr and "stamped by the adapter" in done.stderr
    assert fields(file, "infiniband.bth.psn", "frame.packet_flags_direction") == [
        *((psn, 1) for psn in range(100)), (500, 2)]
    assert adapter.log() == [rule, "wire ended", "rule removed"]


@needs_root
def test_what_a_dedicated_port_sees_has_no_direction(plug, file):
    capture(plug([roce_frame(1), roce_frame(2, 1024, OWN_MAC)]), file, "--backend", "verbs", "--dedicated",
            "--count", 2)
    assert fields(file, "infiniband.bth.psn") == [(1,), (2,)]
    assert not subprocess.check_output(["tshark", "-r", file, "-Y", "infiniband && frame.packet_flags_direction > 0"])


@needs_root
def test_mlx4_sniffs_infiniband(plug, file):
    adapter = plug([infiniband_frame(5), infiniband_frame(6, OWN_LID)], mlx5=False, ethernet=False)
    capture(adapter, file, "--backend", "verbs", "--count", 2)
    assert fields(file, "infiniband.bth.psn", "frame.packet_flags_direction") == [(5, 1), (6, 2)]


@needs_root
@pytest.mark.parametrize("settings, words", [
    ({"ethernet": False}, ["no sniffer rule for InfiniBand", "--backend mirror", "--backend ibdump"]),
    ({"mlx5": False, "steering": False}, ["log_num_mgm_entry_size=-1"]),
    ({"mlx5": False, "ethernet": False, "firmware_minor": 32}, ["2.32.5000", "2.33.5000"]),
    ({"sniffer": False}, ["cannot install a sniffer rule", "--backend mirror"]),
    ({"bytes_per_second": 10**10}, ["too busy", "--busy-port"]),
    ({"bytes_per_second": 10**10, "physical_counters": False}, ["too busy", "it carries"]),
    ({"pauses": 0b111110}, ["too busy", "tx_pause_ctrl_phy keeps rising"]),
    ({"discards": 0b10}, ["too busy", "rx_discards_phy is rising"]),
])
def test_a_refusal_names_what_works_and_no_other_rule_is_tried(plug, file, settings, words):
    adapter = plug(FRAMES, **settings)
    refusal = capture(adapter, file, "--backend", "verbs", status=2).stderr
    assert all(word in refusal for word in words), refusal
    assert adapter.log() == []
    assert not file.exists()


@needs_root
@pytest.mark.parametrize("load, flags", [(10**10, ["--busy-port"]), (10**8, [])])
def test_a_port_is_sniffed_if_it_is_quiet_or_the_user_insists(plug, file, load, flags):
    done = capture(plug(FRAMES, bytes_per_second=load), file, "--backend", "verbs", "--count", 100, *flags)
    assert json.loads(done.stdout)["packets"] == 100


@needs_root
@pytest.mark.parametrize("discards", [65_534, 65_535])
def test_a_full_discard_counter_is_not_taken_for_a_quiet_port(plug, file, discards):
    adapter = plug(INFINIBAND_FRAMES, ethernet=False, mlx5=False)
    counters = adapter.folder / "sysfs/ports/1/counters"
    counters.mkdir(parents=True, exist_ok=True)
    (counters / "port_xmit_discards").write_text(f"{discards}\n")
    capture(adapter, file, "--backend", "verbs", "--count", 100)
    assert (b"discards and pauses cannot be watched" in file.read_bytes()) == (discards == 65_535)


# The port's counters are read twice before the rule goes in, once more for each of these readings that shows
# pauses, and then once as the guard's starting point.
@needs_root
@pytest.mark.parametrize("settings, reason", [
    ({"pauses": 0b11111_000}, "tx_pause_ctrl_phy rose by 40"),
    ({"pauses": 0b11111_000, "mlx5": False}, "tx_pause rose by 40"),
    ({"bursts": 0b11111_000, "physical_counters": False}, "it carries"),
    ({"pauses": 0b101111_0010, "discards": 1 << 10}, "rx_discards_phy rose by 1"),
])
def test_the_sniffer_detaches_for_a_discard_or_lasting_pauses_and_not_for_brief_ones(plug, file, settings, reason):
    adapter = plug(FRAMES, **settings)
    done = capture(adapter, file, "--backend", "verbs", status=2)
    assert f"to protect its applications: {reason}" in done.stderr
    assert json.loads(done.stdout)["packets"] == 100
    assert adapter.log()[-1] == "rule removed"
    assert f"the sniffer detached from {adapter.device}:1".encode() in file.read_bytes()
    assert (b"discards and pauses cannot be watched" in file.read_bytes()) == ("physical_counters" in settings)


@needs_root
@pytest.mark.parametrize("mlx5", [True, False])
def test_only_the_chosen_device_is_opened_and_the_file_says_what_that_does(plug, file, mlx5):
    adapter = plug(FRAMES, neighbour=True, mlx5=mlx5)
    mcscope("capture", "-i", "lo", "-w", file, "--no-taps", "--count", 100, env=adapter.environment)
    assert adapter.opened() == [adapter.device]
    comments = subprocess.check_output(["tshark", "-r", file, "-c", "1", "-T", "fields", "-e", "frame.comment"])
    assert (b"may receive multicast that it sends itself" in comments) == mlx5


@needs_root
@pytest.mark.parametrize("switchdev", [True, False])
def test_a_sniffer_in_switchdev_mode_does_not_claim_the_functions_rdma(plug, file, switchdev):
    capture(plug(FRAMES, switchdev=switchdev), file, "--backend", "verbs", "--count", 1)
    assert [start.sees_rdma for start in records(file, "capture_start")] == [not switchdev]


@needs_root
def test_a_device_that_goes_away_ends_the_file_properly(plug, file):
    adapter = plug(FRAMES)
    with capturing(adapter, file, "--backend", "verbs") as agent:
        for event in PORT_ERROR, PORT_ACTIVE, DEVICE_FATAL:
            adapter.raise_event(event)
        errors = agent.communicate(timeout=60)[1]
    assert agent.returncode == 2 and "failed or was removed" in errors
    report = analyze(file)
    assert not report["inputs"][0]["cut_short"] and report["deliveries"][0]["received"] == 100


@needs_root
@pytest.mark.parametrize("mlx5", [True, False])
def test_a_full_ring_is_the_captures_loss_and_never_the_fabrics(plug, file, mlx5):
    frames = [roce_frame(psn) for psn in range(10_000)]
    whole = file.with_name("whole.pcapng")
    capture(plug(frames), whole, "--backend", "verbs", "--name", "whole", "--count", 10_000)
    adapter = plug(frames, paced=False, mlx5=mlx5)
    with capturing(adapter, file, "--backend", "verbs", "--name", "lossy", "--buffer-size", "1M") as agent:
        agent.terminate()
        output, errors = agent.communicate(timeout=60)
    totals = json.loads(output)
    assert totals["packets"] < 10_000
    if mlx5:
        assert totals["packets"] + totals["dropped"] == 10_000
    else:
        assert "counts no drops" in errors
    report = analyze(whole, file)
    [row] = [row for row in report["deliveries"] if row["point"] == "lossy"]
    assert (row["received"], row["unknown"]) == (totals["packets"], 10_000 - totals["packets"])
    # The two captures did not run at one pace, so either may seem delayed.
    assert codes(report) - {"delayed"} == {"capture-loss"}


@needs_root
def test_cpus_pins_the_receiving_thread(plug, file):
    cpu = max(os.sched_getaffinity(0))
    with capturing(plug(FRAMES), file, "--backend", "verbs", "--cpus", cpu) as agent:
        threads = [int(task.name) for task in Path(f"/proc/{agent.pid}/task").iterdir()]
        assert {frozenset(os.sched_getaffinity(thread)) for thread in threads} == {frozenset({cpu})}


@needs_root
def test_the_ring_prefers_the_adapters_numa_node(plug, file):
    if not Path("/proc/self/numa_maps").exists():
        pytest.skip("the kernel has no NUMA support")
    with capturing(plug(FRAMES), file, "--backend", "verbs") as agent:
        assert " prefer:0 " in Path(f"/proc/{agent.pid}/numa_maps").read_text()


def test_auto_mirrors_infiniband_on_mlx5_without_joining(plug, file):
    adapter = plug(INFINIBAND_FRAMES, ethernet=False)
    done = capture(adapter, file, "--group", GROUP, "--count", 100)
    assert "Using mirror" in done.stderr and "no sniffer rule for InfiniBand" in done.stderr
    assert adapter.log() == [f"attach {MGID}", "wire ended"]
    assert fields(file, "infiniband.deth.srcqp", "infiniband.lrh.slid", "infiniband.lrh.sl") == [(17, 1, 2)] * 100
    report = analyze(file)
    assert [(row["received"], row["duplicated"]) for row in report["deliveries"]] == [(100, 0)]
    assert codes(report) == set()


def test_join_says_that_it_changes_the_fabric_and_leaves(plug, file):
    adapter = plug(INFINIBAND_FRAMES, ethernet=False)
    done = capture(adapter, file, "--backend", "mirror", "--group", GROUP, "--join", "--count", 100)
    assert "changes the fabric" in done.stderr
    assert adapter.log() == [f"join {MGID}", f"attach {MGID}", "wire ended", "leave"]
    assert set(fields(file, "infiniband.lrh.dlid")) == {(0xC005,)}


@needs_root
def test_a_mirror_is_matched_with_the_wire_by_content(plug, tmp_path):
    capture(plug(FRAMES), tmp_path / "a.pcapng", "--backend", "verbs", "--name", "a", "--count", 100)
    capture(plug(FRAMES[:40] + FRAMES[43:]), tmp_path / "b.pcapng", "--backend", "mirror", "--name", "b",
            "--group", GROUP, "--count", 97)
    report = analyze(tmp_path / "a.pcapng", tmp_path / "b.pcapng")
    rows = {row["point"]: (row["sent"], row["received"], row["duplicated"]) for row in report["deliveries"]}
    assert rows == {"a": (100, 100, 0), "b": (100, 97, 0)}
    assert not [finding for finding in report["findings"] if finding["confidence"] == "proven"]
    assert alarms(report) <= {"fabric-loss"}


@pytest.mark.parametrize("arguments, words", [
    ([], "name each with --group"),
    (["--group", "0xc001"], "name each with --group"),
    (["--group", GROUP, "--pkey", "0x8001"], "not in partition 0x8001"),
    (["--group", GROUP, "--group", "ff12:401b:ffff::1"], "one Q_Key"),
    (["--group", GROUP, "-i", "eth77"], "this host has mlx5_0:1"),
])
def test_the_mirror_refuses_what_could_not_work(plug, file, arguments, words):
    assert words in capture(plug(ethernet=False), file, "--backend", "mirror", *arguments, status=2).stderr


def install_ibdump(adapter, stream, ending):
    """A script in place of the vendor's tool, which needs the vendor's firmware."""
    (adapter.folder / "stream").write_bytes(stream)
    script = adapter.folder / "ibdump"
    script.write_text(f'#!/bin/sh\ncd "$VERBS_DOUBLE"; echo "$*" >>log\n'
                      f"trap 'echo sniffer off >>log; exit' INT\ncat stream\n{ending}\n")
    script.chmod(0o755)
    adapter.environment["PATH"] = f"{adapter.folder}:{os.environ['PATH']}"


def ibdump_stream(frames):
    stream = struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 197)
    for microsecond, frame in zip(count(), frames):
        stream += struct.pack("<IIII", 1_800_000_000, microsecond, len(frame) + 16, len(frame) + 16)
        stream += struct.pack(">QBBHHH", 0, 21, 4, len(frame) + 16, 0, len(frame)) + frame
    return stream


def test_ibdump_is_read_with_its_drops_unknown_and_stopped_gently(plug, file):
    adapter = plug(ethernet=False)
    install_ibdump(adapter, ibdump_stream(map(infiniband_frame, range(2000))), "while sleep 0.1; do :; done")
    totals = json.loads(capture(adapter, file, "--backend", "ibdump", "--count", 2000).stdout)
    assert (totals["packets"], totals["dropped"]) == (2000, None)
    assert fields(file, "infiniband.bth.psn") == [(psn,) for psn in range(2000)]
    assert adapter.log() == ["-d mlx5_0 -i 1 -w -", "sniffer off"]


def test_an_ibdump_with_a_backlog_gets_its_time_to_stop(plug, file):
    adapter = plug(ethernet=False)
    install_ibdump(adapter, b"", "trap 'head -c 100M /dev/zero; echo sniffer off >>log; exit' INT\n"
                                 "cat frames; while sleep 0.1; do :; done")
    (adapter.folder / "frames").write_bytes(ibdump_stream([infiniband_frame(0)]))
    capture(adapter, file, "--backend", "ibdump", "--count", 1)
    assert adapter.log()[-1] == "sniffer off"


@pytest.mark.parametrize("stream, words", [
    (b"", "status 1: -E- no firmware"), (b"x" * 99, "not the pcap"), (ibdump_stream([]) + b"\xff" * 99, "damaged")])
def test_ibdumps_failure_is_passed_on(plug, file, stream, words):
    adapter = plug(ethernet=False)
    install_ibdump(adapter, stream, "echo '-E- no firmware' >&2; exit 1")
    assert words in capture(adapter, file, "--backend", "ibdump", status=2).stderr


def test_ibdump_is_told_to_expect_jumbo_frames_on_ethernet(plug, file):
    adapter = plug()
    install_ibdump(adapter, b"", "exit 1")
    capture(adapter, file, "--backend", "ibdump", status=2)
    assert adapter.log()[0].endswith("--erf=0 --jumbo-mtu")


def test_auto_never_runs_ibdump(plug, file):
    adapter = plug(ethernet=False)
    install_ibdump(adapter, b"", "")
    capture(adapter, file, "--duration", 0.1, status=None)
    assert adapter.log() == []


def checks_of(part):
    return {check["name"]: check for check in part["checks"]}


def test_doctor_names_the_fix_and_touches_nothing(plug):
    adapter = plug(mlx5=False, steering=False)
    [port] = json.loads(mcscope("doctor", "--json", env=adapter.environment).stdout)["ports"]
    assert (port["device"], port["driver"], port["link_layer"]) == ("mlx4_0", "mlx4", "ethernet")
    assert [gid["gid"] for gid in port["gids"]] == ["::ffff:10.0.0.7"]
    assert {name for name, check in checks_of(port).items() if check["ok"]} == {"link", "mirror", "timestamps"}
    assert "fix: echo 'options mlx4_core" in mcscope("doctor", env=adapter.environment).stdout
    assert adapter.log() == []


@needs_root
def test_without_privileges_the_doctor_says_so_and_the_mirror_fits_the_memlock_limit(plug, file):
    adapter = plug(FRAMES)

    def limited(*arguments):
        command = ["prlimit", "--memlock=1048576", "setpriv", "--bounding-set=-net_raw,-ipc_lock", MCSCOPE, *arguments]
        return subprocess.run(command, env=adapter.environment, capture_output=True, text=True, check=True, timeout=60)

    report = json.loads(limited("doctor", "--json").stdout)
    assert not checks_of(report)["net-raw"]["ok"] and "memlock unlimited" in checks_of(report)["memlock"]["fix"]
    assert "sudo" in checks_of(report["ports"][0])["verbs"]["fix"]
    notes = limited(*capture_arguments(adapter, file, "--group", GROUP, "--count", 100)).stderr
    assert "Using mirror" in notes and "a receive queue for 122 packets" in notes


@needs_root
@pytest.mark.parametrize("settings, backend", [
    ({}, "verbs"), ({"ethernet": False}, "mirror"), ({"ethernet": False, "mlx5": False}, "verbs")])
def test_self_test_passes_on_a_sound_adapter(plug, settings, backend):
    adapter = plug(**settings)
    result = json.loads(mcscope("doctor", "--self-test", "--json", env=adapter.environment).stdout)
    assert (result["passed"], result["backend"], result["received"], result["captured"]) == (True, backend, 1000, 1000)
    assert adapter.log()[-1] == "leave"


@needs_root
def test_self_test_catches_a_sniffer_that_steals(plug):
    shown = mcscope("doctor", "--self-test", status=2, env=plug(sniffer_steals=True).environment).stdout
    assert "beside the capture it got 0" in shown and "the capture disturbed the listener" in shown


@needs_root
def test_the_report_survives_a_crash_and_names_it(plug, tmp_path):
    path = tmp_path / "report.json"
    adapter = plug(sniffer_crashes=True)
    done = mcscope("doctor", "--self-test", "--report", path, "--json", status=2, env=adapter.environment)
    report = json.loads(done.stdout)
    assert report == json.loads(path.read_text()) and not report["passed"]
    trials = {trial["name"]: trial for trial in report["ports"][0]["trials"]}
    assert [trials[name]["result"] for name in ("loopback", "verbs", "mirror", "ibdump", "run")] == [
        "passed", "failed", "passed", "skipped", "skipped"]
    assert trials["verbs"]["detail"] == "it crashed: Killed"
    assert adapter.device in done.stderr and adapter.device not in done.stdout


@needs_root
@pytest.mark.parametrize("listed", [True, False], ids=["a port in sysfs", "none"])
def test_the_report_fails_if_the_host_has_ports_and_none_opens(plug, tmp_path, listed):
    adapter = plug(opens=False)
    with_sysfs = f"""mkdir sys; mount --rbind /sys sys; mount -t tmpfs class /sys/class
        ln -s "$PWD/sys/class/net" /sys/class
        mkdir -p /sys/class/infiniband/{f"{adapter.device}/ports/1" if listed else ""}; exec "$@" """
    done = subprocess.run(["unshare", "--mount", "sh", "-ec", with_sysfs, "sh", "env", f"LD_PRELOAD={LIBRARY}",
                           f"VERBS_DOUBLE={adapter.folder}", MCSCOPE, "doctor", "--self-test", "--report", "-"],
                          cwd=tmp_path, capture_output=True, text=True, timeout=120)
    report = json.loads(done.stdout)
    assert [trial["result"] for trial in report["trials"] if trial["name"] == "adapters"] == ["failed"] * listed
    assert report["ports"] == []
    assert not listed or (done.returncode, report["passed"]) == (2, False)


def test_the_report_replaces_no_file_and_nothing_is_sent_before_that_is_known(plug, file):
    adapter = plug()
    file.write_text("evidence")
    for path, words in (file, "exists; --force overwrites it"), (file.parent / "absent/report.json", "No such file"):
        assert words in mcscope("doctor", "--self-test", "--report", path, status=2, env=adapter.environment).stderr
    assert "go with --self-test" in mcscope("doctor", "--report", file, status=2).stderr
    assert file.read_text() == "evidence" and adapter.opened() == []
