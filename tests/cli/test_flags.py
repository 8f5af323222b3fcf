"""The flags that finish a job: what goes beside the labels, how to fit, and what to score."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.cluster import KMeans

import xclust

FIT = ("-k", 3, "--seed", 0)


def test_ids_with_their_cluster_and_distance_and_a_report(command, iris):
    pytest.importorskip("pyarrow")
    pytest.importorskip("matplotlib")
    x, ids = iris.iloc[:, :4].to_numpy(), 2**60 + np.arange(150) * 7
    pd.DataFrame({"key": ids, "text": [f"No. {i}, seen" for i in range(150)], "v": list(x)}).to_parquet(
        "a.parquet"
    )
    command.ok(
        "fit",
        "a.parquet",
        *FIT,
        "--keep",
        "key,text",
        "--distance",
        "--out",
        "o",
        "--report",
        "a.html",
        "--text",
        "text",
    )
    found, distances = pd.read_csv("o/labels.csv"), cdist(x, pd.read_csv("o/centers.csv"))
    assert list(found) == ["key", "text", "cluster", "distance"]
    assert (found.key.tolist(), found.text[3]) == (ids.tolist(), "No. 3, seen")
    np.testing.assert_array_equal(found.cluster, distances.argmin(axis=1))
    np.testing.assert_allclose(found.distance, distances.min(axis=1))
    assert f"No. {distances[:, 0].argmin()}, seen" in Path("a.html").read_text(encoding="utf-8")
    iris.species.to_csv("true.csv", index=False)
    assert command.json("score", "true.csv", "o/labels.csv")["scores"]["accuracy"] == 134 / 150


def test_kept_text_is_as_written_and_stays_text(command):
    cells = ["007", "1.50", "-4", "NA", "", 'a "b",\nc', "=1+1", "\t@x", "\x1b[2J"]
    pd.DataFrame({"cluster": cells, "=v": np.arange(9) / 2}).to_csv("a.csv", index=False)
    command.ok("fit", "a.csv", "-k", 1, "--keep", "cluster", "--out", "o")
    with open("o/labels.csv", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == [
            "input_cluster",
            *cells[:6],
            "'=1+1",
            "'\t@x",
            "\\x1b[2J",
        ]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_nearest_centres(command, iris, iris_csv, metric):
    command.ok("fit", iris_csv, *FIT, "--metric", metric, "--out", "o")
    distances = cdist(iris.iloc[:, :4], pd.read_csv("o/centers.csv"), metric)
    Path("top.csv").write_text(command.ok("predict", "o", iris_csv, "--top", 2, "--keep", "species").out)
    found = pd.read_csv("top.csv")
    assert list(found) == ["species", "cluster", "distance", "cluster_2", "distance_2"]
    np.testing.assert_array_equal(found[["cluster", "cluster_2"]], np.argsort(distances)[:, :2])
    np.testing.assert_allclose(found[["distance", "distance_2"]], np.sort(distances)[:, :2])
    assert (
        command.json("predict", "o", iris_csv, "--distance")["nearest"]
        == found[["cluster"]].to_numpy().tolist()
    )
    assert "more than the 3 centres" in command.error("predict", "o", iris_csv, "--top", 4)


@pytest.mark.parametrize(
    "options",
    [{"max_iter": 0}, {"tol": 0.5}, {"init": "random", "max_iter": 1}, {"refine": True}, {"train_size": 20}],
    ids=lambda options: next(iter(options)),
)
def test_a_flag_is_the_keyword_of_its_name(command, iris, iris_csv, options):
    flags = [f"--{key.replace('_', '-')}={value}".removesuffix("=True") for key, value in options.items()]
    expected, plain = (
        xclust.kmeans(iris.iloc[:, :4], 7, n_init=1, random_state=0, **own).inertia for own in (options, {})
    )
    assert expected != plain
    flags += ["-k", 7, "--seed", 0, "--n-init", 1]
    assert command.json("fit", iris_csv, *flags)["inertia"] == expected
    assert command.json("sweep", iris_csv, *flags)["rows"][0]["inertia"] == expected


def test_bounds_on_size_and_distances_to_centres_that_are_not_the_nearest(command, iris, iris_csv):
    fit = command.json(
        "fit", iris_csv, "-k", 4, "--size-min", 37, "--size-max", 38, "--distance", "--out", "o"
    )
    assert sorted(fit["sizes"]) == [37, 37, 38, 38]
    rows, centers = pd.read_csv("o/labels.csv"), pd.read_csv("o/centers.csv").to_numpy()
    offsets = iris.iloc[:, :4].to_numpy() - centers[rows["cluster"]]
    np.testing.assert_allclose(rows["distance"], np.linalg.norm(offsets, axis=1))


def test_starting_from_a_file_of_centres(command, iris, iris_csv):
    x = iris.iloc[:, :4]
    x.iloc[:3, ::-1].to_csv("starts.csv", index=False)
    fit = command.json("fit", iris_csv, "-k", 3, "--init", "starts.csv", "--tol", 0)
    assert fit["inertia"] == pytest.approx(KMeans(3, init=x[:3], tol=0).fit(x).inertia_)


@pytest.mark.parametrize("file", ["iris.csv", "a.npy"])
def test_starting_from_an_earlier_run(command, iris, iris_csv, file):
    np.save("a.npy", iris.iloc[:, :4])
    first = command.json("fit", file, *FIT, "--standardize", "--out", "o")
    for start in ("o", "o/centers.csv"):
        again = command.json("fit", file, "-k", 3, "--standardize", "--init", start, "--max-iter", 0)
        assert (again["sizes"], again["inertia"]) == (first["sizes"], pytest.approx(first["inertia"]))


@pytest.mark.parametrize(("text", "ks"), [("8,2,4", [2, 4, 8]), ("2:9:3", [2, 5, 8]), ("2:3, 7", [2, 3, 7])])
def test_lists_and_steps_of_k(command, iris_csv, text, ks):
    assert [row["k"] for row in command.json("sweep", iris_csv, "-k", text, "--n-init", 1)["rows"]] == ks


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock", "correlation"])
def test_score_by_the_rows_alone(command, iris, iris_csv, metric):
    arguments = ("score", "species", "--data", iris_csv, "--metric", metric)
    scored, expected = (
        command.json(*arguments),
        metrics.silhouette_score(iris.iloc[:, :4], iris.species, metric=metric),
    )
    assert scored["scores"]["silhouette"] == pytest.approx(expected)
    assert "accuracy" not in scored["scores"]
    assert f"{expected:.4f}" in command.ok(*arguments).out


def test_a_model_from_python_finds_its_columns_by_name(command, iris):
    result = xclust.kmeans(iris.iloc[:, :4], 3, random_state=0)
    result.save("model")
    iris.iloc[:, ::-1].to_csv("turned.csv")
    assert command.json("predict", "model", "turned.csv")["labels"] == result.labels.tolist()
