"""The lab's tree of switches, which runs on a thread of its own.

             spine
           1 /   \\ 2
          8 /     \\ 8
        leaf1     leaf2
       1 / \\ 2   3 / \\ 4
       h1   h2   h3   h4
"""
import asyncio
import threading
from functools import partial
from ipaddress import IPv6Address
from pathlib import Path
from typing import Callable, Container

from tests.lab.soft_ib.cable import Cable
from tests.lab.soft_ib.packet import Packet
from tests.lab.soft_ib.port import Drop, Port, State
from tests.lab.soft_ib.switch import Switch

MLIDS = 128  # few enough for one program to use them up
UPLINK = 8
LEAF_OF = {"h1": "leaf1", "h2": "leaf1", "h3": "leaf2", "h4": "leaf2"}


class Fabric:
    def __init__(self) -> None:
        self.switches = {name: Switch(name, 0x0200000000100100 + (index << 8), MLIDS)
                         for index, name in enumerate(("leaf1", "leaf2", "spine"))}
        for number in (1, 2):
            up, down = self.port(f"leaf{number}", UPLINK), self.port("spine", number)
            up.peer, down.peer = down.receive, up.receive
            up.state = down.state = State.INIT
        self._mlids: dict[IPv6Address, int] = {}
        self._carried: set[IPv6Address] = set()
        self._joins: set[tuple[str, IPv6Address]] = set()
        self.cables = {host: Cable(self.port(leaf, int(host[1:])), partial(self._watch, host))
                       for host, leaf in LEAF_OF.items()}
        self._loop = asyncio.new_event_loop()
        for cable in self.cables.values():
            self._connect(cable)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def _connect(self, cable: Cable) -> None:
        self._loop.run_until_complete(self._loop.create_unix_connection(lambda: cable, sock=cable.switch_end))

    def _watch(self, host: str, packet: Packet) -> None:
        if packet.mgid:
            self._carried.add(packet.mgid)
        elif join := packet.granted_join():
            self._mlids[join[0]] = join[1]
            self._joins.add((host, join[0]))

    def _between_packets(self, work: Callable[[], object]) -> None:
        async def do() -> None:
            work()
        asyncio.run_coroutine_threadsafe(do(), self._loop).result()

    def close(self) -> None:
        self.record(None)
        for cable in self.cables.values():
            self._between_packets(cable.transport.abort)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def port(self, switch: str, number: int) -> Port:
        return self.switches[switch].ports[number]

    def port_of(self, host: str) -> Port:
        return self.cables[host].port

    def set_link(self, host: str, up: bool) -> None:
        def change() -> None:
            self.cables[host].signal(up)
            self.switches[LEAF_OF[host]].set_link(self.port_of(host), up)
        self._between_packets(change)

    def drop(self, port: Port, mgid: str, numbers: Container[int] | None = None, counted: bool = True) -> Drop:
        """The port discards the group's packets: all, or those with these numbers, from 0."""
        group = IPv6Address(mgid)
        return self.drop_if(port, lambda packet: packet.mgid == group, numbers, counted)

    def drop_if(self, port: Port, matches: Callable[[Packet], bool], numbers: Container[int] | None = None,
                counted: bool = True) -> Drop:
        drop = Drop(matches, numbers, counted)
        self._between_packets(lambda: port.drops.append(drop))
        return drop

    def path(self, sender: str, receiver: str) -> list[Port]:
        """The switch ports that a packet leaves by."""
        near, far = LEAF_OF[sender], LEAF_OF[receiver]
        over_the_spine = [self.port(near, UPLINK), self.port("spine", int(far[-1]))] if near != far else []
        return [*over_the_spine, self.port_of(receiver)]

    def has_carried(self, mgid: str) -> bool:
        return IPv6Address(mgid) in self._carried

    def has_joined(self, host: str, mgid: str) -> bool:
        """Whether the SA's consent has crossed the host's cable since forget_joins()."""
        return (host, IPv6Address(mgid)) in self._joins

    def forget_joins(self) -> None:
        self._joins.clear()

    def mlid_of(self, mgid: str) -> int:
        return self._mlids[IPv6Address(mgid)]

    def routes(self, mgid: str, sender: str, receiver: str) -> bool:
        """The SM's own joins cross no cable, so it takes another host's join to know the group's MLID."""
        mlid = self._mlids.get(IPv6Address(mgid))
        return mlid is not None and all(port in self.switches[port.node].multicast_ports(mlid)
                                        for port in self.path(sender, receiver))

    def forget_groups(self) -> None:
        """routes() is false for each group until a join of it is next granted."""
        self._mlids.clear()

    def prune(self, port: Port, mgid: str) -> None:
        """The group's entry in the multicast table loses the port, whatever the SM writes."""
        self.switches[port.node].stuck[self.mlid_of(mgid)] = 1 << port.number

    def record(self, folder: Path | None) -> None:
        """Writes each cable's packets to FOLDER/HOST.pcap, until it is called again."""
        for host, cable in self.cables.items():
            self._between_packets(partial(cable.record, folder and folder / f"{host}.pcap"))

    def reset(self) -> None:
        self.record(None)
        for switch in self.switches.values():
            switch.stuck = {}
            for port in switch.ports:
                port.drops = []
