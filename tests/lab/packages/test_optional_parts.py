"""Builds without the optional parts."""
import json
import subprocess

import pytest

from tests.support.harness import codes

pytestmark = pytest.mark.lab

TARGETS = {"DPDK": "dpdk-module", "VERBS": "verbs-module", "BPF": "probes-module", "GUI": "mcscope-gui",
           "WIRESHARK": "dissectors/all", "METRICS": "metrics-module"}


@pytest.mark.parametrize("part", TARGETS)
def test_each_part_goes_alone(clone, part):
    clone.configure(*(f"-DMCSCOPE_{name}={name != part}" for name in TARGETS))
    listing = clone.run("ninja", "-C", "build", "-t", "targets", "all")
    targets = {line.partition(":")[0] for line in listing.splitlines()}
    assert {name for name, target in TARGETS.items() if target not in targets} == {part}


def test_a_build_with_none_of_them_installs_and_analyses(clone, tmp_path):
    clone.configure(*(f"-DMCSCOPE_{name}=OFF" for name in TARGETS))
    clone.run("cmake", "--build", "build")
    clone.run("cmake", "--install", "build", "--prefix", tmp_path)
    assert {module.name for module in tmp_path.glob("lib/mcscope/*.so")} == {"pcap.so", "dcb.so"}
    program = tmp_path / "bin/mcscope"
    sample = tmp_path / "share/mcscope/samples/fabric-duplicate"
    report = subprocess.check_output([program, "analyze", "--json", sample])
    assert codes(json.loads(report)) == {"fabric-duplicate"}
    refused = subprocess.run([program, "run", "-w", tmp_path / "run.pcapng", "--", "true"], capture_output=True,
                             text=True)
    assert refused.returncode == 2 and "without its tap module" in refused.stderr
