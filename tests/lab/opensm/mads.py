"""The requests that the lab's hosts send, laid out by the InfiniBand specification."""
import struct
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from itertools import count

GET, SET, GET_TABLE, DELETE = 0x01, 0x02, 0x12, 0x15
FULL, NON_MEMBER, SEND_ONLY, SEND_ONLY_FULL = 1, 2, 4, 8
IPOIB_QKEY = 0xb1b

_PATH_RECORD, _MEMBER_RECORD, _MULTICAST_TABLE = 0x35, 0x38, 0x1b
_EXACTLY = 0x80
# Component masks: MGID, PortGID, P_Key and JoinState; then Q_Key, MTU, TClass, rate, SL and FlowLabel.
_SHORT_JOIN = 0x10083
_CREATE = _SHORT_JOIN | 0x3374
_transactions = count(0x1000_0000)


def ipoib_mgid(address: str, pkey: int = 0xffff, signature: int = 0x401b) -> str:
    prefix = 0xff12 << 112 | signature << 96 | pkey << 80
    low = 0xffff_ffff if address == "255.255.255.255" else int(IPv4Address(address)) & 0x0fff_ffff
    return str(IPv6Address(prefix | low))


BROADCAST = ipoib_mgid("255.255.255.255")


def _header(management_class: int, version: int, method: int, attribute: int, modifier: int = 0) -> bytes:
    return struct.pack(">BBBB4xQH2xI", 1, management_class, version, method, next(_transactions), attribute, modifier)


def _administration(method: int, attribute: int, mask: int, record: bytes) -> bytes:
    return (_header(3, 2, method, attribute) + struct.pack(">24xQ", mask) + record).ljust(256, b"\0")


def member_request(method: int, mgid: str, gid: str, *, state: int = FULL, create: bool = True,
                   pkey: int | None = None, qkey: int = IPOIB_QKEY, mtu: int = 4, rate: int = 7, sl: int = 0) -> bytes:
    """With `create`, it carries all that the SA needs to make the group. The P_Key defaults to the MGID's."""
    group = IPv6Address(mgid).packed
    partition = int.from_bytes(group[4:6], "big") if pkey is None else pkey
    wanted = (qkey, _EXACTLY | mtu, _EXACTLY | rate, sl << 28) if create else (0, 0, 0, 0)
    record = group + IPv6Address(gid).packed + struct.pack(">I2xBxHBxIB", *wanted[:2], partition, *wanted[2:], state)
    return _administration(method, _MEMBER_RECORD, _CREATE if create else _SHORT_JOIN, record)


def path_request(source: str, destination: str, pkey: int) -> bytes:
    record = struct.pack(">8x16s16s9xBH", IPv6Address(destination).packed, IPv6Address(source).packed, 1, pkey)
    return _administration(GET, _PATH_RECORD, 0x300c, record)


def multicast_table_request(method: int, mlid: int, masks: bytes = b"") -> bytes:
    """For ports 0 to 15 of the block of 32 MLIDs that holds `mlid`."""
    header = _header(1, 1, method, _MULTICAST_TABLE, (mlid - 0xc000) // 32)
    return (header.ljust(64, b"\0") + masks).ljust(256, b"\0")


@dataclass(frozen=True)
class Reply:
    mad: bytes
    request: bytes
    sent: int  # nanoseconds since 1970
    received: int

    @property
    def status(self) -> int:
        return int.from_bytes(self.mad[4:6], "big")

    @property
    def mlid(self) -> int:
        """Of an MCMemberRecord."""
        return int.from_bytes(self.mad[92:94], "big")

    @property
    def path_sl(self) -> int:
        return self.mad[109] & 0xf
