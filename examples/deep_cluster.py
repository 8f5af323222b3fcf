"""Alternate k-means on a network's features with training on the clusters, as DeepCluster does.

Each fit starts from the last labels. So clusters keep their numbers however far the features move, and the
classifier on top need not be reset.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

import xclust

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
pixels, digits = load_digits(return_X_y=True)
x = torch.tensor(pixels / 16 - pixels.mean(axis=0) / 16, dtype=torch.float32, device=device)

encoder = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64)).to(device)
classifier = nn.Linear(64, 10).to(device)
optimizer = torch.optim.Adam([*encoder.parameters(), *classifier.parameters()], lr=1e-3)

init = "auto"
for epoch in range(6):
    result = xclust.kmeans(encoder(x), 10, init=init, metric="cosine", random_state=0)
    init = result.labels

    for batch in torch.randperm(len(x), device=device).split(128):
        noisy = x[batch] + 0.3 * torch.randn_like(x[batch])
        loss = nn.functional.cross_entropy(classifier(encoder(noisy)), result.labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    accuracy, nmi = xclust.evaluate(digits, result.labels, scores=["accuracy", "nmi"]).values()
    print(f"epoch {epoch}: {result.n_iter} iterations, accuracy {accuracy:.3f}, NMI {nmi:.3f}")
