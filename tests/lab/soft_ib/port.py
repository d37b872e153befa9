"""A switch's port: its state, its counters, and the faults that a test puts on it."""
import struct
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Callable, Container

from tests.lab.soft_ib.packet import Packet


class State(IntEnum):
    DOWN = 1
    INIT = 2
    ARMED = 3
    ACTIVE = 4


@dataclass
class Traffic:
    words: int = 0
    unicast: int = 0
    multicast: int = 0

    def add(self, packet: Packet) -> None:
        self.words += packet.words
        self.multicast += packet.is_multicast
        self.unicast += not packet.is_multicast


@dataclass
class Drop:
    """Of the packets that match, it discards all, or those whose numbers, from 0, are in `numbers`."""
    matches: Callable[[Packet], bool]
    numbers: Container[int] | None = None
    counted: bool = True  # in PortXmitDiscards
    seen: int = 0
    dropped: list[int] = field(default_factory=list)

    def takes(self, packet: Packet) -> bool:
        if not self.matches(packet):
            return False
        taken = self.numbers is None or self.seen in self.numbers
        if taken:
            self.dropped.append(self.seen)
        self.seen += 1
        return taken


class Port:
    def __init__(self, node: str, number: int, forward: Callable[[int, Packet], None]) -> None:
        self.node, self.number, self._forward = node, number, forward
        self.peer: Callable[[Packet], None] = lambda packet: None
        self.state = State.DOWN if number else State.ACTIVE
        self.drops: list[Drop] = []
        self.sent, self.received, self.discards = Traffic(), Traffic(), 0
        self._info = bytearray(64)
        self._info[29:32] = 3, 3, 2  # widths: 1X and 4X enabled and supported, 4X active
        self._info[35:42] = 0x47, 0x50, 0x40, 0, 8, 8, 5  # QDR, MTU 4096, eight VLs
        self._info[43], self._info[52] = 0x40, 18  # operational VLs, response time
        if number == 0:
            self._info[20:24] = struct.pack("!I", 0x40000848)  # has MulticastFDBTop, an image GUID, SL maps and traps
            self._info[50] = 1  # GUIDCap

    def __str__(self) -> str:
        return f"{self.node} port {self.number}"

    @property
    def lid(self) -> int:
        return int.from_bytes(self._info[16:18], "big")

    @property
    def sm_lid(self) -> int:
        return int.from_bytes(self._info[18:20], "big")

    def send(self, packet: Packet) -> None:
        if self.state < (State.INIT if packet.is_management else State.ACTIVE):
            self.discards += 1
        elif drop := next((drop for drop in self.drops if drop.takes(packet)), None):
            self.discards += drop.counted
        else:
            self.sent.add(packet)
            self.peer(packet)

    def receive(self, packet: Packet) -> None:
        if self.state >= (State.INIT if packet.is_management else State.ARMED):
            self.received.add(packet)
            self._forward(self.number, packet)

    def port_info(self, asked_at: int, new: bytes | None) -> bytes:
        info = self._info
        if new:
            if self.number == 0:
                info[8:20], info[34], info[51] = new[8:20], new[34] & 7, new[51] & 31  # prefix, LIDs, LMC, time-out
            info[36], info[38], info[42] = new[36], new[38], new[42]  # MTU and the SM's SL, VL limits
            if new[43] >> 4:
                info[43] = new[43]
            state = new[32] & 15
            if state == State.DOWN and self.number and self.state != State.DOWN:
                self.state = State.INIT  # the link trains again at once
            elif state in (State.ARMED, State.ACTIVE) and state == self.state + 1:
                self.state = State(state)
        info[28], info[32], info[33] = asked_at, 0x70 | self.state, 0x22 if self.state == State.DOWN else 0x52
        return bytes(info)

    def _totals(self) -> tuple[int, ...]:
        sent, received = self.sent, self.received
        return sent.words, received.words, sent.unicast + sent.multicast, received.unicast + received.multicast

    def port_counters(self) -> bytes:
        return struct.pack("!xB12xH8x4I", self.number, min(self.discards, 0xFFFF), *self._totals())

    def port_counters_extended(self) -> bytes:
        return struct.pack("!xB6x8Q", self.number, *self._totals(), self.sent.unicast, self.received.unicast,
                           self.sent.multicast, self.received.multicast)
