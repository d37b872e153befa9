"""An InfiniBand switch: forwarding by LID and by directed route, and its SMA and PMA."""
import struct
from enum import IntEnum
from itertools import count

from tests.lab.soft_ib.packet import FIRST_MLID, MAD_SIZE, PERMISSIVE_LID, Packet, mad_packet
from tests.lab.soft_ib.port import Port, State

PORTS = 8
LIDS = 1024
LID_ROUTED, DIRECTED, PERFORMANCE = 0x01, 0x81, 0x04
GET, SET, TRAP, GET_RESPONSE = 0x01, 0x02, 0x05, 0x81
BAD_ATTRIBUTE, BAD_VALUE = 0x0C, 0x1C
PORT_STATE_CHANGE = 4


class Attribute(IntEnum):
    NOTICE = 0x02
    NODE_DESCRIPTION = 0x10
    NODE_INFO = 0x11
    SWITCH_INFO = 0x12
    GUID_INFO = 0x14
    PORT_INFO = 0x15
    PKEY_TABLE = 0x16
    SL_TO_VL = 0x17
    VL_ARBITRATION = 0x18
    LFT = 0x19
    MFT = 0x1B


class Counters(IntEnum):
    CLASS_PORT_INFO = 0x01
    BASIC = 0x12
    EXTENDED = 0x1D


