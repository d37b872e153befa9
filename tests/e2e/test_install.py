"""What `cmake --install` leaves under a prefix of the user's choice."""
import json
import re
import shutil
import subprocess

import pytest

from tests.support.harness import BUILD, codes, mcscope


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the install, so that no file can depend on where it was put."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first", "--component", "core"], check=True)
    return (folder / "first").rename(folder / "with space")


def test_the_command_finds_its_samples_and_modules(prefix):
    report = subprocess.check_output([prefix / "bin/mcscope", "analyze", "--json",
                                      prefix / "share/mcscope/samples/fabric-duplicate"])
    assert codes(json.loads(report)) == {"fabric-duplicate"}
    assert [link for link in prefix.rglob("*") if not link.exists()] == []
    # Only the module can say this.
    refused = subprocess.run([prefix / "bin/mcscope", "capture", "--backend", "pcap", "-i", "no-such-port", "-w", "-"],
                             capture_output=True, text=True)
    assert "there is no netdev named no-such-port" in refused.stderr
    assert subprocess.check_output([prefix / "lib/mcscope/extcap", "--extcap-interfaces"]).startswith(b"extcap {")


def test_each_command_has_a_man_page_with_all_its_options(prefix):
    commands = re.findall(r"^  (\w+) ", mcscope("--help").stdout.partition("Commands:")[2], re.MULTILINE)
    assert "capture" in commands and "extcap" not in commands
    for command in commands:
        page = (prefix / f"share/man/man1/mcscope-{command}.1").read_text().replace("\\-", "-")
        options = set(re.findall(r"--[a-z-]+", mcscope(command, "--help").stdout))
        assert {option for option in options if option not in page} == {"--help"}


@pytest.mark.skipif(not shutil.which("groff"), reason="groff is not installed")
def test_the_man_pages_format_without_warnings(prefix):
    pages = list(prefix.glob("share/man/man1/*"))
    assert pages
    assert subprocess.run(["groff", "-man", "-ww", "-z", "-Tutf8", *pages], capture_output=True).stderr == b""


@pytest.mark.parametrize("line, offered", [
    ("an", ["analyze"]),
    ("ex", ["explain"]),
    ("capture --ring", ["--ring-size", "--ring-files"]),
    ("capture --backend d", ["dpdk"]),
    ("capture --backend = p", ["pcap"]),
    ("capture -i lo", ["lo"]),
    ("capture --duration ", []),
    ("explain fabric-d", ["fabric-duplicate"]),
    ("analyze --json sh", ["share"]),
    ("run -w x -- ls --fo", []),
    ("nonsense ", []),
])
def test_bash_completes(prefix, line, offered):
    script = ('source share/bash-completion/completions/mcscope; COMP_WORDS=(mcscope "$@"); COMP_CWORD=$#;'
              '_mcscope; echo "${COMPREPLY[@]}"')
    done = subprocess.run(["bash", "-c", script, "bash", *line.split(" ")], cwd=prefix, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (offered, "")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("name", ["mcscope-ring@.service", "mcscope-watch.service"])
def test_systemd_accepts_the_unit(prefix, tmp_path, name):
    text = (prefix / "lib/systemd/system" / name).read_text()
    unit = tmp_path / name.replace("@", "@eth0")
    unit.write_text(text.replace("ExecStart=mcscope", f'ExecStart="{prefix}/bin/mcscope"'))
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
