import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.preprocessing import StandardScaler, normalize

import xclust
from xclust import _cli
from xclust._cli.jobs import fit as fit_job
from xclust._cli.jobs import shared

FIT = ("-k", 3, "--seed", 0)


def written_labels(directory="out"):
    return pd.read_csv(f"{directory}/labels.csv").cluster.tolist()


def test_the_embedded_digits_are_those_of_uci():
    with np.load(Path(_cli.__file__).with_name("digits.npz")) as embedded:
        np.testing.assert_array_equal(embedded["images"], load_digits().images)
        np.testing.assert_array_equal(embedded["digit"], load_digits().target)


def test_demo(command):
    demo = command.json("demo")
    assert demo["inertia"] < 1.005 * KMeans(10, n_init=10, random_state=0).fit(load_digits().data).inertia_
    assert demo["scores"]["accuracy"] == pytest.approx(0.79, abs=0.01)
    assert sorted(demo["mapping"].values()) == list(range(10))
    text = command.ok("demo").out
    for part in ("CC BY 4.0", "backend: NumPy", "path: ", "Matched class", f"{demo['scores']['nmi']:.4f}"):
        assert part in text


def test_iris(command, data_file, reference):
    best = reference["kmeans"]["iris"]["best"]
    fit = command.json("fit", data_file("iris.data"), *FIT, "--labels", -1)
    assert list(fit) == ["inertia", "n_iter", "sizes", "mapping", "scores", "converged"]
    assert fit["inertia"] == pytest.approx(best["inertia"], rel=1e-12)
    sizes = {name: fit["sizes"][int(cluster)] for cluster, name in fit["mapping"].items()}
    assert sizes == {"Iris-setosa": 50, "Iris-versicolor": 62, "Iris-virginica": 38}
    text = command.ok("fit", data_file("iris.data"), *FIT, "--labels", -1).out
    assert "78.9408" in text
    assert "134/150" in text


@pytest.mark.slow
def test_mnist_from_matlab(command, data_file):
    fit = command.json(
        "fit", data_file("mnist3000.mat"), "-k", 10, "--n-init", 50, "--labels", "Y", "--seed", 0
    )
    assert fit["inertia"] < 7.552e9
    assert 0.45 < fit["scores"]["accuracy"] < 0.6
    assert sorted(fit["mapping"].values()) == list(range(1, 11))


@pytest.mark.parametrize(("kernels", "path"), [("portable", "portable"), ("fused", "fused (numba)")])
def test_fit_names_its_path(command, iris_csv, kernels, path):
    if kernels == "fused":
        pytest.importorskip("numba")
    with xclust.use_kernels(kernels):
        assert f"path: {path}\n" in command.ok("fit", iris_csv, *FIT).err


def test_out_holds_labels_centres_scores_and_model(command, iris, iris_csv):
    fit = command.json("fit", iris_csv, *FIT, "--labels", "species", "--standardize", "--out", "a/b")
    assert sorted(os.listdir("a/b")) == [
        "centers.csv",
        "labels.csv",
        "model.npz",
        "row_order.json",
        "scores.json",
    ]
    assert json.loads(Path("a/b/scores.json").read_text()) == fit
    labels, features = written_labels("a/b"), iris.drop(columns="species")
    pd.testing.assert_frame_equal(pd.read_csv("a/b/centers.csv"), features.groupby(np.array(labels)).mean())
    scaled, centers = (
        StandardScaler().fit_transform(features),
        xclust.KMeansResult.load("a/b/model.npz", standardize=False).centers,
    )
    distances = cdist(scaled, centers, "sqeuclidean")
    assert labels == distances.argmin(axis=1).tolist()
    assert fit["inertia"] == pytest.approx(distances.min(axis=1).sum())
    assert fit["scores"]["ari"] == pytest.approx(metrics.adjusted_rand_score(iris.species, labels))
    assert fit["scores"]["davies_bouldin"] == pytest.approx(metrics.davies_bouldin_score(scaled, labels))


def test_standardizing_leaves_a_constant_column_without_weight(command, iris):
    iris.assign(constant=0.1).to_csv("a.csv", index=False)
    assert command.json("fit", "a.csv", "-k", 1, "--standardize")["inertia"] == pytest.approx(150 * 4)


@pytest.mark.parametrize("flags", [(), ("--standardize",), ("--metric", "cosine"), ("--features", "3,1")])
def test_predict_gives_the_labels_of_the_fit_in_any_column_order(command, iris, iris_csv, flags):
    command.ok("fit", iris_csv, *FIT, "--out", "out", *flags)
    iris.iloc[40:, ::-1].rename(columns=str.upper).assign(extra=7.5).to_csv("new.csv", sep=";", decimal=",")
    assert command.json("predict", "out/model.npz", "new.csv")["labels"] == written_labels()[40:]
    assert command.ok("predict", "out", iris_csv).out.split() == list(map(str, written_labels()))
    command.ok("predict", "out", iris_csv, "--out", "again")
    assert written_labels("again") == written_labels()


