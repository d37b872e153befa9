"""The cable between a switch's port and a guest's adapter. driver/link.c describes its frames."""
import asyncio
import socket
import struct
import time
from pathlib import Path
from typing import BinaryIO, Callable

from tests.lab.soft_ib.packet import Packet
from tests.lab.soft_ib.port import Port

ETHERNET_HEADER = b"\xff" * 6 + b"\2\0\0\0\0\0\x88\xb5"
LINKTYPE_ERF, ERF_INFINIBAND = 197, 21


class Cable(asyncio.Protocol):
    """QEMU's end is a stream, with a 32-bit length before each frame."""

    def __init__(self, port: Port, watch: Callable[[Packet], None]) -> None:
        """`watch` sees the packets of both directions."""
        self.port, self._watch = port, watch
        self.switch_end, self.guest_end = socket.socketpair()
        self._inbox = b""
        self._file: BinaryIO | None = None
        port.peer = self._deliver

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        stream, at = self._inbox + data, 0
        while (end := at + 4 + int.from_bytes(stream[at:at + 4], "big")) <= len(stream):
            frame, at = stream[at + 4:end], end
            if frame[12:14] == ETHERNET_HEADER[12:]:
                packet = Packet(frame[16:16 + int.from_bytes(frame[14:16], "big")])
                self._note(packet)
                self.port.receive(packet)
        self._inbox = stream[at:]

    def signal(self, up: bool) -> None:
        self._send(int(up), b"")

    def record(self, path: Path | None) -> None:
        """Writes what ibdump would see at the guest's port, until it is called again."""
        if self._file:
            self._file.close()
        self._file = path.open("wb") if path else None
        if self._file:
            self._file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, LINKTYPE_ERF))

    def _deliver(self, packet: Packet) -> None:
        self._note(packet)
        self._send(len(packet.data), packet.data)

    def _send(self, length: int, data: bytes) -> None:
        frame = ETHERNET_HEADER + struct.pack("!H", length) + data
        self.transport.write(struct.pack("!I", len(frame)) + frame)

    def _note(self, packet: Packet) -> None:
        self._watch(packet)
        if not self._file:
            return
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        size = 16 + len(packet.data)
        erf = struct.pack("<Q", seconds << 32 | (nanoseconds << 32) // 10**9)
        erf += struct.pack("!BBHHH", ERF_INFINIBAND, 4, size, 0, len(packet.data))
        self._file.write(struct.pack("<IIII", seconds, nanoseconds // 1000, size, size) + erf + packet.data)
