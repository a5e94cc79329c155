"""Trains a line with Lightning, once for each argument, which is its num_nodes."""

import sys

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


class Line(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return (self.slope - batch[0]).square().mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.5)


def fit(hosts: int) -> None:
    trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", devices=1, num_nodes=hosts, max_epochs=1, barebones=True)
    model = Line()
    # Each of two ranks sees one sample, and one step leads to their mean.
    trainer.fit(model, DataLoader(TensorDataset(torch.tensor([1.0, 5.0]))))
    print(f"rank {trainer.global_rank} of {trainer.world_size} on host {trainer.node_rank}: {model.slope.item()}")
    trainer.strategy.barrier()  # so that no rank fails before all have printed


for argument in sys.argv[1:]:
    fit(int(argument))