def test_predict_without_headers(command, iris):
    table = np.column_stack([np.arange(150) // 50, iris.iloc[:, :4]])
    np.savetxt("a.txt", table)
    np.save("a.npy", table)
    np.save("features.npy", table[:, 1:])
    fit = command.json("fit", "a.txt", *FIT, "--labels", 0, "--out", "out")
    for file in ("a.txt", "a.npy", "features.npy"):
        assert command.json("predict", "out", file)["labels"] == written_labels()
    scores = command.json("predict", "out", "a.txt", "--labels", 0)["scores"]
    assert scores["accuracy"] == fit["scores"]["accuracy"] == 134 / 150


def test_predict_takes_a_model_saved_from_python(command, iris, iris_csv):
    result = xclust.kmeans(iris.iloc[:, :4], 3)
    result.save("model")
    assert command.json("predict", "model", iris_csv)["labels"] == result.labels.tolist()


def test_predict_refuses_other_columns(command, iris, iris_csv):
    command.ok("fit", iris_csv, *FIT, "--out", "out")
    iris.rename(columns={"petal width": "height"}).to_csv("new.csv")
    assert "lacks the model's column 'petal width'" in command.error("predict", "out", "new.csv")
    np.save("narrow.npy", np.ones((5, 3)))
    assert "has 4 features" in command.error("predict", "out", "narrow.npy")
    assert "not an xclust model" in command.error("predict", iris_csv, iris_csv)


TRUE, PRED = list("abaaaaabbbbcaaccc"), [1] * 6 + [2] * 6 + [3] * 5


@pytest.mark.parametrize("true_header", ["", "class\n", "Survey\n\nclass\n", "# exported\n"])
@pytest.mark.parametrize("pred_header", ["", "cluster\n"])
def test_score_two_files(command, true_header, pred_header):
    Path("t.txt").write_text(true_header + "\n".join(TRUE))
    Path("p.csv").write_text(pred_header + "\n".join(map(str, PRED)))
    scored = command.json("score", "t.txt", "p.csv")
    assert scored["mapping"] == {"1": "a", "2": "b", "3": "c"}
    assert scored["scores"]["ari"] == pytest.approx(60 / 247)
    assert "12/17" in command.ok("score", "t.txt", "p.csv").out


def test_a_first_label_that_never_recurs_is_not_lost(command):
    Path("t.txt").write_text("rare\na\na\nb\nb\n")
    np.save("p.npy", [0, 1, 1, 2, 2])
    assert command.json("score", "t.txt", "p.npy")["mapping"] == {"0": "rare", "1": "a", "2": "b"}
    assert command.json("score", "p.npy", "t.txt")["mapping"] == {"rare": 0, "a": 1, "b": 2}


def test_score_columns_with_data(command, iris):
    x, pred = iris.iloc[:, :4], np.arange(150) // 40
    iris.assign(pred=pred).to_csv("a.csv", index=False)
    table = metrics.cluster.contingency_matrix(iris.species, pred)
    for arguments in (("species", "-1"), ("a.csv:species", "a.csv:pred")):
        scores = command.json("score", *arguments, "--data", "a.csv")["scores"]
        assert scores["silhouette"] == pytest.approx(metrics.silhouette_score(x, pred))
        assert scores["accuracy"] == table[linear_sum_assignment(-table)].sum() / 150
    assert "name the labels as a.csv:COLUMN" in command.error("score", "a.csv", "a.csv:pred")


def test_sweep_includes_both_ends(command, iris, iris_csv):
    rows = command.json("sweep", iris_csv, "-k", "1:3", "--seed", 0, "--labels", "species")["rows"]
    expected = [KMeans(k, n_init=30, random_state=0).fit(iris.iloc[:, :4]).inertia_ for k in (1, 2, 3)]
    assert [row["inertia"] for row in rows] == pytest.approx(expected)
    assert rows[2]["accuracy"] == 134 / 150
    assert f"{rows[1]['silhouette']:.4f}" in command.ok("sweep", iris_csv, "-k", "1:3", "--seed", 0).out


def test_many_rows_leave_out_only_the_scores_over_all_pairs(command, iris_csv, monkeypatch):
    arguments = ("sweep", iris_csv, "-k", "1:3", "--seed", 0, "--labels", "species")
    full = command.json(*arguments)["rows"]
    monkeypatch.setattr(shared, "ALL_PAIRS_ROWS", 100)
    for row, complete in zip(command.json(*arguments)["rows"], full, strict=True):
        assert row == pytest.approx({key: value for key, value in complete.items() if key != "silhouette"})


def test_infinity_and_undefined_scores_in_json(command):
    np.save("a.npy", [0, 0, 9, 9])
    assert command.json("fit", "a.npy", "-k", 2)["scores"]["calinski_harabasz"] == "inf"
    assert command.json("fit", "a.npy", "-k", 1)["scores"] == {}
    assert "warning: 1 of the 3 clusters are empty" in command.ok("fit", "a.npy", "-k", 3).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit iris.csv", "-k"),
        ("fit iris.csv -k 0", "-k"),
        ("fit iris.csv -k 151", "-k 151 is more than the 150 rows"),
        ("fit iris.csv -k 3 --colour", "--colour"),
        ("fit absent.csv -k 3", "there is no file absent.csv"),
        ("fit iris.csv -k 3 --keep species", "pass --out"),
        ("fit iris.csv -k 3 --keep name --out o", "no column 'name'"),
        ("fit iris.csv -k 3 --init best", "--init must be"),
        ("fit iris.csv -k 3 --init short.txt", "has 1 columns"),
        ("sweep iris.csv -k 2:9:0", "FROM:TO:STEP"),
        ("score short.txt", "PRED and --data"),
        ("score short.txt short.txt --metric cosine", "--data"),
        (
            "fit iris.csv -k 3 --labels kind",
            "'kind' is neither a file nor in iris.csv, which has the columns",
        ),
        ("fit iris.csv -k 3 --labels 0", "5.1 is not a label"),
        ("fit iris.csv -k 3 --labels short.txt", "has 2 labels, but iris.csv has 150 rows"),
        ("fit iris.csv -k 3 --features species", "'setosa' is not a number"),
        ("fit iris.csv -k 3 --features size", "no column 'size'"),
        ("fit iris.csv -k 3 --metric chebyshev", "metric must be one of"),
        ("fit iris.csv -k 3 --metric hamming", "other than 0 and 1"),
        ("fit iris.csv -k 3 --device abacus", "abacus"),
        ("fit iris.csv -k 3 --sep ;", "--sep"),
        ("fit iris.csv -k 3 --decimal x", "--decimal must be"),
        ("fit iris.csv -k 3 --encoding runes", "--encoding runes is unknown"),
        ("fit iris.csv -k 3 --skip-rows 999", "--skip-rows"),
        ("fit iris.csv -k 3 --out iris.csv", "not a directory"),
        ("fit iris.csv -k 3 --out o --report o/labels.csv", "also needed by --out"),
        ("sweep iris.csv -k 5:2", "FROM:TO"),
        ("score iris.csv short.txt", "150 labels, but short.txt has 2"),
        ("predict absent iris.csv", "no model file"),
        ("cluster", "cluster"),
    ],
)
def test_bad_input_gets_one_line(command, iris_csv, arguments, cause):
    Path("short.txt").write_text("1\n2\n")
    assert cause in command.error(*arguments.split())
    assert sorted(os.listdir()) == ["iris.csv", "short.txt"]


