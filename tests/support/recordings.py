"""Reads mcscope's files, with the records about the recording itself, without mcscope's own decoder."""
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_RECORDS = {
    1: ("start", "point: host: boot_id: port: backend: clock: vantage counts_drops sees_sent groups:"),
    2: ("progress", "packets dropped final reason:"),
    3: ("drops", "age count reason:"),
    4: ("address", "address mac lid prefix_length"),
    5: ("step", "step"),
}


@dataclass
class Entry:
    kind: str  # "packet", a name of _RECORDS, or "event"
    time: int
    data: bytes
    length: int
    fields: dict[str, Any]


def _event(frame: bytes) -> tuple[str, dict[str, Any]]:
    kind, names = _RECORDS.get(int.from_bytes(frame[20:22], "big"), ("event", ""))
    fields, rest = {}, frame[24:]
    while rest:
        size = int.from_bytes(rest[1:3], "big")
        name, value = dict(enumerate(names.split(), 1)).get(rest[0], ""), rest[3:3 + size]
        fields[name.rstrip(":")] = value.decode() if ":" in name else int.from_bytes(value, "big", signed=size == 8)
        rest = rest[3 + size:]
    return kind, fields


def entries(path: Path, kind: str | None = None) -> list[Entry]:
    """In the file's order, as far as it has been written."""
    data = path.read_bytes()
    if path.suffix == ".zst":
        data = subprocess.run(["zstd", "-dc"], input=data, check=True, capture_output=True).stdout
    found, at = [], 0
    while at + 28 <= len(data):
        block, size, interface, high, low, held, length = struct.unpack_from("<7I", data, at)
        if block == 6 and at + size <= len(data):
            frame = data[at + 28:at + 28 + held]
            name, fields = _event(frame) if interface != 0 else ("packet", {})
            found.append(Entry(name, high << 32 | low, frame, length, fields))
        at += size
    return [entry for entry in found if kind in (None, entry.kind)]


def packets_in(path: Path) -> list[bytes]:
    return [entry.data for entry in entries(path, "packet")]


def tshark(path: Path, *fields: str, where: str = "eth.type != 0x88b5") -> list[list[str]]:
    """Fails if stock tshark has any complaint about the file."""
    columns = [word for field in ("_ws.malformed", *fields) for word in ("-e", field)]
    done = subprocess.run(["tshark", "-n", "-r", path, "-Y", f"({where}) or _ws.malformed", "-T", "fields", *columns],
                          check=True, capture_output=True, text=True)
    assert [line for line in done.stderr.splitlines() if not line.startswith("Running as user")] == []
    rows = [line.split("\t") for line in done.stdout.splitlines()]
    assert not any(row[0] for row in rows), rows
    return [row[1:] for row in rows]
