"""The sample programs and the bridge's faults, on which the other tests rely for their truth."""
import pytest

pytestmark = pytest.mark.lab


def test_the_programs_count_what_the_bridge_lets_through(lab):
    group = lab.new_group()
    lab.drop(lab.h2, range(10, 17))
    lab.duplicate(lab.h1, lab.h3)
    lossy = lab.h2.receiver("-g", group, "--extended", "--qps", 2, "--threads")
    doubled = lab.h3.receiver("-g", group, "--fork", "--join", "socket")
    sender = lab.h1.send("-g", group, "-n", 50, "--extended")
    assert (sender["sent"], sender["gid"]) == (50, lab.h1.gid)
    assert [qp["received"] for qp in lossy.counts()["qps"]] == [43, 43]
    assert doubled.counts()["received"] == 100
