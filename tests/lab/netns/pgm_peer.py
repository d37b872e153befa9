"""A ZeroMQ publisher or subscriber over PGM in UDP: pgm_peer.py send|receive ENDPOINT.

The publisher sends each line of its input. The subscriber prints what it gets, up to "end".
"""
import importlib
import sys


def main(role: str, endpoint: str) -> None:
    zmq = importlib.import_module("zmq")
    peer = zmq.Context().socket(zmq.PUB if role == "send" else zmq.SUB)
    # Repairs are on offer for a few dozen packets, so that a subscriber soon gives up on the ones that never come.
    peer.setsockopt(zmq.RATE, 4000)
    peer.setsockopt(zmq.RECOVERY_IVL, 100)
    if role != "send":
        peer.subscribe(b"")
    peer.connect(endpoint)
    if role == "send":
        for line in sys.stdin:
            peer.send_string(line.strip())
    else:
        while (message := peer.recv_string()) != "end":
            print(message, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