def test_nothing_is_overwritten_unasked_and_inputs_never(command, iris_csv):
    Path("out").mkdir()
    Path("out/scores.json").write_text("mine")
    assert "--overwrite" in command.error("fit", iris_csv, *FIT, "--out", "out")
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"]
    command.ok("fit", iris_csv, *FIT, "--out", "out", "--overwrite")
    assert "inertia" in Path("out/scores.json").read_text()
    arguments = ("fit", iris_csv, *FIT, "--labels", "out/labels.csv", "--out", "out", "--overwrite")
    assert "is an input" in command.error(*arguments)


@pytest.fixture
def _interruptible():
    """A shell starts its background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("_interruptible")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_the_old_files(command, iris_csv, monkeypatch, number):
    command.ok("fit", iris_csv, *FIT, "--out", "out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    monkeypatch.setattr(
        fit_job, "dump_fit", lambda fit, file: (file.write(b"half"), signal.raise_signal(number))
    )
    assert command.run("fit", iris_csv, "-k", 2, "--out", "out", "--overwrite").status == 128 + number
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_text_stays_text_on_the_terminal_and_in_csv(command):
    labels = ["\x1b[31mred", "[bold]b[/bold]"]
    pd.DataFrame({"=1+1": [0, 1, 8, 9], "@\x1b[2J": 1.5, "y": np.repeat(labels, 2)}).to_csv("a.csv")
    outcome = command.ok("fit", "a.csv", "-k", 2, "--labels", "y", "--out", "out")
    assert "\x1b" not in outcome.out + outcome.err
    assert "\\x1b[31mred" in outcome.out
    assert "[bold]b[/bold]" in outcome.out
    assert next(csv.reader(Path("out/centers.csv").read_text().splitlines())) == ["'=1+1", "'@\\x1b[2J"]
    assert sorted(command.json("fit", "a.csv", "-k", 2, "--labels", "y")["mapping"].values()) == labels


def run_python(*arguments, **environment):
    root = str(Path(xclust.__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": root} | environment
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)


def test_help_imports_nothing_heavy():
    done = run_python("-X", "importtime", "-m", "xclust", "--help")
    assert done.returncode == 0
    assert all(name in done.stdout for name in ("demo", "fit", "score", "sweep", "predict"))
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert not imported & {"pandas", "scipy", "matplotlib", "torch", "numba", "sklearn"}


def test_an_ascii_terminal():
    Path("a.csv").write_text("v,y\n1,é\n2,é\n9,ü\n", encoding="utf-8")
    done = run_python("-m", "xclust", "fit", "a.csv", "-k", "2", "--labels", "y", PYTHONIOENCODING="ascii")
    assert done.returncode == 0, done.stderr
    assert "\\xe9" in done.stdout


def test_a_terminal_gets_a_progress_bar(command, iris_csv, monkeypatch):
    assert "replicates" not in command.ok("fit", iris_csv, *FIT).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "replicates" in command.ok("fit", iris_csv, *FIT).err


def test_a_report_without_matplotlib_names_the_extra(command, iris_csv, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "xclust[plot]" in command.error("fit", iris_csv, *FIT, "--report", "a.html")


def test_json_says_whether_a_fit_converged(command, iris_csv):
    arguments = (iris_csv, "-k", 8, "--seed", 0, "--init", "random", "--tol", 0)
    for flags, converged in (((), True), (("--max-iter", 1), False)):
        assert command.json("fit", *arguments, *flags)["converged"] is converged
        assert command.json("sweep", *arguments, *flags)["rows"][0]["converged"] is converged


def test_features_do_not_override_a_model_s_names(command, groups):
    groups.to_csv("a.csv", index=False)
    command.ok("fit", "a.csv", "-k", 2, "--out", "out")
    groups[["b", "a"]].to_csv("swapped.csv", index=False)
    for features in ("b,a", "0,1", "A,B"):
        assert (
            command.json("predict", "out", "swapped.csv", "--features", features)["labels"]
            == written_labels()
        )
    groups[["b", "a"]].rename(columns={"a": "c"}).to_csv("renamed.csv", index=False)
    assert command.advised("predict", "out", "renamed.csv", "--features", "b,c")["labels"] == written_labels()


def test_a_model_from_python_finds_columns_whose_names_are_years(command, groups):
    frame = groups[["a", "b"]].set_axis([2020, 2021], axis=1)
    result = xclust.kmeans(frame, 2)
    result.save("model")
    frame[[2021, 2020]].to_json("a.jsonl", orient="records", lines=True)
    assert command.json("predict", "model", "a.jsonl")["labels"] == result.labels.tolist()


def test_cosine_scores_are_those_of_the_unit_rows_in_every_command(command, iris, iris_csv):
    fit = command.json("fit", iris_csv, *FIT, "--metric", "cosine", "--out", "out")
    scored = command.json("score", "out/labels.csv", "--data", iris_csv, "--metric", "cosine")
    expected = metrics.calinski_harabasz_score(normalize(iris.iloc[:, :4]), written_labels())
    assert fit["scores"]["calinski_harabasz"] == pytest.approx(expected)
    assert scored["scores"]["calinski_harabasz"] == pytest.approx(expected)


def test_version(command):
    assert command.ok("--version").out == f"xclust {xclust.__version__}\n"


def test_compile_fills_the_cache_that_it_names_or_says_why_not(tmp_path):
    pytest.importorskip("numba")
    only_one = "from xclust._kernels import dispatch; dispatch.USUAL_KERNELS = ['range-int32']"
    script = [sys.executable, "-c", f"{only_one}; import xclust._cli as cli; exit(cli.main(['compile']))"]
    (tmp_path / "file").touch()
    done, refused = (
        subprocess.run(
            script,
            capture_output=True,
            text=True,
            cwd=Path(xclust.__file__).parents[1],
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / name)},
        )
        for name in ("cache", "file")
    )
    assert Path(done.stdout.strip()).is_relative_to(tmp_path / "cache")
    assert len(list(Path(done.stdout.strip()).rglob("*.nbc"))) == 1
    assert refused.returncode == 1
    assert "cannot be written; set NUMBA_CACHE_DIR" in refused.stderr
