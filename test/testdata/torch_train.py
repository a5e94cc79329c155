"""Trains a line with DDP, and resumes from the checkpoint that the first argument names.

With a second argument it goes on until a file of that name exists.
"""

import os
import socket
import sys
import time

import torch
import torch.distributed as dist


def main(checkpoint: str, until: str | None = None) -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    model, step = torch.nn.Linear(1, 1), 0
    if os.path.exists(checkpoint):
        weights, step = torch.load(checkpoint)
        model.load_state_dict(weights)
    ddp = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.2)
    first, done = step, torch.tensor([False])
    while not done:
        for step in range(step + 1, step + 21):
            x = torch.randn(16, 1)
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(ddp(x), 3 * x).backward()
            optimizer.step()
        if rank == 0:
            os.makedirs(os.path.dirname(checkpoint), exist_ok=True)
            torch.save((model.state_dict(), step), checkpoint + ".new")
            os.replace(checkpoint + ".new", checkpoint)
            done[0] = until is None or os.path.exists(until)
        dist.broadcast(done, 0)
        if step == first + 20:
            how = "resumed" if first else "began"
            print(f"rank {rank} of {size} on {socket.gethostname()} {how}, slope {model.weight.item():.0f}")
        time.sleep(0.2)
    dist.destroy_process_group()


main(*sys.argv[1:])
