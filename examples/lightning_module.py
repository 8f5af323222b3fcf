"""Score a clustering head in Lightning. It learns without labels, by redrawing a digit from its cluster."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import xclust.torch


class ClusteringHead(lightning.LightningModule):
    def __init__(self, data):
        super().__init__()
        self.data = data
        self.network = nn.Linear(64, 10)
        self.prototypes = nn.Linear(10, 64, bias=False)
        self.scores = xclust.torch.ClusteringScores(["accuracy", "nmi", "ari"])
        # The sanity check shows it 128 rows, fewer than its clusters: it warns, and its scores are NaN.
        self.probe = xclust.torch.KMeansProbe(150, n_init=1, random_state=0)

    def train_dataloader(self):
        # Training needs as many batches on every rank, so this sampler repeats a few rows.
        sampler = DistributedSampler(self.data, self.trainer.world_size, self.global_rank)
        return DataLoader(self.data, 128, sampler=sampler)

    def val_dataloader(self):
        # Repeated rows would count twice in the scores, and the metrics allow uneven ranks.
        own_rows = range(self.global_rank, len(self.data), self.trainer.world_size)
        return DataLoader(self.data, 64, sampler=own_rows)

    def training_step(self, batch):
        x, _ = batch
        clusters = nn.functional.gumbel_softmax(self.network(x))
        return nn.functional.mse_loss(self.prototypes(clusters), x)

    def validation_step(self, batch):
        x, target = batch
        logits = self.network(x)
        self.scores.update(logits.argmax(dim=1), target)
        self.probe.update(logits, target)

    def on_validation_epoch_end(self):
        self.log_dict(self.scores.compute())
        self.log("probe_purity", self.probe.compute()["purity"])
        self.scores.reset()
        self.probe.reset()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=2e-2)


if __name__ == "__main__":
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    x = torch.tensor(pixels / 16 - pixels.mean(axis=0) / 16, dtype=torch.float32)
    data = TensorDataset(x, torch.tensor(digits))
    trainer = lightning.Trainer(
        max_epochs=15,
        devices=1,
        use_distributed_sampler=False,  # with more devices, Lightning's own would pad the validation rows
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(ClusteringHead(data))
    logged = trainer.callback_metrics
    print("accuracy {accuracy:.3f}, NMI {nmi:.3f}, probe's purity {probe_purity:.3f}".format(**logged))
