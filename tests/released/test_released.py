"""What a release offered still works, and what it stored still opens, whole.

Each folder was written by the commit that it names, with `make_stored.py` and `surface.py`. Never write one
anew: it stands for the files that users have.
"""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xclust
from tests.released.contents import contents

FIRST, SECOND = (Path(__file__).with_name(f"0.1.0-{commit}") for commit in ("400fb18", "424ecb0"))
X = np.array([[0.0, 1], [2, 1], [10, 0], [12, 0], [14, 0]])  # what they were all fitted to
FLIPPED = pd.DataFrame({"height": X[:, 1], "width": X[:, 0]})
# Lines of a `surface.txt` that now read otherwise, while the programs that relied on them still run.
RESPELT = [
    r"xclust\.KMeans\.(train_size|size_min|size_max)",  # each instance has them, and the class no longer
    r"xclust\.torch\.KMeansProbe\.ignore_index",  # likewise
    r"xclust\.torch\.\w+\.sync\((args|kwargs|should_sync=True)\)",  # torchmetrics' parameters, now by name
    r"xclust\.plot\.(iterations|animation)\(metric='euclidean'\)",  # now the fit's own
    r"xclust\.(kmeans|KMeans)\((init='k-means\+\+'|n_init=10)\)",  # now "auto"
]
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


@pytest.fixture(params=[FIRST, SECOND], ids=lambda folder: folder.name)
def folder(request):
    return request.param


def unpickled(folder, name="objects.pickle"):
    if name == "torch.pickle":
        pytest.importorskip("torchmetrics")
    return pickle.loads((folder / name).read_bytes())


def assert_holds(found, noted, place):
    """`found` may have gained keys. Scores and distances are computed anew, so their last bits may differ."""
    if isinstance(noted, dict):
        assert noted.keys() <= found.keys(), place
        for key in noted:
            assert_holds(found[key], noted[key], f"{place}: {key}")
    elif isinstance(noted, list):
        assert len(found) == len(noted), place
        for pair in zip(found, noted, strict=True):
            assert_holds(*pair, place)
    else:
        assert type(found) is type(noted), place
        assert found == (pytest.approx(noted, rel=1e-12) if isinstance(noted, float) else noted), place


def noted_in(folder):
    return json.loads((folder / "contents.json").read_text())


def test_every_name_argument_and_flag_is_still_there(folder):
    pytest.importorskip("torchmetrics")
    pytest.importorskip("matplotlib")
    from tests.released.surface import surface

    gone = set((folder / "surface.txt").read_text().splitlines()) - set(surface())
    assert {line for line in gone if not re.fullmatch("|".join(RESPELT), line)} == set()


@pytest.mark.parametrize("name", ["objects.pickle", "torch.pickle"])
def test_pickles_hold_all_that_they_did_and_pickle_again(folder, name):
    old = unpickled(folder, name)
    for objects in (old, pickle.loads(pickle.dumps(old))):
        assert_holds({key: contents(value) for key, value in objects.items()}, noted_in(folder)[name], name)


def test_a_pickle_opens_before_xclust_is_imported(folder):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['sweep'].rows[0]['inertia'])"
    stored = (folder / "objects.pickle").read_bytes()
    assert float(subprocess.check_output([sys.executable, "-c", program], input=stored)) == 10


def test_every_class_of_a_release_is_among_its_pickles(folder):
    old = [*unpickled(folder).values(), *unpickled(folder, "torch.pickle").values()]
    names = (line.rpartition(".")[2] for line in (folder / "surface.txt").read_text().splitlines())
    classes = {name for name in names if name.isidentifier() and name[0].isupper()}
    assert classes | {"Sweep"} <= {type(value).__name__ for value in old}


def test_models_hold_all_that_they_did_and_save_again(folder, tmp_path):
    for name, noted in noted_in(folder)["models"].items():
        xclust.KMeansResult.load(folder / name).save(tmp_path / name)
        for place in (folder, tmp_path):
            assert_holds(contents(xclust.KMeansResult.load(place / name)), noted, name)


