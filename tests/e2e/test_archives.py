"""Packed inputs give the same answer as plain ones, and what cannot be read is never passed over in silence."""
import io
import json
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from tests.support.harness import SAMPLES, alarms, analyze, mcscope, require

LOSS = SAMPLES / "fabric-loss"
CAPTURES = sorted(LOSS.glob("*.pcap"))


def compressed(program, data):
    require(program)
    return subprocess.run([program, "-c"], input=data, check=True, capture_output=True).stdout


def packed(members, form="tar"):
    archive = io.BytesIO()
    if form == "zip":
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
            for name, data in members.items():
                zipped.writestr(name, data)
        return archive.getvalue()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return archive.getvalue() if form == "tar" else compressed(form, archive.getvalue())


def members_in(folder):
    return {f"{folder}{path.name}": path.read_bytes() for path in CAPTURES}


@pytest.mark.parametrize("program", ["xz", "bzip2", "lz4"])
def test_compressed_files_are_read(program, tmp_path):
    for path in CAPTURES:
        data = path.read_bytes()  # in two pieces, as parallel compressors write
        (tmp_path / path.name).write_bytes(compressed(program, data[:999]) + compressed(program, data[999:]))
    assert analyze(tmp_path)["deliveries"] == analyze(LOSS)["deliveries"]


@pytest.mark.parametrize("form", ["tar", "gzip", "xz", "zstd", "zip"])
def test_an_archive_is_a_folder(form, tmp_path):
    members = members_in("./läuft/") | {"läuft/README": b"Hello\n", "__MACOSX/._h1.pcap": b"\0\5\26\7"}
    members["./läuft/h3.pcap"] = compressed("xz", members["./läuft/h3.pcap"])
    archive = tmp_path / "run"
    archive.write_bytes(packed(members, form))
    expected = analyze(LOSS)["deliveries"]
    assert analyze(archive)["deliveries"] == expected and mcscope("analyze", tmp_path).stderr == ""
    with subprocess.Popen(["cat", archive], stdout=subprocess.PIPE) as pipe:
        assert analyze("-", stdin=pipe.stdout)["deliveries"] == expected
    assert "absent" in mcscope("why", archive, "--psn", 17).stdout.replace("missing", "absent").lower()
    mcscope("merge", archive, "-w", tmp_path / "all.pcapng")
    assert analyze(tmp_path / "all.pcapng")["deliveries"] == expected
    assert "both an input and the output" in mcscope("merge", archive, "-w", archive, "--force", status=2).stderr


def test_members_can_be_named_and_archives_nested(tmp_path):
    (tmp_path / "all.zip").write_bytes(packed({"run.tar": packed(members_in(""))}, "zip"))
    assert analyze(tmp_path / "all.zip")["deliveries"] == analyze(LOSS)["deliveries"]
    (tmp_path / "run.tar").write_bytes(packed(members_in("../../")))
    rows = analyze(tmp_path / "run.tar/h1.pcap", f"victim={tmp_path}/run.tar/h3.pcap")["deliveries"]
    assert [(row["point"], row["missing"]) for row in rows] == [("h1", 0), ("victim", 12)]
    assert "no member h9.pcap" in mcscope("analyze", tmp_path / "run.tar/h9.pcap", status=2).stderr


@pytest.mark.parametrize("form", ["tar", "gzip", "xz", "zip"])
@pytest.mark.parametrize("share", [0.3, 0.6, 0.85])
def test_a_cut_archive_is_never_healthy(form, share, tmp_path):
    whole = packed({path.name: path.read_bytes() for path in sorted((SAMPLES / "healthy").glob("*.pcap"))}, form)
    (tmp_path / "run").write_bytes(whole[:int(len(whole) * share)])
    shutil.copy(SAMPLES / "healthy" / "h1.pcap", tmp_path / "sender.pcap")
    report = analyze(tmp_path)
    assert report["verdict"] == "inconclusive" and report["passed_over"] and not alarms(report)


def test_unpacking_without_room_says_so(tmp_path):
    (tmp_path / "run.zip").write_bytes(packed(members_in(""), "zip"))
    assert "TMPDIR" in mcscope("analyze", tmp_path / "run.zip", env={"TMPDIR": str(tmp_path / "no")}, status=2).stderr


@pytest.mark.parametrize("name, content", [("h4.pcap", b""), ("h4.pcap.7z", b"7z\xbc\xaf\x27\x1c" + bytes(99)),
                                           ("h4.txt", b"12:00:00.1 IP 10.0.0.1.4000 > 239.1.1.1.5000: UDP\n")])
def test_what_was_passed_over_keeps_the_verdict_from_healthy(name, content, tmp_path):
    shutil.copytree(SAMPLES / "healthy", tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes(content)
    report = analyze(tmp_path)
    assert report["verdict"] == "inconclusive"
    assert [file["path"] for file in report["passed_over"]] == [str(tmp_path / name)]


@pytest.mark.parametrize("spoil", [lambda data: data[:30], lambda data: data[:20] + bytes([239, 0, 0, 0]) + data[24:]],
                         ids=["cut in its first frame", "another link type"])
def test_a_capture_of_which_nothing_can_be_read_keeps_the_verdict_from_healthy(spoil, tmp_path):
    shutil.copytree(SAMPLES / "healthy", tmp_path, dirs_exist_ok=True)
    (tmp_path / "h3.pcap").write_bytes(spoil((tmp_path / "h3.pcap").read_bytes()))
    report = analyze(tmp_path)
    assert report["verdict"] == "inconclusive"
    assert any("the capture at h3 shows no message" in each["question"] for each in report["open_questions"])


def test_nothing_is_said_of_a_readme_or_of_reports(tmp_path):
    shutil.copytree(SAMPLES / "healthy", tmp_path, dirs_exist_ok=True)
    first = mcscope("analyze", tmp_path, "--csv", tmp_path / "a", "--html", tmp_path / "b")
    (tmp_path / "c").write_text(first.stdout)
    (tmp_path / "d").write_text(mcscope("analyze", tmp_path, "--json").stdout)
    again = mcscope("analyze", tmp_path)
    assert (again.stdout, again.stderr) == (first.stdout, "") and first.stdout.startswith("healthy")
    subprocess.run(["sh", "-c", '"$0" analyze --json . >e 2>f', again.args[0]], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "e").read_text())["verdict"] == "healthy" and (tmp_path / "f").read_text() == ""
