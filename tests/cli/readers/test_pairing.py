"""Files that both have ids are joined on them."""

from pathlib import Path

import numpy as np
import pytest

ORDER = [0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11]
FIT = ("-k", 2, "--seed", 0, "--n-init", 2)
IDS = {
    "counted": list(range(12)),
    "scattered": [value * 7919 % 1000 for value in range(12)],
    "text": [f"doc-{row}" for row in range(12)],
    "like formulas": [f"{'=+-@'[row % 4]}k{row}" for row in range(12)],
}


def accuracy(result):
    return result["scores"]["accuracy"]


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize(("ours", "theirs"), [("id", "id"), ("name", "Name"), ("doc_id", "key")])
def test_labels_are_joined_on_ids(command, groups, ids, ours, theirs):
    groups.assign(**{ours: IDS[ids]}).iloc[ORDER].drop(columns="kind").to_csv("data.csv", index=False)
    groups.assign(**{theirs: IDS[ids]})[[theirs, "kind"]].to_csv("true.csv", index=False)
    fit = command.json("fit", "data.csv", *FIT, "--labels", "true.csv", "--keep", ours, "--out", "o")
    assert accuracy(fit) == accuracy(command.json("score", "true.csv", "o/labels.csv")) == 1
    assert accuracy(command.json("score", "true.csv", "o/labels.csv", "--pair-by", "position")) == 0.5


@pytest.mark.parametrize("header", ["", "node label\n"])
def test_node_embeddings(command, groups, header):
    rows = groups[["a", "b"]].iloc[ORDER].to_csv(sep=" ", header=False)
    Path("nodes.emb").write_text(f"12 2\n{rows}", newline="")
    Path("labels.txt").write_text(header + "".join(f"{node} {node % 2}\n" for node in range(12)))
    assert accuracy(command.json("fit", "nodes.emb", *FIT, "--labels", "labels.txt")) == 1
    np.save("bare.npy", np.arange(12) % 2)
    assert "ids out of order" in command.error("fit", "nodes.emb", *FIT, "--labels", "bare.npy")


def test_ids_in_parts_in_arrays_and_beside_rows_without_any(command, groups):
    table = groups.assign(id=IDS["scattered"])
    table[["id", "kind"]].to_csv("true.csv", index=False)
    table = table.iloc[ORDER].drop(columns="kind")
    table[:5].to_csv("a1.csv", index=False)
    table[5:].to_csv("a2.csv", index=False)
    np.savez("a.npz", x=table[["a", "b"]], ids=table.id)
    for files in (["a1.csv", "a2.csv"], ["a.npz"]):
        assert accuracy(command.json("fit", *files, *FIT, "--labels", "true.csv")) == 1
    np.save("a.npy", table[["a", "b"]])
    table[["id"]].assign(cluster=[0] * 6 + [1] * 6).to_csv("pred.csv", index=False)
    assert accuracy(command.json("score", "true.csv", "pred.csv", "--data", "a.npy")) == 1


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ([*range(11), 99], "only p.csv has 99"),
        (range(11), "only t.csv has 11"),
        (range(20, 32), "only p.csv"),
    ],
)
def test_ids_that_do_not_pair_up(command, groups, ids, cause):
    groups.kind.to_csv("t.csv", index_label="id")
    Path("p.csv").write_text("id,cluster\n" + "".join(f"{own},{own % 2}\n" for own in ids))
    assert cause in command.error("score", "t.csv", "p.csv")


