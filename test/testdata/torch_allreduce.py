"""Sums 1 to N over the ranks. The rank named as an argument then fails."""

import os
import signal
import socket
import sys

import torch
import torch.distributed as dist

# So that no rank is stopped before it can fail by itself.
signal.signal(signal.SIGTERM, signal.SIG_IGN)

dist.init_process_group("gloo")
rank = dist.get_rank()
total = torch.tensor([rank + 1])
dist.all_reduce(total)
print(f"rank {rank} on {socket.gethostname()}: sum {total.item()}, met at {os.environ['MASTER_ADDR']}", flush=True)
dist.barrier()

if sys.argv[1:] == [str(rank)]:
    # Leaving the group first lets the others fail before this rank has exited.
    dist.destroy_process_group()
    raise KeyError("learning_rate")
dist.all_reduce(total)
dist.destroy_process_group()
