"""Data-parallel training that resumes from its last checkpoint.

    golaunch -H node1,node2 --max-restarts 2 --spare-hosts node3 python train.py checkpoints

All hosts must see the checkpoint folder. However often the job is restarted,
two ranks end with the same weights, bit for bit.
"""

import hashlib
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 100
STEPS_PER_CHECKPOINT = 20


def batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return this rank's samples, which depend on the step and on no earlier state."""
    seed = step * dist.get_world_size() + dist.get_rank()
    x = torch.randn(64, 4, generator=torch.Generator().manual_seed(seed))
    return x, x.sin().sum(dim=1, keepdim=True)


def save(folder: Path, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    # The rename keeps a half-written file from passing for a checkpoint.
    draft = folder / f"{step:06}.draft"
    with draft.open("wb") as file:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, file)
        file.flush()
        os.fsync(file.fileno())
    draft.rename(draft.with_suffix(".pt"))
    print(f"saved step {step}", flush=True)


def resume(folder: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Load the last checkpoint, if there is one, and return the number of steps done."""
    last = max(folder.glob("*.pt"), default=None)
    if last is None:
        return 0
    state = torch.load(last)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return int(last.stem)


def main(folder: Path) -> None:
    dist.init_process_group("gloo")  # golaunch sets the variables that torchrun would
    leader = dist.get_rank() == 0
    folder.mkdir(exist_ok=True)

    torch.set_num_threads(1)  # so that sums keep their order on a host with more cores
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    done = resume(folder, model, optimizer)
    if leader:
        print(f"starting after step {done}", flush=True)

    parallel = DistributedDataParallel(model)
    for step in range(done + 1, STEPS + 1):
        x, y = batch(step)
        optimizer.zero_grad()
        nn.functional.mse_loss(parallel(x), y).backward()
        optimizer.step()
        if leader and step % STEPS_PER_CHECKPOINT == 0:
            save(folder, step, model, optimizer)

    if leader:
        x, y = batch(0)
        weights = nn.utils.parameters_to_vector(model.parameters()).tolist()
        digest = hashlib.sha256(repr(weights).encode()).hexdigest()[:16]
        print(f"loss {nn.functional.mse_loss(model(x), y).item():.4f}, weights {digest}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
