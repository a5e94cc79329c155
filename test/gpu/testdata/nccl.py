"""Ranks sum over NCCL, and the last one fails in the way that the argument names."""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

# NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
os.environ["NCCL_HOSTID"] = "host" + os.environ["RANK"]
os.environ["NCCL_SOCKET_IFNAME"] = "lo"


def fail(how: str, x: torch.Tensor) -> None:
    if how == "raise":
        raise ValueError("loss is not a number")
    if how == "memory":
        torch.empty(1 << 40, device="cuda")
    if how == "index":
        x[torch.tensor([len(x)], device="cuda")]
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "leave":
        os._exit(0)
    if how == "hang":
        time.sleep(300)


def main(how: str) -> None:
    dist.init_process_group("nccl", timeout=timedelta(seconds=15), device_id=torch.device("cuda", 0))
    last = dist.get_rank() == dist.get_world_size() - 1
    for step in range(6):
        x = torch.ones(1 << 20, device="cuda")
        if step == 3 and last and os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0":
            fail(how, x)
        dist.all_reduce(x)
        total = x[0].item()
    print(f"sum {total}")
    dist.destroy_process_group()


main(sys.argv[1])
