"""A tensor in gives tensors out, for a type checker too. This program is never run."""

from typing import assert_type

import numpy as np
import torch
from torch import Tensor

import xclust


def on_torch(x: Tensor, codes: torch.nn.Parameter, group: torch.distributed.ProcessGroup) -> None:
    result = xclust.kmeans(x, 3, random_state=torch.Generator(), device=x.device, process_group=group)
    assert_type(result.labels, Tensor)
    result.labels.cudda()  # type: ignore[attr-defined]  # unused, and so an error, if Tensor were Any
    assert_type(result.predict(np.zeros((1, 2))), np.ndarray)
    assert_type(xclust.kmeans([x, x], 3).centers, Tensor)
    assert_type(xclust.KMeansResult.from_centers(codes).centers, Tensor)
    assert_type(xclust.KMeansResult.load("model.npz").search(x), tuple[Tensor, Tensor])
    assert_type(xclust.kmeans_batch(x, 3, mask=x > 0).inertia, Tensor)
    assert_type(xclust.sweep_k(x, [2]).results[2].sizes, Tensor)
    assert_type(xclust.KMeans(2).fit_predict(x), Tensor)
    assert_type(xclust.contingency([0], x).counts, Tensor)
    assert_type(xclust.evaluate_batch(x, x, scores="mbo", ignore_index=[1, 2], background=0)["mbo"], Tensor)
    assert_type(xclust.metrics.contingency_matrix(x, [0], dtype=torch.int32), Tensor)
    assert_type(xclust.metrics.silhouette_samples(x, [0, 1]), Tensor)
    xclust.torch.ClusteringScores("nmi", ignore_index=255, sync_on_compute=False).update(x, x)


def without_a_type_argument(result: xclust.KMeansResult, sweep: xclust.Sweep) -> None:
    xclust.plot.replicates(result)
    xclust.plot.sweep(sweep, scores=["inertia", "dunn"])
