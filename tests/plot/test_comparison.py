"""The plot of `compare` shows the figures that it was given."""

import pytest

import xclust

Figure = pytest.importorskip("matplotlib.figure").Figure
ROWS = [
    {"name": "old", "score": "ari", "mean": 0.5, "std": 0.1, "gap": 0, "gap_low": 0, "gap_high": 0},
    {
        "name": "$\\oops$\x1b",
        "score": "ari",
        "mean": 0.7,
        "std": 0,
        "gap": 0.2,
        "gap_low": 0.1,
        "gap_high": 0.3,
    },
]


def test_each_interval_is_drawn_beside_its_name():
    place = Figure().add_subplot()
    xclust.plot.comparison(ROWS, ax=place).draw_without_rendering()
    (panel,) = place.child_axes
    assert [line.get_xydata().tolist() for line in panel.lines[-2:]] == [[[0.1, 1], [0.3, 1]], [[0.2, 1]]]
    names = [label.get_text() for label in panel.get_yticklabels()]
    assert names == ["old\n0.500 ± 0.100", "$\\oops$\\x1b\n0.700 ± 0.000"]


def test_bad_input():
    with pytest.raises(TypeError, match=r"xclust\.compare returns"):
        xclust.plot.comparison([{"k": 2}])
    with pytest.raises(ValueError, match="some of ari"):
        xclust.plot.comparison(ROWS, scores=["nmi"])
