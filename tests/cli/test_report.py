import base64
import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from xclust._cli.summary import SCORES

pytest.importorskip("matplotlib")


class Page(HTMLParser):
    """A report's tags, its text, and the text in each of its pictures."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.pictures = set(), "", []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                kind, data = value.split(",")
                assert kind == "data:image/svg+xml;base64"
                self.pictures.append(list(ElementTree.fromstring(base64.b64decode(data)).itertext()))

    def handle_data(self, data):
        self.text += data + " "


def test_the_page_has_the_scores_the_plots_and_the_exemplars(command, iris, iris_csv):
    fit = command.json(
        "fit", iris_csv, "-k", 3, "--labels", -1, "--seed", 0, "--report", "a.html", "--out", "."
    )
    page = Page("a.html")
    assert "134/150" in page.text
    for key, value in fit["scores"].items():
        assert f"{value:.4f} {SCORES[key].best} {SCORES[key].meaning}" in page.text
    assert len(page.pictures) == 4
    for nearest in cdist(pd.read_csv("centers.csv"), iris.iloc[:, :4]).argmin(axis=1):
        assert f"#{nearest}  {iris.species[nearest]}" in page.text


def test_text_stays_text(command):
    labels = ["<script>x()</script>", "=1+$\\oops$ 字\x1b[2J"]
    note = [f"<a href='x'>{row}</a>" + "</td><b>\x1b[31m\u202e=A1" * (row > 2) for row in range(6)]
    frame = pd.DataFrame({"<b>v": [0, 1, 2, 7, 8, 9], "y": np.repeat(labels, 3), "note": note})
    frame.to_csv("a&amp;.csv", index=False)
    outcome = command.ok(
        "fit", "a&amp;.csv", "-k", 2, "--labels", "y", "--report", "a.html", "--text", "note"
    )
    page, shown = Page("a.html"), [labels[0], "=1+$\\oops$ 字\\x1b[2J"]
    assert all(label in outcome.out for label in shown)
    assert not {"\x1b", "\u202e"} & set(outcome.out + outcome.err + page.text)
    assert "4</a></td><b>\\x1b[31m\\u202e=A1" in page.text
    assert "warning" not in outcome.err
    assert not page.tags & {"script", "a", "b"}
    assert all(text in page.text for text in [*shown, "<b>v", note[1], "a&amp;.csv"])
    assert set(shown) <= set(page.pictures[1])


def test_the_table_says_what_each_cluster_is_about(command):
    v, kinds = [0, 1, 2, 3, 4.5, 6, 20, 21, 23], list("xxxxxyxxy")
    notes = [f"my {'card' if value < 9 else 'loan'} n{row}" for row, value in enumerate(v)]
    pd.DataFrame({"v": v, "kind": kinds, "note": notes}).to_csv("a.csv", index=False)
    np.save("start.npy", [[0.0], [20.0]])
    fit = "fit a.csv -k 2 --labels kind --init start.npy --report a.html --overwrite"
    command.ok(*fit.split(), "--text", "note")
    rows = "#3 my card n3 #2 my card n2 #1 my card n1 borderline #5 my card n5 borderline #4 my card n4"
    # The second cluster is matched to y, but most of it is x.
    assert f"0 6 x 83% 2.75 card {rows} 1 loan 1 3 x 67% 21.33 loan" in " ".join(Page("a.html").text.split())
    command.ok(*fit.split())
    assert "0 6 x 83% 2.75 #3 x #2 x #1 x borderline #5 y" in " ".join(Page("a.html").text.split())
    assert "loan" not in Page("a.html").text


def test_images_and_class_names(command):
    images = np.random.default_rng(0).random((20, 4, 5)) + 5 * (np.arange(20) % 2)[:, None, None]
    np.savez("a.npz", images=images, y=np.arange(20) % 2, class_names=["dark", "light"])
    shown = command.ok("fit", "a.npz", "-k", 2, "--labels", "y", "--report", "a.html", "--out", ".").out
    assert "light" in shown
    assert "light" in command.ok("score", "a.npz:y", "labels.csv", "--data", "a.npz").out
    assert "light" in command.ok("score", "a.npz:y", "labels.csv").out
    assert sorted(json.loads(Path("scores.json").read_text())["mapping"].values()) == [0, 1]
    assert "drawn as an image" in Page("a.html").text
    assert "light 100%" in Page("a.html").text


@pytest.mark.parametrize("flags", ["-k 1", "-k 5", "-k 2 --metric correlation", "-k 2 --metric hamming"])
def test_odd_fits_without_labels(command, flags):
    np.save("a.npy", np.eye(5))
    command.ok("fit", "a.npy", *flags.split(), "--n-init", 1, "--report", "a.html")
    assert len(Page("a.html").pictures) == (2 if "metric" in flags else 1)


def test_a_sweep_s_page_has_its_curves_and_figures(command, iris_csv):
    rows = command.json("sweep", iris_csv, "-k", "1,2,4", "--n-init", 1, "--report", "a.html")["rows"]
    page = Page("a.html")
    assert f"4 {rows[2]['inertia']:.4f} {rows[2]['silhouette']:.4f}" in page.text
    assert any("silhouette" in text.lower() for text in page.pictures[0])
    assert "--overwrite" in command.error("sweep", iris_csv, "-k", "2:3", "--report", "a.html")


@pytest.mark.parametrize("job", ["fit -k 2 --labels kind", "sweep -k 2:3"])
def test_the_page_holds_no_path_and_no_text_unasked(command, groups, job):
    people = groups.assign(email=[f"person{row}@example.org" for row in range(12)])
    Path("secret").mkdir()
    for name in ("a.csv", "b.csv"):
        Path("secret", name).write_text("Confidential survey\n" + people.to_csv(index=False))
    folder = Path("secret").absolute()
    for files in ([folder / "a.csv"], [folder / "a.csv", folder / "b.csv"]):
        command.ok(*job.split(), *files, "--n-init", 1, "--report", "a.html", "--overwrite")
        page = Page("a.html")
        assert "a.csv" in page.text
        everything = Path("a.html").read_text(encoding="utf-8") + str(page.pictures)
        assert not [word for word in ("secret", "example.org", "Confidential", "email") if word in everything]


def test_rows_keep_their_numbers_and_texts_when_others_are_passed_over(command):
    Path("a.csv").write_text("v,note\n,gone\n1.5,first\n9.5,second\n")
    command.ok("fit", "a.csv", "-k", 2, "--drop-missing", "--text", "note", "--report", "a.html")
    assert "#1  first" in Page("a.html").text
    assert "#2  second" in Page("a.html").text
    assert "pass --report" in command.error("fit", "a.csv", "-k", 2, "--text", "note")
