"""The InfiniBand tools' real output through `mcscope analyze`, and the snapshot's refusals."""
import json

import pytest

from tests.support.harness import SHARED, alarms, analyze, mcscope, needs_shared

FOLDERS = sorted(path.parent for path in SHARED.glob("captures/opensm/*/truth.json"))


def memberships(groups):
    return {group["mgid"]: (group["mlid"], {(member.get("gid") or member["port_gid"], member["join_state"])
                                            for member in group["members"]}) for group in groups if group["members"]}


@needs_shared
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_dump_and_saquery_give_opensms_own_view(folder):
    truth = memberships(json.loads((folder / "truth.json").read_text())["groups"])
    assert memberships(analyze(folder / "opensm-sa.dump")["groups"]) == truth
    if truth:
        assert memberships(analyze(folder / "saquery-MCMR-trusted.txt")["groups"]) == truth


@needs_shared
def test_windows_paste_changes_nothing(tmp_path):
    names = ["topology.txt", "opensm-sa.dump", "dump_fts-M.txt"]
    text = "".join(f"admin@sm:~$ cat {name}\n{(SHARED / 'captures/opensm/healthy' / name).read_text()}\n"
                   for name in names)
    broken = text.replace("0xc001            x       x", "0xc001                    x", 1)
    for content, expected in (text, set()), (broken, {"route-missing"}):
        (tmp_path / "paste").write_text(content, encoding="utf-8-sig", newline="\r\n")
        assert alarms(analyze(tmp_path / "paste")) == expected


@needs_shared
@pytest.mark.parametrize("name, expected", [
    ("ibnetdiscover-ibsim", set()), ("ibnetdiscover-ports", set()), ("ibroute-M", set()), ("saquery-g", set()),
    ("ipoib-debugfs-mcg", set()), ("opensm-log-1B11", {"join-rejected"}), ("opensm-log-1B12", {"join-rejected"})])
def test_other_peoples_output(name, expected):
    done = mcscope("analyze", "--json", SHARED / f"public/text/{name}.txt")
    assert f"{name}.txt:" not in done.stderr
    assert alarms(json.loads(done.stdout)) == expected


def test_damage_is_reported_with_its_line(tmp_path):
    path = tmp_path / "tables"
    path.write_text("Multicast mlids [0xc000-0xc3ff] of switch Lid 3 guid 0x0002c90300a11002 (leaf2):\n"
                    "Ports: 0 1 2 3 4 5 6 7 8\nMLid\n0xc000 x x\n1 valid mlids dumped\n")
    assert f"{path}:4: the row of MLID 0xc000 is left out" in mcscope("analyze", path).stderr


@pytest.mark.parametrize("keys, options, message", [
    ("# keys\nsm_key 0x5ec2e7zz\n", [], "keys:2: sm_key is not a 64-bit number"),
    ("0x5ec2e7\n", [], "keys: no line such as"),
    ("m_key 1\n", ["-d", "mlx5_0:one"], "is not DEVICE or DEVICE:PORT"),
    ("m_key 1\n", ["--timeout", "0"], "--timeout: give"),
    ("m_key 1\n", ["--counters", "feed"], "feed"),
    ("m_key 1\n", ["-d", "no_such_0"], "no RDMA port no_such_0")])
def test_snapshot_refuses_before_it_writes(tmp_path, keys, options, message):
    (tmp_path / "keys").write_text(keys)
    done = mcscope("snapshot", "-w", tmp_path / "out", "--keys", tmp_path / "keys", *options, status=2)
    assert message in done.stderr
    assert "5ec2e7" not in done.stderr
    assert not (tmp_path / "out").exists()
