"""Runs in a guest: passes one SA message of three RMPP segments through the kernel's MAD layer.

Without an argument it receives and prints the length; given a peer's link-local GID it sends.
"""
import fcntl
import os
import socket
import struct
import sys

ENABLE_PKEY, REGISTER_AGENT = 0x1b03, 0xc01c1b01
SA_CLASS, SA_VERSION, GET_MULTI, MULTI_PATH_RECORD = 3, 2, 0x14, 0x3a
GSI_QKEY = 0x80010000
# The kernel matches an acknowledgement by its GRH, which RoCEv2 over IPv4 lacks.
LINK_LOCAL_GID_INDEX = 0
USER_HEADER = 64


def register(port: int) -> int:
    fcntl.ioctl(port, ENABLE_PKEY)
    request = bytearray(struct.pack("=I I12x BBB3xBx", 0, 1 << GET_MULTI, 1, SA_CLASS, SA_VERSION, 1))
    fcntl.ioctl(port, REGISTER_AGENT, request)
    return int.from_bytes(request[:4], "little")


def send(port: int, agent: int, peer: str) -> None:
    gid = socket.inet_pton(socket.AF_INET6, peer)
    route = struct.pack(">II4x4B16s12x", 1, GSI_QKEY, 1, LINK_LOCAL_GID_INDEX, 64, 0, gid)
    common = struct.pack(">4B4xQH6x", 1, SA_CLASS, SA_VERSION, GET_MULTI, 1, MULTI_PATH_RECORD)
    rmpp_and_sa = struct.pack(">3B29x", 1, 1, 1)
    os.write(port, struct.pack("=5I", agent, 0, 3000, 0, 0) + route + common + rmpp_and_sa + bytes(range(250)) * 2)


def main() -> None:
    port = os.open("/dev/infiniband/umad0", os.O_RDWR)
    agent = register(port)
    if len(sys.argv) > 1:
        send(port, agent, sys.argv[1])
    print("ready", flush=True)
    print(len(os.read(port, 4096)) - USER_HEADER)


if __name__ == "__main__":
    main()
