import re
import runpy
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn import metrics

import xclust

EXAMPLES = Path(__file__).parents[1] / "examples"
# What each needs, and an NMI that shuffled labels, at under 0.2 on these data, come nowhere near.
NEEDS = {
    "training_loop.py": (["torchmetrics"], 0.5),
    "deep_cluster.py": (["torch"], 0.5),
    "lightning_module.py": (["lightning"], 0.5),
    "sentence_embeddings.py": ([], 0.75),
    "token_merging.py": (["torch"], 0.5),
    "quantisation.py": ([], 0.6),
    "category_discovery.py": ([], 0.7),
    "vq_autoencoder.py": (["torchmetrics"], 0.5),
    "semantic_ids.py": (["torchmetrics"], 0.6),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example_finds_clusters(name, data_file, tmp_path, monkeypatch, capsys):
    modules, least = NEEDS[name]
    for module in modules:
        pytest.importorskip(module)
    on_sentences = name in ("sentence_embeddings.py", "semantic_ids.py")
    arguments = [str(data_file("banking77_minilm.npz"))] if on_sentences else []
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    monkeypatch.chdir(tmp_path)
    sanity_check = pytest.warns(UserWarning, match="has 128 rows, fewer than n_clusters=150")
    with sanity_check if name == "lightning_module.py" else nullcontext():
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    scored = 2 if name == "quantisation.py" else 1  # the others print one for each epoch
    assert min(map(float, re.findall(r"NMI ([\d.]+)", capsys.readouterr().out)[-scored:])) > least


def test_the_lightning_example_scores_each_row_once_on_two_ranks():
    pytest.importorskip("lightning")
    head = runpy.run_path(str(EXAMPLES / "lightning_module.py"))["ClusteringHead"]
    ranks = [
        SimpleNamespace(data=range(5), global_rank=r, trainer=SimpleNamespace(world_size=2)) for r in (0, 1)
    ]
    seen = [int(row) for rank in ranks for batch in head.val_dataloader(rank) for row in batch]
    assert sorted(seen) == [0, 1, 2, 3, 4]


def expected_scores(true, pred):
    table = metrics.cluster.contingency_matrix(true, pred)
    return {
        "accuracy": table[linear_sum_assignment(table, maximize=True)].sum() / len(true),
        "nmi": metrics.normalized_mutual_info_score(true, pred),
        "ari": metrics.adjusted_rand_score(true, pred),
    }


@pytest.mark.slow
def test_scoring_a_training_loop_is_exact_and_leaves_its_weights_alone(mnist):
    pytest.importorskip("torchmetrics")
    import torch
    from torch import nn

    images, digits = mnist("t10k")
    x, y = torch.tensor(images[:4000] / np.float32(255)), torch.tensor(digits[:4000])

    def train(scored):
        torch.manual_seed(0)
        body, head = nn.Sequential(nn.Linear(784, 32), nn.ReLU(), nn.Dropout(0.1)), nn.Linear(32, 10)
        weights = [*body.parameters(), *head.parameters()]
        optimizer = torch.optim.Adam(weights, lr=3e-3)
        if scored:
            scores = xclust.torch.ClusteringScores(["accuracy", "nmi", "ari"])
            probe = xclust.torch.KMeansProbe(10, n_init=2, random_state=0)
        for _ in range(3):
            order, preds, embeddings = torch.randperm(len(x)), [], []
            for batch in order.split(250):
                with torch.autocast("cpu", torch.bfloat16):
                    hidden = body(x[batch])
                    logits = head(hidden)
                    loss = nn.functional.cross_entropy(logits, y[batch])
                    if scored:
                        scores.update(logits.argmax(dim=1), y[batch])
                        probe.update(hidden, y[batch])
                        preds.append(logits.argmax(dim=1))
                        embeddings.append(hidden.detach())
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            if scored:
                with torch.autocast("cpu", torch.bfloat16):
                    logged = [metric.compute() for metric in (scores, probe)]
                clusters = xclust.kmeans(torch.cat(embeddings), 10, n_init=2, random_state=0).labels
                for found, labels in zip(logged, (torch.cat(preds), clusters), strict=True):
                    expected = expected_scores(y[order].numpy(), labels.numpy())
                    assert {key: float(found[key]) for key in expected} == pytest.approx(expected, rel=1e-12)
                scores.reset()
                probe.reset()
        return weights

    assert all(map(torch.equal, train(scored=True), train(scored=False)))
