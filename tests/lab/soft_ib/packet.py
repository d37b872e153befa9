"""InfiniBand packets, as far as a switch reads and makes them."""
import struct
import zlib
from ipaddress import IPv6Address

PERMISSIVE_LID = 0xFFFF
FIRST_MLID = 0xC000
MAD_SIZE = 256


class Packet:
    """From the LRH through the VCRC."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.dlid, self.words, self.slid = struct.unpack_from("!HHH", data, 2)
        self.sl = data[1] >> 4
        self.is_management = data[0] >> 4 == 15
        self.is_multicast = FIRST_MLID <= self.dlid < PERMISSIVE_LID
        has_grh = data[1] & 3 == 3
        self.mgid = IPv6Address(data[32:48]) if has_grh and self.is_multicast else None
        bth = 48 if has_grh else 8
        self.pkey, self.qpn, _, _, self.source_qpn = struct.unpack_from("!HIIII", data, bth + 2)
        self.payload = data[bth + 20:-6]

    def is_sa_reply(self) -> bool:
        return self.qpn == 1 and self.payload[1] == 3 and self.payload[3] & 0x80 != 0

    def granted_join(self) -> tuple[IPv6Address, int] | None:
        """The MGID and the MLID, if this is the SA's consent to a join."""
        if not self.is_sa_reply() or self.payload[3:6] != b"\x81\0\0" or self.payload[16:18] != b"\0\x38":
            return None
        return IPv6Address(self.payload[56:72]), int.from_bytes(self.payload[92:94], "big")


def mad_packet(mad: bytes, dlid: int, slid: int, source_qpn: int = 0, qpn: int = 0, pkey: int = 0xFFFF,
               sl: int = 0) -> Packet:
    transport = struct.pack("!BBHIIII", 0x64, 0, pkey, qpn, 0, 0x80010000 if source_qpn else 0, source_qpn) + mad
    icrc = zlib.crc32(b"\xff" * 8 + transport[:4] + b"\xff" + transport[5:])
    lrh = struct.pack("!BBHHH", 0 if source_qpn else 0xF0, sl << 4 | 2, dlid, (12 + len(transport)) // 4, slid)
    return Packet(lrh + transport + struct.pack("<IH", icrc, 0))
