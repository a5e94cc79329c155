"""Squares numbers in a pool that takes its size from the universe."""

import socket

from mpi4py.futures import MPIPoolExecutor


def square(n):
    return socket.gethostname(), n * n


if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        hosts, squares = zip(*pool.map(square, range(6)))
        print(f"{pool.num_workers} workers on {','.join(sorted(set(hosts)))}: {list(squares)}")