def test_repeated_ids_pair_up_only_in_the_same_order(command, groups):
    table = groups.assign(id=np.arange(12) // 2, cluster=np.arange(12) % 2)
    table[["id", "kind"]].to_csv("t.csv", index=False)
    table[["id", "cluster"]].to_csv("p.csv", index=False)
    assert accuracy(command.json("score", "t.csv", "p.csv")) == 1
    table[["id", "cluster"]].iloc[ORDER].to_csv("p.csv", index=False)
    assert "t.csv repeats" in command.error("score", "t.csv", "p.csv")


def test_pandas_indices(command, groups):
    groups.kind.to_csv("sorted.csv")
    groups.kind.iloc[ORDER].to_csv("shuffled.csv")
    groups.kind.iloc[ORDER].reset_index(drop=True).to_csv("new.csv")
    groups.kind.iloc[ORDER].set_axis(IDS["scattered"]).to_csv("sampled.csv")
    assert accuracy(command.json("score", "sorted.csv", "shuffled.csv")) == 1
    assert accuracy(command.json("score", "sampled.csv", "new.csv")) == 1
    assert accuracy(command.advised("score", "shuffled.csv", "new.csv")) == 1
    assert accuracy(command.json("score", "shuffled.csv", "sorted.csv", "--pair-by", "ids")) == 1


def test_two_columns_that_identify_rows_together(command, groups):
    table = groups.assign(subject=np.arange(12) // 4, visit=np.arange(12) % 4, p=np.arange(12) % 2)
    table[["subject", "visit", "kind"]].to_csv("t.csv", index=False)
    table[["subject", "visit", "p"]].iloc[[1, 0, *range(2, 12)]].to_csv("p.csv", index=False)
    assert accuracy(command.json("score", "t.csv:kind", "p.csv:p")) == 1


def test_the_column_that_pairs_the_labels_is_no_feature(command, groups):
    pytest.importorskip("openpyxl")
    table = groups.assign(tag=IDS["scattered"])
    table[["tag", "kind"]].to_excel("t.xlsx", index=False)
    table[["a", "b", "tag"]].iloc[ORDER].to_csv("a.csv", index=False)
    assert accuracy(command.advised("fit", "a.csv", *FIT, "--labels", "t.xlsx:kind")) == 1


def test_ids_without_a_header_must_pair_up(command):
    for name, start in (("t.txt", 100), ("p.txt", 900)):
        Path(name).write_text("".join(f"{start + 7 * row} {row % 2}\n" for row in range(12)))
    assert "do not pair up" in command.error("score", "t.txt", "p.txt")


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("index", [False, True])
def test_labels_without_ids_are_not_scored_in_another_order(command, groups, ids, index):
    table = groups.assign(id=IDS[ids])
    table.to_csv("data.csv", index=index)
    table[["id", "kind"]].iloc[ORDER].reset_index(drop=True).to_csv("true.csv", index=index)
    command.ok("fit", "data.csv", *FIT, "--out", "o")
    command.ok("predict", "o", "data.csv", "--out", "p")
    for run in ("o", "p"):
        assert Path(f"{run}/labels.csv").read_text().startswith("cluster\n")
        assert "doc-" not in Path(f"{run}/row_order.json").read_text()
        assert accuracy(command.json("score", "data.csv:kind", f"{run}/labels.csv")) == 1
        refusal = command.error("score", "true.csv", f"{run}/labels.csv")
        assert "different orders" in refusal
    assert accuracy(command.json("score", "true.csv", "o/labels.csv", "--data", "data.csv")) == 1
    assert accuracy(command.advised("score", "true.csv", "o/labels.csv", "--pair-by", "ids")) == 0.5
    command.ok("fit", "data.csv", *FIT, "--out", "kept", *refusal.rpartition("with ")[2].split())
    assert accuracy(command.json("score", "true.csv", "kept/labels.csv")) == 1


def test_the_recorded_order_serves_parts_and_other_runs_but_no_other_labels(command, groups):
    table = groups.assign(id=IDS["text"])
    table.to_csv("true.csv", index=False)
    table.iloc[ORDER[:5]].to_csv("a1.csv", index=False)
    table.iloc[ORDER[5:]].to_csv("a2.csv", index=False)
    np.save("a.npy", table[["a", "b"]].iloc[ORDER])
    command.ok("fit", "a1.csv", "a2.csv", *FIT, "--out", "o")
    command.ok("fit", "true.csv", *FIT, "--out", "p")
    for arguments in (["true.csv:kind"], ["p/labels.csv"], ["true.csv:kind", "--data", "a.npy"]):
        assert "different orders" in command.error("score", *arguments, "o/labels.csv")
    table.kind.iloc[ORDER].to_csv("plain.csv", index=False)
    assert accuracy(command.json("score", "plain.csv", "o/labels.csv")) == 1
    Path("o/labels.csv").write_text("cluster\n" + "7\n8\n" * 6)
    assert "by position" in command.ok("score", "true.csv:kind", "o/labels.csv").err


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(
    ("name", "ids"), [("file", [f"img/doc-{row}" for row in range(12)]), ("id", range(50, 62))]
)
def test_ids_that_are_spelt_differently_are_refused(command, groups, name, ids, index):
    groups.assign(**{name: ids}).drop(columns="kind").to_csv("data.csv", index=index)
    groups.assign(image=IDS["text"])[["image", "kind"]].to_csv("true.csv", index=index)
    fit = ("fit", "data.csv", *FIT, "--labels", "true.csv:kind", "--out", "o")
    assert f"data.csv:{name} and true.csv:image do not pair up" in command.error(*fit)
    assert accuracy(command.advised(*fit)) == 1
    assert accuracy(command.advised("score", "true.csv:kind", "o/labels.csv")) == 1


def test_sentences_and_measurements_are_no_ids(command, groups):
    table = groups.assign(text=[f"this is the text of row {row}" for row in range(12)])
    table.assign(rooms=[3, 20, 4, 21, 5, 22, 6, 23, 7, 24, 8, 25]).to_csv("data.csv", index=False)
    groups.assign(id=IDS["text"], c=[0, 1] * 6)[["id", "c"]].to_csv("true.csv", index=False)
    assert accuracy(command.json("fit", "data.csv", *FIT, "--labels", "true.csv", "--out", "o")) == 1
    assert accuracy(command.json("score", "true.csv", "o/labels.csv")) == 1
    assert accuracy(command.json("score", "data.csv:kind", "true.csv")) == 1
