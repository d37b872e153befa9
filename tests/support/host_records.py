"""Reads the host evidence and the packets of a pcapng file, without mcscope's own decoder."""
import ipaddress
import struct
from pathlib import Path
from types import SimpleNamespace
from typing import Iterator

# The fields of each record, in the order of their numbers.
RECORDS = {
    1: ("capture_start", "point host boot_id port backend clock vantage counts_drops sees_sent groups version "
                         "sees_rdma"),
    3: ("capture_drops", "age count reason"),
    4: ("port_address", "address mac lid"),
    5: ("clock_step", "step"),
    6: ("tap_status", "tap active reason"),
    8: ("collector_clock", "run elapsed doubt"),
    36: ("program_join", "pid id step address send_only by_socket qpn error source mgid mlid qkey"),
    60: ("qp_attach", "attach pid process device port qpn mgid mlid error"),
    61: ("cm_join", "join pid process device port cm_id group join_state error source"),
    62: ("table_listed", "table interval"),
    63: ("rdma_port", "present device port ethernet netdev state physical_state lid sm_lid bits_per_second mtu "
                      "max_mcast_grp max_mcast_qp_attach"),
    64: ("gid_entry", "present device port index gid type netdev vlan age"),
    65: ("pkey_entry", "present device port index pkey"),
    66: ("host_qp", "present device port qpn type state pid process"),
    67: ("cm_id", "present device port cm_id pid process source destination"),
    68: ("host_group", "present table netdev group users age"),
    69: ("rdma_counter", "device port name value rise age"),
    70: ("mirror_group", "attached mgid qkey age"),
    130: ("socket_drops", "inode pid process group port total rise age queued overflow"),
    131: ("transmit_drops", "netdev ipoib rise age"),
    132: ("udp_socket", "inode present"),
    133: ("group_join", "inode present age netdev group"),
    135: ("receive_counters", "age delivered"),
}
TEXTS = {"tap", "reason", "process", "device", "netdev", "name"}
ADDRESSES = {"address", "mgid", "group", "source", "destination", "gid"}
ETHERNET, ERF = 1, 197


def frames(path: Path, link_type: int) -> Iterator[bytes]:
    """The file may still be growing."""
    data = path.read_bytes() if path.exists() else b""
    links, at = [], 0
    while at + 12 <= len(data):
        kind, size = struct.unpack_from("<II", data, at)
        if size < 12 or at + size > len(data):
            return
        if kind == 1:
            links.append(struct.unpack_from("<H", data, at + 8)[0])
        elif kind == 6:
            interface, held = struct.unpack_from("<I8xI", data, at + 8)
            if links[interface] == link_type:
                yield data[at + 28:at + 28 + held]
        at += size


def _value(field: str, raw: bytes) -> object:
    if field in ADDRESSES:
        address = ipaddress.IPv6Address(raw)
        return str(address.ipv4_mapped or address)
    return raw.decode() if field in TEXTS else int.from_bytes(raw, "big")


def records(path: Path, name: str, /, **wanted: object) -> list[SimpleNamespace]:
    """Those of that name whose fields have the wanted values. IPv4 addresses are written plainly."""
    found = []
    for frame in frames(path, ETHERNET):
        if frame[12:18] != b"\x88\xb5mcsc":
            continue
        kind, size = struct.unpack_from(">HH", frame, 20)
        if kind not in RECORDS or RECORDS[kind][0] != name:
            continue
        fields = RECORDS[kind][1].split()
        values: dict[str, object] = dict.fromkeys(fields)
        at = 24
        while at < 24 + size:
            number, length = struct.unpack_from(">BH", frame, at)
            if number <= len(fields):
                values[fields[number - 1]] = _value(fields[number - 1], frame[at + 3:at + 3 + length])
            at += 3 + length
        if all(values[field] == value for field, value in wanted.items()):
            found.append(SimpleNamespace(**values))
    return found
