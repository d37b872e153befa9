"""A subnet manager's capture with 2,000 ports, 16,000 groups and a million MADs, against tcpdump's bare read."""
import json
import random
import subprocess
import tempfile
from pathlib import Path

from tests.bench.report import result, side_by_side
from tests.support.harness import MCSCOPE
from tests.support.scripted_subnet import BROADCAST, Subnet, ipoib_group

PORTS, GROUPS, MADS = 2_000, 16_000, 1_000_000


def busy_subnet() -> Subnet:
    """Ports come and go in all groups, and the SM rewrites its switches' tables after each."""
    choice = random.Random(1)
    subnet = Subnet(hosts=PORTS, leaves=63, capacity=16_383)
    subnet.start_sm()
    subnet.routes_itself = False
    for host in subnet.hosts:
        subnet.join(host, BROADCAST)
    subnet.route(subnet.groups[BROADCAST])
    subnet.routes_itself = True
    names = [ipoib_group(number) for number in range(GROUPS)]
    for name in names:
        subnet.join(choice.choice(subnet.hosts), name)
    while len(subnet.sm.records) < MADS:
        name = choice.choice(names)
        members = list(subnet.groups[name].members)
        host = choice.choice(subnet.hosts)
        if len(members) > 1 and choice.random() < 0.3:
            subnet.leave(choice.choice(members), name)
        elif host not in members:
            subnet.join(host, name)
    return subnet


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subnet = busy_subnet()
        path = subnet.save(Path(folder))[0]
        members = sum(len(group.members) for group in subnet.groups.values())
        del subnet
        report = json.loads(subprocess.run([MCSCOPE, "analyze", "--json", path], capture_output=True,
                                           check=True).stdout)
        if report["verdict"] != "healthy" or sum(len(group["members"]) for group in report["groups"]) != members:
            raise SystemExit("the analysis is wrong")
        # libpcap has no filter but the length for ERF.
        peer: list[object] = ["tcpdump", "-r", path, "-w", "/dev/null", "less 1"]
        formats: dict[str, list[str]] = {"text": [], "JSON": ["--json"]}
        for name, arguments in formats.items():
            ours, theirs = side_by_side([MCSCOPE, "analyze", *arguments, path], [peer], rounds=3)
            result(f"analyze 1 M MADs, 16,000 groups, to {name}", f"{ours.wall:.2f} s, tcpdump {theirs:.2f} s",
                   ours.wall / theirs, at_most=3)
            result("  its peak memory", "", ours.peak_mib, "MiB", at_most=500)


if __name__ == "__main__":
    main()
