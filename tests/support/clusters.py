"""Captures of many hosts with three faults: high in the tree, before one leaf switch, and before one host."""
import random
from pathlib import Path
from typing import Iterable, Mapping

from tests.support import pcap
from tests.support import scripted_subnet as script
from tests.support.packets import roce

START = 1_800_000_000 * 10**9
MESSAGES = 200


def host_names(first: int, last: int) -> list[str]:
    return [f"n{number:04}" for number in range(first, last + 1)]


def write_fabric(folder: Path, losses: Mapping[str, Iterable[int]]) -> Path:
    """RoCE without a topology. Message N is sent N ms after the start, and `src` has them all."""
    frames = [pcap.Frame(START + psn * 10**6, roce(psn)) for psn in range(MESSAGES)]
    for name in ("src", *losses):
        absent = set(losses.get(name, ()))
        pcap.write(folder / f"{name}.pcap", [frame for psn, frame in enumerate(frames) if psn not in absent])
    return folder


def three_faults(hosts: int) -> dict[str, set[int]]:
    """Half of the hosts miss 23 messages, a fifth of those 11 more, and one of the others 7."""
    lost = random.Random(1).sample(range(1, MESSAGES - 1), 41)
    losses: dict[str, set[int]] = {name: set() for name in host_names(1, hosts)}
    alone = hosts * 777 // 1000
    for first, last, messages in ((1, hosts // 2, lost[:23]), (hosts // 10 + 1, hosts // 5, lost[23:34]),
                                  (alone, alone, lost[34:])):
        for name in host_names(first, last):
            losses[name].update(messages)
    return losses


def write_subnet(folder: Path, hosts: int, leaves: int) -> Path:
    """InfiniBand with its tables. host0 sends, and host N is on leaf N modulo `leaves`.

    leaf0's link to the spine loses 23 messages, the spine's link to leaf2 11, and the link to host1 7.
    """
    group = script.ipoib_group(1)
    subnet = script.Subnet(hosts, leaves)
    subnet.start_sm()
    subnet.record(*subnet.hosts)
    for host in subnet.hosts:
        subnet.join(host, group)
    for switch, port, lost in ((subnet.leaves[0], 1, 23), (subnet.spines[0], 3, 11), (subnet.leaves[1], 4, 7)):
        entry = switch.table[subnet.groups[group].mlid]
        subnet.send(subnet.hosts[0], group, 30)
        entry.remove(port)
        subnet.send(subnet.hosts[0], group, lost)
        entry.add(port)
    subnet.send(subnet.hosts[0], group, 30)
    folder.mkdir(parents=True, exist_ok=True)
    subnet.save(folder)
    return folder
