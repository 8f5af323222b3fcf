"""Merge each image's ink into four tokens inside a compiled model, and train it to tell digits apart."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import xclust


class MergeTokens(nn.Module):
    """From (B, n, d) tokens to the (B, k, d) means of their clusters, and each one's (B, k, 1) size."""

    def __init__(self, k):
        super().__init__()
        self.k = k

    def forward(self, tokens, mask):
        batch = xclust.kmeans_batch(tokens, self.k, mask=mask, max_iter=5, random_state=0)
        # `batch.centers` has no gradient, so take the means again. The label -1 matches no cluster.
        members = batch.labels[:, None, :] == torch.arange(self.k, device=tokens.device)[:, None]
        sizes = batch.sizes[:, :, None]
        return members.to(tokens.dtype) @ tokens / sizes.clamp(min=1), sizes


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.places, self.merge = nn.Parameter(torch.randn(64, 32)), MergeTokens(4)
        self.body, self.head = nn.Sequential(nn.Linear(32, 64), nn.ReLU()), nn.Linear(64, 10)

    def forward(self, pixels):
        merged, sizes = self.merge(pixels[:, :, None] * self.places, pixels > 0)
        return self.head((self.body(merged) * sizes).sum(dim=1) / sizes.sum(dim=1))


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
pixels, digits = (torch.tensor(part[:1792], device=device) for part in load_digits(return_X_y=True))
model = torch.compile(
    Classifier().to(device), backend="eager"
)  # any backend does; this needs no C++ compiler
optimizer = torch.optim.Adam(model.parameters(), lr=3e-2)

for epoch in range(2):
    predictions = []
    for x, target in zip((pixels.float() / 16).split(64), digits.split(64), strict=True):
        logits = model(x)
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, target).backward()
        optimizer.step()
        predictions.append(logits.argmax(dim=1))
    print(f"epoch {epoch}: NMI {xclust.evaluate(digits, torch.cat(predictions))['nmi']:.3f}")
