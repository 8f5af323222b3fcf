"""`--drop-missing` passes over rows, and keeps their lines."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

FIT = ("-k", 2, "--seed", 0, "--n-init", 2)
SAVE = {
    "a.csv": lambda frame, name: frame.to_csv(name, index=False),
    "na.csv": lambda frame, name: frame.to_csv(name, index=False, na_rep="NA"),
    "a.jsonl": lambda frame, name: frame.to_json(name, orient="records", lines=True),
    "vectors.csv": lambda frame, name: pd.DataFrame(
        {"v": [None if row.isna().any() else row.tolist() for _, row in frame.iterrows()], "t": "x"}
    ).to_csv(name, index=False),
    "a.npy": lambda frame, name: np.save(name, frame),
    "a.npz": lambda frame, name: sparse.save_npz(name, sparse.csr_array(frame.to_numpy())),
}


@pytest.mark.parametrize("name", SAVE)
def test_the_refusal_names_the_flag_and_the_row_keeps_its_line(command, groups, name):
    groups.loc[3, "b"] = np.nan
    SAVE[name](groups[["a", "b"]], name)
    groups.kind.to_csv("true.csv", index=False)
    fit = command.advised("fit", name, *FIT, "--labels", "true.csv", "--distance", "--out", "o")
    assert (sorted(fit["sizes"]), fit["scores"]["accuracy"]) == ([5, 6], 1)
    written = pd.read_csv("o/labels.csv")
    assert written.cluster.tolist() == [-1 if row == 3 else written.cluster[row % 2] for row in range(12)]
    assert written.distance.isna().tolist() == [row == 3 for row in range(12)]
    predicted = command.advised("predict", "o", name, "--top", 2)
    assert (predicted["labels"], predicted["distances"][3]) == (written.cluster.tolist(), [None, None])
    assert command.advised("score", "true.csv", "o/labels.csv")["scores"]["accuracy"] == 1
    assert command.advised("sweep", name, *FIT)["rows"][0]["inertia"] == pytest.approx(fit["inertia"])


def test_a_row_that_is_passed_over_keeps_its_id_and_needs_no_label(command, groups):
    groups.loc[0, ["a", "kind"]] = None
    groups[:5].to_csv("a1.csv", index_label="id")
    groups[5:].to_csv("a2.csv", index_label="id")
    command.ok(
        "fit", "a1.csv", "a2.csv", *FIT, "--labels", "kind", "--keep", "id", "--drop-missing", "--out", "o"
    )
    written = pd.read_csv("o/labels.csv")
    assert (written.id.tolist(), written.cluster[0]) == (list(range(12)), -1)


def test_a_damaged_cell_is_not_missing(command, groups):
    groups.assign(b=[*groups.b[:11], "8..1"]).to_csv("a.csv", index=False)
    assert "'8..1' is not a number" in command.error("fit", "a.csv", *FIT, "--drop-missing")
    groups.assign(b=[np.nan, 1.5] * 6, a=[1.5, np.nan] * 6).to_csv("a.csv", index=False)
    assert "leaves no rows" in command.error("fit", "a.csv", *FIT, "--drop-missing")