@pytest.mark.parametrize("name", ["command.npz", "standardized.npz"])
def test_models_of_the_command_take_raw_columns_by_name(folder, name):
    model = xclust.KMeansResult.load(folder / name)
    assert model.feature_names == ("width", "height")
    assert model.predict(FLIPPED).tolist() == model.labels.tolist()
    scale = X.std(axis=0) if name == "standardized.npz" else 1
    nearest = np.linalg.norm((X - np.repeat([[1, 1], [12, 0]], [2, 3], axis=0)) / scale, axis=1)
    np.testing.assert_allclose(model.transform(X).min(axis=1), nearest, atol=1e-6)


def test_results(folder, tmp_path):
    old = unpickled(folder)
    assert (old["result"].inertia, old["result"].predict([[11, 0], [3, 0]]).tolist()) == (10, [1, 0])
    assert old["result"].exemplars(X, 1)[1].tolist() == [3]
    old["result"].save(tmp_path / "model")
    assert xclust.KMeansResult.load(tmp_path / "model").centers.tolist() == [[1, 1], [12, 0]]
    assert old["state"].centers.tolist() == [[[1, 1], [12, 0]]]
    assert [row["inertia"] for row in old["sweep"].rows] == [10, 4]
    assert old["sweep"].results[2].search([[1, 1]])[0].tolist() == [[0]]


def test_results_that_the_first_release_lacked():
    old = unpickled(SECOND)
    for name in ("result of a frame", "standardized"):
        assert old[name].predict(FLIPPED).tolist() == old[name].labels.tolist()
    assert old["pinned"].exemplars(X, 3).tolist() == [[1, 0, 2], [3, 4, -1]]
    assert old["batch"].predict([X, X]).tolist() == [[0, 0, 1, 1, 1], [1, 1, 0, 0, 0]]


@pytest.mark.parametrize(
    ("file", "name"),
    [("objects.pickle", "fitted"), ("objects.pickle", "partly fitted"), ("torch.pickle", "partly fitted")],
)
def test_an_estimator_goes_on_from_its_tally(folder, file, name):
    model, swapped = (unpickled(folder, file)[name] for _ in range(2))
    assert model.counts_.tolist() == [2, 3]
    swapped.cluster_centers_ = swapped.cluster_centers_[[1, 0]]
    assert model.partial_fit([[16, 0], [4, 1]]).cluster_centers_.tolist() == [[2, 1], [13, 0]]
    assert swapped.partial_fit([[16, 0], [4, 1]]).cluster_centers_.tolist() == [[13, 0], [2, 1]]


def test_an_estimator_keeps_its_names_and_fits_again(folder):
    old = unpickled(folder)
    with pytest.raises(ValueError, match="feature names should match"):
        old["fitted to a frame"].predict(FLIPPED)
    assert old["partly fitted"].fit(X).inertia_ == 10
    assert old["unfitted"].fit(X).labels_.tolist() == [0, 1, 1, 1, 1]


def test_tables_and_matchings(folder):
    old = unpickled(folder)
    assert old["dense table"].counts.tolist() == [[2, 0], [1, 2]]
    both = old["dense table"] + old["sparse table"] + xclust.contingency(["a"], [9])
    assert (both.counts.tolist(), both.clusters.tolist()) == ([[4, 1, 0], [2, 4, 1]], [5, 9, 10**9])
    assert old["sparse table"].scores()["accuracy"] == 4 / 6
    assert old["matching"].score(["a", "b"], [5, 5]) == 1 / 2
    assert old["matching"] == xclust.match_labels(list("aabbb"), [5, 5, 5, 9, 9])


def test_a_matching_says_what_its_release_did_not_store():
    with pytest.raises(AttributeError, match="call match_labels again"):
        _ = unpickled(FIRST)["matching"].class_iou


def test_metrics_go_on_counting(folder):
    old = unpickled(folder, "torch.pickle")
    scores, probe = old["scores"], old["probe"]
    scores.update([9], [0])
    probe.update([[13.0, 0]], [0])
    assert (scores.compute()["accuracy"], probe.compute()["accuracy"]) == (4 / 6, 5 / 6)
    assert scores.contingency().counts.tolist() == [[2, 1], [1, 2]]
