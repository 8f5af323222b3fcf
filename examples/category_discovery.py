"""Category discovery on digits: half the rows of five classes are labelled, and five classes are new."""

import numpy as np
from sklearn.datasets import load_digits

import xclust

x, digits = load_digits(return_X_y=True)
old = digits < 5
labelled = old & (np.random.default_rng(0).random(len(x)) < 0.5)

for name, pinned in {"plain": None, "pinned": np.where(labelled, digits, -1)}.items():
    labels = xclust.kmeans(x, 10, pinned=pinned, random_state=0).labels
    # One matching, on all unlabelled rows, serves the three scores.
    mapping = xclust.match_labels(digits[~labelled], labels[~labelled]).mapping
    right = np.array([mapping.get(label) for label in labels.tolist()]) == digits
    parts = {"old": old & ~labelled, "new": ~old, "all": ~labelled}
    accuracies = ", ".join(f"{part} {right[rows].mean():.3f}" for part, rows in parts.items())
    nmi = xclust.metrics.normalized_mutual_info_score(digits[~labelled], labels[~labelled])
    print(f"{name}: accuracy on {accuracies}; NMI {nmi:.3f}")
