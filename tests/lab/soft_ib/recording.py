"""Feeds on the lab, what their programs counted, and mcscope's recordings of them."""
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Iterable, Iterator, Mapping, Sequence

from tests.lab.soft_ib.guest import IbGuest
from tests.lab.soft_ib.lab import Lab, cm_mgid, finish, ipoib_mgid
from tests.lab.soft_ib.port import Drop, Port
from tests.support.guests.guest import PATIENCE, Job
from tests.support.waiting import wait_until

COUNT = 100
RATE = 200


@dataclass
class Count:
    """What one listener says that it got."""
    point: str
    pid: int
    received: int
    missed: list[int] | None  # the messages' numbers, from 0, where they are known


@dataclass
class Truth:
    group: str
    mgid: str
    verbs: bool
    codes: list[str]  # the warnings and errors that are right
    allowed: Sequence[str] = ()  # those that are right too, if the timing brings them about
    sent: int = 0
    listeners: list[Count] = field(default_factory=list)


class Feed:
    """h2 sends it."""

    def __init__(self, lab: Lab, truth: Truth) -> None:
        self.lab, self.truth = lab, truth
        self.listeners: list[Job] = []
        self._drops: list[tuple[Port, Drop]] = []

    def wait_for_routes(self, *guests: IbGuest) -> None:
        """A listener is ready a moment before the SM has written the switches' tables. One must be on h2's leaf."""
        for job in self.listeners:
            job.wait_for("ready: ")
        for guest in guests or {job.guest for job in self.listeners} - {self.lab.h2}:
            wait_until(lambda: self.lab.fabric.routes(self.truth.mgid, "h2", guest.name),
                       f"a route of {self.truth.mgid} to {guest.name}", PATIENCE)

    def drop(self, port: Port, numbers: Iterable[int], counted: bool = True) -> None:
        self._drops.append((port, self.lab.fabric.drop(port, self.truth.mgid, set(numbers), counted)))

    def close(self) -> None:
        """Stops the listeners, and notes their counts."""
        for job in self.listeners:
            if job.status is None:
                job.signal()
        while self.listeners:
            job = self.listeners.pop(0)
            counts = job.wait().json()
            if "numbers" in counts:
                missed = sorted(set(range(self.truth.sent)) - set(counts["numbers"]))
            else:
                path = self.lab.fabric.path("h2", job.guest.name)
                missed = sorted(number for port, drop in self._drops if port in path for number in drop.dropped)
            known = counts["received"] + len(missed) == self.truth.sent
            self.truth.listeners.append(
                Count(job.guest.name, counts.get("pid", job.pid), counts["received"], missed if known else None))


class UdpFeed(Feed):
    def __init__(self, lab: Lab, *codes: str, group: str = "", netdev: str = "ib0") -> None:
        group = group or lab.new_group()
        super().__init__(lab, Truth(group, ipoib_mgid(group, 0xFFFF if netdev == "ib0" else 0x8001), False, [*codes]))
        self._netdev = netdev

    def listen(self, *guests: IbGuest, buffer: int = 1 << 23) -> Job:
        self.listeners += [guest.start("udp-feed", "receive", self.truth.group, self._netdev, buffer)
                           for guest in guests]
        return self.listeners[-1]

    def start_sending(self, most: int, rate: int = RATE) -> Job:
        return self.lab.h2.start("udp-feed", "send", self.truth.group, self._netdev, self.truth.sent, most, rate)

    def note_sent(self, sender: Job) -> None:
        self.truth.sent += sender.wait().json()["sent"]

    def send(self, messages: int = COUNT) -> None:
        # IPoIB holds only three datagrams while its join is under way.
        if self.truth.sent == 0:
            self.note_sent(self.start_sending(1))
            wait_until(lambda: self.lab.fabric.has_carried(self.truth.mgid), "the first datagram", PATIENCE)
            messages -= 1
        self.note_sent(self.start_sending(messages))


class VerbsFeed(Feed):
    """With `runs`, each program runs under `mcscope run`, which writes to that folder."""

    _numbers = count(1)

    def __init__(self, lab: Lab, runs: Path | None, *codes: str, group: str = "") -> None:
        group = group or lab.new_group()
        super().__init__(lab, Truth(group, cm_mgid(group), True, [*codes]))
        self._runs = runs

    def under(self, guest: IbGuest) -> Sequence[object]:
        if not self._runs:
            return ()
        file = self._runs / f"{guest.name}-{next(self._numbers)}.pcapng"
        # The tap's memory is slow to come by under emulation.
        return "mcscope", "run", "--buffer-size", 1, "-w", file, "--"

    def start(self, guest: IbGuest, program: str, *options: object) -> Job:
        return guest.verbs(program, self.truth.group, "--buffers", 256, *options, under=self.under(guest))

    def listen(self, *guests: IbGuest, options: Sequence[object] = ()) -> Job:
        self.listeners += [guest.verbs("mcast-recv", self.truth.group, *(options or ("--buffers", 256)),
                                       under=self.under(guest)) for guest in guests]
        return self.listeners[-1]

    def send(self, messages: int = COUNT) -> None:
        self.truth.sent += self.start(self.lab.h2, "mcast-send", "-n", messages, "--rate", RATE).wait().json()["sent"]


class Recording:
    """Its folder gets capture/, run/, snapshot/ and links/, which is every cable as the switches saw it."""

    def __init__(self, lab: Lab, folder: Path) -> None:
        self.lab, self.folder = lab, folder
        self.feeds: list[Feed] = []
        for part in "capture", "run", "snapshot", "links":
            (folder / part).mkdir(parents=True, exist_ok=True)

    def udp(self, *codes: str, group: str = "", netdev: str = "ib0") -> UdpFeed:
        self.feeds.append(feed := UdpFeed(self.lab, *codes, group=group, netdev=netdev))
        return feed

    def verbs(self, *codes: str, group: str = "") -> VerbsFeed:
        self.feeds.append(feed := VerbsFeed(self.lab, self.folder / "run", *codes, group=group))
        return feed

    def snapshot(self, name: str = "fabric") -> None:
        self.lab.h1.run("mcscope", "snapshot", "--timeout", 20, "-w", self.folder / "snapshot" / f"{name}.pcapng")

    @contextmanager
    def capturing(self, options: Mapping[IbGuest, Sequence[object]]) -> Iterator[list[Job]]:
        """The captures go on until the programs have left their groups."""
        self.lab.fabric.record(self.folder / "links")
        captures = [guest.start("mcscope", "capture", "--buffer-size", "4M", *words,
                                "-w", self.folder / "capture" / f"{guest.name}.pcapng")
                    for guest, words in options.items()]
        for capture in captures:
            capture.wait_for("Capturing on")
        yield captures
        for feed in self.feeds:
            feed.close()
        finish([capture.signal() for capture in captures])
        self.lab.fabric.record(None)
