"""What this version pickles names public classes only, so that no later move of a module can break it."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest

import xclust
from tests.released.contents import contents
from tests.released.test_released import FLIPPED, SECOND, X, unpickled

FRAME = pd.DataFrame(X, columns=["width", "height"])
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def named_by(value):
    """The classes and functions of xclust in a pickle. Protocol 2 spells each one out in a single opcode."""
    found = (name for code, name, _ in pickletools.genops(pickle.dumps(value, 2)) if code.name == "GLOBAL")
    return {name.replace(" ", ".") for name in found if name.startswith("xclust")}


def classes_of(module):
    return {f"{module.__name__}.{name}" for name in module.__all__ if isinstance(getattr(module, name), type)}


def test_the_classes_of_xclust():
    states, tables = [], [xclust.contingency([0, 0, 1], [5, 9, last]) for last in (9, 10**9)]
    for table in tables:
        table.scores()  # fills its caches
    made = [
        xclust.kmeans(FRAME, 2, callback=states.append),
        states[0],
        xclust.KMeansResult.load(SECOND / "standardized.npz"),
        xclust.KMeans(2).partial_fit(pd.DataFrame(X, columns=[2020, 2021])).partial_fit(X),
        xclust.kmeans_batch([FRAME, FRAME], 2),
        xclust.sweep_k(X, [2]),
        xclust.match_labels(["a", "b"], [9, 5]),
        *tables,
        *unpickled(SECOND).values(),
    ]
    before = [contents(value) for value in made]  # queries must leave nothing private behind either
    assert named_by(made) == classes_of(xclust)
    assert [contents(value) for value in pickle.loads(pickle.dumps(made))] == before


def test_a_batch_keeps_its_columns():
    batch = pickle.loads(pickle.dumps(xclust.kmeans_batch([FRAME, FRAME], 2, init=[X[[0, 2]]] * 2)))
    assert batch.predict([FLIPPED, FRAME]).tolist() == [[0, 0, 1, 1, 1]] * 2


def test_the_classes_of_xclust_torch():
    pytest.importorskip("torchmetrics")
    scores, probe = xclust.torch.ClusteringScores(), xclust.torch.KMeansProbe(2, random_state=0)
    scores.update([0, 1], [1, 0])
    probe.update(FRAME, [0, 0, 1, 1, 1])
    quantizers = xclust.torch.VectorQuantizer(2, 2), xclust.torch.ResidualQuantizer(2, 2, 2)
    assert named_by([scores, probe, *quantizers]) == classes_of(xclust.torch)
    probe = pickle.loads(pickle.dumps(probe))
    probe.update(FLIPPED, [0, 0, 1, 1, 1])
    np.testing.assert_array_equal(probe.embeddings[1], X)
