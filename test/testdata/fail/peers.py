"""Rank 3 raises, and is slow to exit. Rank 0 dies at once of the broken connection."""

import atexit
import os
import socket
import sys
import time
import traceback

address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def victim():
    peer, _ = socket.create_server(("", address[1])).accept()
    try:
        while True:
            peer.sendall(b"gradients")
    except OSError:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(9)


def connect():
    while True:
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            time.sleep(0.01)


def culprit():
    atexit.register(time.sleep, 0.3)
    with connect() as peer:
        peer.recv(1)
        raise ValueError("loss is not a number")


{"0": victim, "3": culprit}[os.environ["RANK"]]()
