import json
import os
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xclust
from xclust._backends import as_array, to_host
from xclust._kmeans import storage

VERSION_1 = Path(__file__).with_name("model-version-1.npz")
X = np.array([[0, 0], [0, 2], [9, 0], [9, 4], [9, 2]], dtype=np.float32)


def rewritten(path, header=None, **arrays):
    """A copy of the version 1 file with some of its parts changed."""
    with np.load(VERSION_1) as archive:
        parts = dict(archive) | arrays
    changed = json.loads(parts["header"].tobytes()) | (header or {})
    parts["header"] = np.frombuffer(json.dumps(changed).encode(), np.uint8)
    np.savez(path, **{name: array for name, array in parts.items() if array is not None})
    return path


def test_a_saved_fit_loads_and_predicts_on_any_backend(backend, tmp_path):
    x = backend.asarray(X)
    result = xclust.kmeans(x, 2, n_init=3, random_state=0)
    result.save(tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]
    loaded = xclust.KMeansResult.load(tmp_path / "model")
    assert loaded.feature_names is None
    for name in {field.name for field in fields(result)} - {"feature_names"}:
        saved = to_host(as_array(getattr(result, name)))
        np.testing.assert_array_equal(getattr(loaded, name), saved, strict=True)
    np.testing.assert_array_equal(backend.to_numpy(loaded.predict(x)), loaded.labels)


def test_version_1_loads_for_good():
    """Never write this file anew: it stands for the files that users have."""
    values, extras = storage.read_model(VERSION_1)
    assert {name: np.asarray(value).tolist() for name, value in values.items()} == {
        "labels": [0, 0, 1, 1, 1],
        "centers": [[0, 1], [9, 2]],
        "inertia": 10,
        "n_iter": 2,
        "converged": True,
        "metric": "euclidean",
        "sizes": [2, 3],
        "cluster_inertia": [2, 8],
        "replicate_inertia": [10],
        "replicate_centers": [[[0, 1], [9, 2]]],
    }
    assert extras["columns"]["names"] == ["width", "height"]
    assert xclust.KMeansResult.load(VERSION_1).predict(X).tolist() == [0, 0, 1, 1, 1]


def test_a_newer_version_says_to_upgrade(tmp_path):
    with pytest.raises(ValueError, match=r"version 2.*upgrade xclust"):
        storage.read_model(rewritten(tmp_path / "m.npz", {"version": 2}, centers=None))


@pytest.mark.parametrize(
    "change",
    [
        {"header": {"format": "other"}},
        {"header": {"version": "1"}},
        {"header": {"inertia": None}},
        {"header": {"extras": {"columns": ["width", "height"]}}},
        {"header": {"extras": {"columns": {"names": ["width"]}}}},
        {"header": {"extras": {"columns": {"names": [1, 2]}}}},
        {"header": {"extras": {"columns": {"positions": [0, 2], "width": 2}}}},
        {"header": {"extras": {"standardize": {"mean": [0], "scale": [1]}}}},
        {"header": {"extras": {"standardize": {"mean": [0, "0"], "scale": [1, 1]}}}},
        {"header": {"extras": {"standardize": {"mean": [0, 0], "scale": [1, 0]}}}},
        {"centers": None},
        {"centers": np.zeros((3, 2))},
        {"centers": np.full((2, 2), np.nan)},
        {"labels": np.array([{}], dtype=object)},
    ],
)
def test_parts_that_do_not_fit_are_damage(tmp_path, change):
    with pytest.raises(ValueError, match="damaged or is not an xclust model"):
        storage.read_model(rewritten(tmp_path / "m.npz", **change))


def test_no_damaged_byte_gives_other_values_or_another_error(tmp_path):
    data, path = VERSION_1.read_bytes(), tmp_path / "m.npz"
    intact, messages = repr(storage.read_model(VERSION_1)), []
    flipped = [data[:at] + bytes([data[at] ^ 0x15]) + data[at + 1 :] for at in range(0, len(data), 2)]
    for damaged in [b"", data[: len(data) // 2], *flipped]:
        path.write_bytes(damaged)
        try:
            assert repr(storage.read_model(path)) == intact  # the byte was one that nothing reads
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > len(flipped) / 2
    assert all("is damaged" in message for message in messages)


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def write_half(file, **arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", write_half)
    with pytest.raises(KeyboardInterrupt):
        xclust.kmeans(X, 2).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_saving_a_loaded_model_keeps_what_the_command_wrote(tmp_path):
    extras = {"columns": {"names": None, "positions": [3, 1], "width": 4, "array": "x"}}
    xclust.KMeansResult.load(rewritten(tmp_path / "m.npz", {"extras": extras})).save(tmp_path / "again")
    assert storage.read_model(tmp_path / "again")[1] == {
        "columns": {"positions": [3, 1], "width": 4, "array": "x"}
    }


def test_a_standardized_model_takes_raw_rows(tmp_path):
    scaling = {"mean": [100, 0], "scale": [10, 0.5]}
    path = rewritten(
        tmp_path / "m.npz", {"extras": {"columns": {"names": ["a", "b"]}, "standardize": scaling}}
    )
    raw, labels = X * np.float32([10, 0.5]) + np.float32([100, 0]), [0, 0, 1, 1, 1]
    xclust.KMeansResult.load(path).save(tmp_path / "again.npz")
    for each in (path, tmp_path / "again.npz"):
        model = xclust.KMeansResult.load(each)
        assert model.predict(pd.DataFrame({"b": raw[:, 1], "a": raw[:, 0]})).tolist() == labels
        assert model.search(raw)[0][:, 0].tolist() == [1, 1, 2, 2, 0]
    with pytest.raises(ValueError, match="x has 1 columns, but the centres have 2"):
        model.predict(raw[:, :1])
    assert xclust.KMeansResult.load(path, standardize=False).predict(X).tolist() == labels
    assert xclust.KMeansResult.load(path, standardize=True).predict(raw).tolist() == labels
    with pytest.raises(TypeError, match="standardize must be True or False"):
        xclust.KMeansResult.load(path, standardize="no")
