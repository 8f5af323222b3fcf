"""Run with a released xclust on the path: `python make_stored.py FOLDER`.

It stores what users can, and notes in `contents.json` what that release itself reads from each thing.
"""

import inspect
import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from contents import contents

import xclust

X = np.array([[0.0, 1], [2, 1], [10, 0], [12, 0], [14, 0]])
FRAME, START = pd.DataFrame(X, columns=["width", "height"]), X[[0, 2]]
TRUE, PRED = np.array(["a", "a", "b", "b", "b"]), np.array([5, 5, 5, 9, 9])
CLASSES = torch.tensor([0, 0, 1, 1, 1])


def used(table):
    table.scores()  # fills its cached parts, which are pickled too
    return table


def write_models(folder):
    xclust.kmeans(X, 2, init=START).save(folder / "plain.npz")
    xclust.kmeans(FRAME, 2, init=START).save(folder / "frame.npz")
    xclust.kmeans(np.float32(X), 2, metric="cosine", n_init=3, random_state=0).save(folder / "cosine.npz")
    for name, flags in {"command": [], "standardized": ["--standardize"]}.items():
        with tempfile.TemporaryDirectory() as scratch:
            FRAME.to_csv(table := Path(scratch, "rows.csv"), index=False)
            arguments = ["fit", table, "-k", "2", "--seed", "0", "--out", Path(scratch, "out"), *flags]
            subprocess.run([sys.executable, "-m", "xclust", *arguments], check=True, cwd=scratch)
            shutil.copy(Path(scratch, "out", "model.npz"), folder / f"{name}.npz")


def objects(folder):
    states = []
    made = {
        "result": xclust.kmeans(X, 2, init=START, callback=states.append),
        "state": states[0],
        "result of a frame": xclust.kmeans(FRAME, 2, init=START),
        "fitted": xclust.KMeans(2, init=START).fit(X),
        "fitted to a frame": xclust.KMeans(2, init=START).fit(FRAME),
        "partly fitted": xclust.KMeans(2, init=START).partial_fit(X[:3]).partial_fit(X[3:]),
        "unfitted": xclust.KMeans(2, init=START, metric="cosine", max_iter=7),
        "dense table": used(xclust.contingency(TRUE, PRED)),
        "sparse table": used(xclust.contingency(TRUE, PRED) + xclust.contingency(["b"], [10**9])),
        "matching": xclust.match_labels(TRUE, PRED),
        "sweep": xclust.sweep_k(X, [2, 3], labels_true=TRUE, random_state=0),
    }
    if "standardize" in inspect.signature(xclust.KMeansResult.load).parameters:
        made["standardized"] = xclust.KMeansResult.load(folder / "standardized.npz", standardize=True)
    if "pinned" in inspect.signature(xclust.kmeans).parameters:
        made["pinned"] = xclust.kmeans(X, 2, pinned=[0, 0, 0, 1, 1], n_init=1)
    if hasattr(xclust, "kmeans_batch"):
        mask = np.arange(5) < [[5], [4]]
        made["batch"] = xclust.kmeans_batch([X, X], 2, init=[START, START[::-1]], mask=mask)
    return made


def torch_objects():
    rows, clusters = torch.tensor(X), torch.tensor(PRED)
    scores, probe = (
        xclust.torch.ClusteringScores(ignore_index=255),
        xclust.torch.KMeansProbe(2, random_state=0),
    )
    scores.update(clusters, CLASSES)
    scores.update(torch.tensor([5]), torch.tensor([255]))
    probe.update(rows[:2], CLASSES[:2])
    probe.update(rows[2:], CLASSES[2:])
    return {
        "scores": scores,
        "probe": probe,
        "result": xclust.kmeans(rows, 2, init=START),
        "partly fitted": xclust.KMeans(2, init=START).partial_fit(rows[:3]).partial_fit(rows[3:]),
        "table": used(xclust.contingency(CLASSES, clusters)),
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    write_models(folder)
    noted = {}
    for name, made in {"objects.pickle": objects(folder), "torch.pickle": torch_objects()}.items():
        (folder / name).write_bytes(pickle.dumps(made))
        noted[name] = {key: contents(value) for key, value in made.items()}
    noted["models"] = {
        path.name: contents(xclust.KMeansResult.load(path)) for path in sorted(folder.glob("*.npz"))
    }
    for method in ("predict", "transform"):  # these releases took standardised rows by default
        del noted["models"]["standardized.npz"][method]
    (folder / "contents.json").write_text(json.dumps(noted) + "\n")
