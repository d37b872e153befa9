"""One command line for all hosts, as a cluster's launchers give it."""
import pytest

from tests.support.harness import MCSCOPE, require
from tests.support.recordings import entries

pytestmark = pytest.mark.lab


def test_under_mpirun_each_host_writes_its_own_file(link, tmp_path):
    require("mpirun", "unshare")
    as_a_host = ["unshare", "--uts", "sh", "-c", 'hostname "node$OMPI_COMM_WORLD_RANK" && exec "$@"', "sh"]
    link("port").network.run(
        "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 3, "--mca", "oob_tcp_if_include", "lo", *as_a_host,
        MCSCOPE, "capture", "-i", "port", "--duration", 0.1, "-w", tmp_path / "run/100%%-%h.pcapng.zst")
    assert sorted(file.name for file in (tmp_path / "run").iterdir()) == [
        f"100%-node{rank}.pcapng.zst" for rank in range(3)]
    for rank in range(3):
        first, *_, last = entries(tmp_path / f"run/100%-node{rank}.pcapng.zst")
        assert first.fields["host"] == f"node{rank}" and last.fields["reason"] == "the duration was reached"
