"""What infiniband-diags print on the lab tells the same as a snapshot."""
import pytest

from tests.lab.soft_ib.lab import finish
from tests.lab.soft_ib.recording import UdpFeed
from tests.support.harness import analyze

pytestmark = pytest.mark.lab


def link_errors(*inputs):
    return [(finding["summary"].split(" in ")[0], finding["count"])
            for finding in analyze(*inputs)["findings"] if finding["code"] == "link-errors"]


def test_pasted_counters_name_the_port_that_snapshots_name(lab, tmp_path):
    port = lab.fabric.port("spine", 2)
    feed = UdpFeed(lab)
    feed.listen(lab.h1, lab.h3)
    feed.wait_for_routes()
    feed.drop(port, range(3, 10))
    commands = {lab.h2: "ibqueryerrors -t 20000", lab.h3: f"perfquery -t 20000 {lab.fabric.port('spine', 0).lid} 2"}
    for moment in "before", "after":
        if moment == "after":
            feed.send(20)
            lab.flush(lab.h2)
        tools = {guest: guest.start(*command.split()) for guest, command in commands.items()}
        lab.h1.run("mcscope", "snapshot", "--counters", "all", "--timeout", 20, "-w", tmp_path / f"{moment}.pcapng")
        for guest, tool in tools.items():
            with (tmp_path / f"{guest.name}.txt").open("a") as pasted:
                pasted.write(f"[root@{guest.name} ~]# {commands[guest]}\n{tool.wait(None).stdout}")
    listings = [lab.h2.start("ibnetdiscover", "-t", 20000), lab.h3.start("iblinkinfo", "-t", 20000)]
    finish(listings)

    [(summary, count)] = truth = link_errors(tmp_path / "before.pcapng", tmp_path / "after.pcapng")
    assert summary.startswith(str(port)) and count == 7
    for listing in listings:
        (tmp_path / "cables.txt").write_text(listing.stdout)
        for guest in commands:
            assert link_errors(tmp_path / f"{guest.name}.txt", tmp_path / "cables.txt") == truth, listing.command
