"""Run with a released xclust on the path: `python make_pickles.py FOLDER`."""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch

import xclust

X = np.array([[0.0, 1], [2, 1], [10, 0], [12, 0], [14, 0]])
TRUE, PRED = np.array(["a", "a", "b", "b", "b"]), np.array([5, 5, 5, 9, 9])


def used(table):
    table.scores()  # fills its cached parts, which are pickled too
    return table


states = []
objects = {
    "result": xclust.kmeans(X, 2, init=X[[0, 2]], callback=states.append),
    "state": states[0],
    "fitted": xclust.KMeans(2, init=X[[0, 2]]).fit(X),
    "partly fitted": xclust.KMeans(2, init=X[[0, 2]]).partial_fit(X[:3]).partial_fit(X[3:]),
    "dense table": used(xclust.contingency(TRUE, PRED)),
    "sparse table": used(xclust.contingency(TRUE, PRED) + xclust.contingency(["b"], [10**9])),
    "matching": xclust.match_labels(TRUE, PRED),
    "sweep": xclust.sweep_k(X, [2, 3], random_state=0),
}
scores, probe = xclust.torch.ClusteringScores(["accuracy"]), xclust.torch.KMeansProbe(2, random_state=0)
scores.update(torch.tensor(PRED), torch.tensor([0, 0, 1, 1, 1]))
probe.update(torch.tensor(X), torch.tensor([0, 0, 1, 1, 1]))
folder = Path(sys.argv[1])
(folder / "objects.pickle").write_bytes(pickle.dumps(objects))
(folder / "metrics.pickle").write_bytes(pickle.dumps([scores, probe]))
