"""A worker in Python. An exception ends it, as it would one whose state is then in doubt."""

import math
import os
import socket
from urllib.parse import parse_qs, urlsplit


def answer(target: str) -> str:
    x = float(parse_qs(urlsplit(target).query).get("x", ["0"])[0])
    return f"{math.sqrt(x):.3f} from rank {os.environ['GOLAUNCH_RANK']}, pid {os.getpid()}\n"


def main() -> None:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(os.environ["GOLAUNCH_SOCKET"])
        listener.listen()
        while True:
            conn, _ = listener.accept()
            try:
                with conn, conn.makefile() as request:
                    lines = list(iter(lambda: request.readline().strip(), ""))
                    if lines:
                        body = answer(lines[0].split()[1])
                        conn.sendall(f"HTTP/1.0 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            except ConnectionError:
                pass  # the client has given up


main()
