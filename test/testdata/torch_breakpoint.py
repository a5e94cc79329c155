"""Stops rank 1 in pdb, where a test changes what it adds to the sum."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.breakpoint(rank=1)
dist.all_reduce(total)
print(f"rank {dist.get_rank()}: sum {total.item()}", flush=True)
dist.destroy_process_group()
