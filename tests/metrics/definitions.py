"""Scores straight from their definitions, or from scikit-learn and SciPy, to compare against."""

import itertools

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn import metrics


def labellings(seed, n, classes, clusters, agreement=0.5):
    """True labels, and predicted ones that follow them on about `agreement` of the rows."""
    rng = np.random.default_rng(seed)
    true = rng.integers(classes, size=n)
    follows = rng.permutation(max(classes, clusters))[true] % clusters
    return true, np.where(rng.random(n) < agreement, follows, rng.integers(clusters, size=n))


def blobs(centres, m=200, sd=0.1, d=8, dtype="float32"):
    """`m` normal rows about each point (c, ..., c), and their labels."""
    labels = np.repeat(np.arange(len(centres)), m)
    noise = np.random.default_rng(0).normal(scale=sd, size=(len(labels), d))
    return (np.asarray(centres)[labels, None] + noise).astype(dtype), labels


def solver_accuracy(true, pred):
    table = metrics.cluster.contingency_matrix(true, pred)
    return table[linear_sum_assignment(table, maximize=True)].sum() / len(true)


def best_of_all_matchings(true, pred):
    """Accuracy and matched IoU, by trying every matching."""
    table = metrics.cluster.contingency_matrix(true, pred)
    iou = table / (table.sum(axis=1, keepdims=True) + table.sum(axis=0) - table)
    classes, size = len(table), max(table.shape)
    table, iou = (np.pad(each, [(0, size - length) for length in each.shape]) for each in (table, iou))
    rows = np.arange(size)
    hits, total = max((table[rows, p].sum(), iou[rows, p].sum()) for p in itertools.permutations(rows))
    return hits / len(true), total / classes


def external(true, pred):
    """Every external score but matched IoU."""
    (_, only_pred), (only_true, both) = metrics.cluster.pair_confusion_matrix(true, pred)
    return {
        "accuracy": solver_accuracy(true, pred),
        "purity": metrics.cluster.contingency_matrix(true, pred).max(axis=0).sum() / len(true),
        "nmi": metrics.normalized_mutual_info_score(true, pred),
        "ami": metrics.adjusted_mutual_info_score(true, pred),
        "mi": metrics.mutual_info_score(true, pred),
        "homogeneity": metrics.homogeneity_score(true, pred),
        "completeness": metrics.completeness_score(true, pred),
        "v_measure": metrics.v_measure_score(true, pred),
        "rand": metrics.rand_score(true, pred),
        "ari": metrics.adjusted_rand_score(true, pred),
        "fmi": metrics.fowlkes_mallows_score(true, pred),
        "jaccard": both / (both + only_true + only_pred) if only_true or only_pred else 1.0,
    }


def masks():
    """Two usual samples, one of only classes 0, 4 and 5, then a perfect, flat, merged and tiny one."""
    true, pred = (labels.reshape(7, 6, 8) for labels in labellings(0, 7 * 48, 6, 5))
    true[2], pred[3], true[4], pred[4], pred[5] = np.resize([0, 4, 5], (6, 8)), 5 - true[3], 2, 1, 3
    true[6] = np.where(np.arange(48).reshape(6, 8) == 20, 3, 0)
    return true, pred


def of_sample(true, pred, ignore_index=(), background=None):
    """Every external score, with overlaps taken from the masks themselves. None without a row to score."""
    exists = ~np.isin(true, ignore_index)
    true, pred = true[exists], pred[exists]
    if not (scored := true != background).any():
        return None
    classes, clusters = true == np.unique(true[scored])[:, None], pred == np.unique(pred)[:, None]
    shared = (classes[:, None] & clusters).sum(axis=2)
    iou = shared / (classes[:, None] | clusters).sum(axis=2)
    rows, size = np.arange(len(iou)), max(iou.shape)
    shared, iou = (np.pad(each, [(0, 0), (0, size - each.shape[1])]) for each in (shared, iou))
    matchings = np.array(list(itertools.permutations(range(size), len(rows))))
    _, total = max(zip(shared[rows, matchings].sum(axis=1), iou[rows, matchings].sum(axis=1), strict=True))
    return external(true[scored], pred[scored]) | {"miou": total / len(rows), "mbo": iou.max(axis=1).mean()}


def distances(x, metric):
    """All distances by direct differences in float64."""
    x = np.asarray(x, np.float64)
    if metric != "cosine":
        return cdist(x, x, metric)
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    return cdist(unit, unit, "sqeuclidean") / 2


def silhouettes(x, labels, metric="euclidean"):
    return metrics.silhouette_samples(distances(x, metric), labels, metric="precomputed")


def internal(x, labels, metric="euclidean"):
    """Every internal index."""
    x, labels = np.asarray(x, np.float64), np.asarray(labels)
    groups = [x[labels == label] for label in np.unique(labels)]
    means = np.array([group.mean(axis=0) for group in groups])
    gaps = cdist(means, means) + np.diag(np.full(len(means), np.inf))
    radii = [np.linalg.norm(group - mean, axis=1) for group, mean in zip(groups, means, strict=True)]

    def davies_bouldin(scatter):
        return (np.add.outer(scatter, scatter) / gaps).max(axis=1).mean()

    between = np.square(means - x.mean(axis=0)).sum(axis=1) @ [len(group) for group in groups]
    within = np.square(np.concatenate(radii)).sum()
    every, same = distances(x, metric), labels[:, None] == labels
    return {
        "davies_bouldin": davies_bouldin([radius.mean() for radius in radii]),
        "calinski_harabasz": between / (len(groups) - 1) / (within / (len(x) - len(groups))),
        "silhouette": metrics.silhouette_score(every, labels, metric="precomputed"),
        "dunn": every[~same].min() / every[same].max(),
        "davies_bouldin_pairwise": davies_bouldin(
            [cdist(group, group).sum() / max(1, len(group) * (len(group) - 1)) for group in groups]
        ),
    }