class Switch:
    def __init__(self, name: str, guid: int, mlids: int) -> None:
        self.name, self.guid = name, guid
        self.ports = [Port(name, number, self._forward) for number in range(PORTS + 1)]
        self._mft = [0] * mlids  # port masks, from FIRST_MLID on
        self.stuck: dict[int, int] = {}  # by MLID, the mask of ports that its entry will not hold
        self._lft = bytearray(b"\xff" * LIDS)
        self._tables = {(int(Attribute.PKEY_TABLE), port << 16): b"\xff\xff" for port in range(PORTS + 1)}
        self._info = bytearray(struct.pack("!HHH5xB52x", LIDS, 0, mlids, PORT_STATE_CHANGE))
        self._traps = count(1)

    def set_link(self, port: Port, up: bool) -> None:
        """Tells the SM with trap 128."""
        port.state = State.INIT if up else State.DOWN
        self._info[11] |= PORT_STATE_CHANGE
        own = self.ports[0]
        if own.sm_lid:
            header = struct.pack("!BBBBIQH", 1, LID_ROUTED, 1, TRAP, 0, next(self._traps), Attribute.NOTICE)
            notice = struct.pack("!IHHHH", 0x81000002, 128, own.lid, 0, own.lid)
            self._forward(0, mad_packet((header.ljust(64, b"\0") + notice).ljust(MAD_SIZE, b"\0"), own.sm_lid, own.lid))

    def multicast_ports(self, mlid: int) -> list[Port]:
        top = int.from_bytes(self._info[18:20], "big") or FIRST_MLID + len(self._mft) - 1
        mask = self._entry(mlid - FIRST_MLID) if mlid <= top else 0
        return [port for port in self.ports[1:] if mask >> port.number & 1]

    def _entry(self, index: int) -> int:
        return self._mft[index] & ~self.stuck.get(FIRST_MLID + index, 0)

    def _forward(self, came: int, packet: Packet) -> None:
        if packet.dlid == PERMISSIVE_LID:
            self._forward_directed(came, bytearray(packet.payload))
        elif packet.is_multicast:
            for port in self.multicast_ports(packet.dlid):
                if port.number != came:
                    port.send(packet)
        elif packet.dlid == self.ports[0].lid:
            mad = bytearray(packet.payload)
            if len(mad) == MAD_SIZE and mad[1] != DIRECTED and self._answer(came, mad):
                self._forward(0, mad_packet(bytes(mad), packet.slid, packet.dlid, packet.qpn, packet.source_qpn,
                                            packet.pkey, packet.sl))
        elif packet.dlid < LIDS and 0 < self._lft[packet.dlid] <= PORTS:
            self.ports[self._lft[packet.dlid]].send(packet)

    def _forward_directed(self, came: int, mad: bytearray) -> None:
        initial_path, return_path = 128, 192
        hop, hops, returning = mad[6], mad[7], mad[4] & 0x80
        if returning:
            mad[6], out = hop - 1, mad[return_path + hop - 1]
        else:
            mad[return_path + hop] = came
            if hop < hops:
                mad[6], out = hop + 1, mad[initial_path + hop + 1]
            elif self._answer(came, mad):
                mad[4], out = mad[4] | 0x80, came
            else:
                return
        if 0 < out <= PORTS:
            self.ports[out].send(mad_packet(bytes(mad), PERMISSIVE_LID, PERMISSIVE_LID))

    def _answer(self, came: int, mad: bytearray) -> bool:
        """Turns a request into its reply. The agents give the attribute, or a status."""
        if mad[3] not in (GET, SET):
            return False
        attribute, modifier = struct.unpack_from("!H2xI", mad, 16)
        answer: bytes | int = BAD_ATTRIBUTE
        if mad[1] in (LID_ROUTED, DIRECTED):
            answer = self._sma(came, attribute, modifier, bytes(mad[64:128]) if mad[3] == SET else None)
        elif mad[1] == PERFORMANCE:
            answer = self._pma(attribute, mad[65])
        mad[3] = GET_RESPONSE
        if isinstance(answer, int):
            mad[5] = answer
        else:
            answer = answer.ljust(64, b"\0")
            mad[64:64 + len(answer)] = answer
        return True

    def _pma(self, attribute: int, number: int) -> bytes | int:
        if attribute == Counters.CLASS_PORT_INFO:
            return struct.pack("!BBHI", 1, 1, 0x1200, 18)  # extended counters and PortXmitWait
        if number > PORTS:
            return BAD_VALUE
        if attribute == Counters.BASIC:
            return self.ports[number].port_counters()
        return self.ports[number].port_counters_extended() if attribute == Counters.EXTENDED else BAD_ATTRIBUTE

    def _sma(self, came: int, attribute: int, modifier: int, new: bytes | None) -> bytes | int:
        match attribute:
            case Attribute.NODE_DESCRIPTION:
                return self.name.encode()
            case Attribute.NODE_INFO:
                return struct.pack("!4B3QHHIB", 1, 1, 2, PORTS, self.guid, self.guid, self.guid, 32, 0, 0, came)
            case Attribute.SWITCH_INFO:
                if new:
                    self._info[6:11], self._info[18:20] = new[6:11], new[18:20]  # the tops and the default ports
                    self._info[11] = new[11] & 0xF8 | self._info[11] & PORT_STATE_CHANGE & ~new[11]  # a 1 clears it
                return bytes(self._info)
            case Attribute.GUID_INFO:
                return struct.pack("!Q", self.guid)
            case Attribute.PORT_INFO:
                return self.ports[modifier & 0xFF].port_info(came, new) if modifier & 0xFF <= PORTS else BAD_VALUE
            case Attribute.PKEY_TABLE | Attribute.SL_TO_VL | Attribute.VL_ARBITRATION:
                if new:
                    self._tables[attribute, modifier] = new
                return self._tables.get((attribute, modifier), b"")
            case Attribute.LFT:
                return self._lft_block(modifier * 64, new)
            case Attribute.MFT:
                return BAD_VALUE if modifier >> 28 else self._mft_block((modifier & 0x1FF) * 32, new)
        return BAD_ATTRIBUTE

    def _lft_block(self, first: int, new: bytes | None) -> bytes | int:
        if first >= LIDS:
            return BAD_VALUE
        if new:
            self._lft[first:first + 64] = new
        return bytes(self._lft[first:first + 64])

    def _mft_block(self, first: int, new: bytes | None) -> bytes | int:
        if first >= len(self._mft):
            return BAD_VALUE
        if new:
            self._mft[first:first + 32] = struct.unpack("!32H", new)
        return struct.pack("!32H", *map(self._entry, range(first, first + 32)))
