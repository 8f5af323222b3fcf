from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_samples

import xclust
from tests.released import contents as released

Figure = pytest.importorskip("matplotlib.figure").Figure
pyplot = pytest.importorskip("matplotlib.pyplot")

IRIS, SPECIES = load_iris(return_X_y=True)
START = IRIS[[0, 60, 120]]


@pytest.fixture(autouse=True)
def _close_figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture
def ax():
    return Figure().add_subplot()


def texts(artists):
    return [artist.get_text() for artist in artists]


def same_grouping(colors, labels):
    pairs = {(tuple(color), label) for color, label in zip(colors, labels, strict=True)}
    return len(pairs) == len(set(labels)) == len({color for color, _ in pairs})


def test_clusters_lie_on_the_principal_components(backend, ax):
    x = backend.asarray(IRIS, "float32")
    result = xclust.kmeans(x, 3, init=START)
    assert xclust.plot.clusters(x, result, ax=ax) is ax
    rows, centers = ax.collections
    pca = PCA(2).fit(IRIS)
    np.testing.assert_allclose(rows.get_offsets(), pca.transform(IRIS), atol=1e-5)
    np.testing.assert_allclose(
        centers.get_offsets(), pca.transform(backend.to_numpy(result.centers)), atol=1e-5
    )
    assert same_grouping(rows.get_facecolors(), backend.to_numpy(result.labels))
    assert f"{pca.explained_variance_ratio_[0]:.0%}" in ax.get_xlabel()
    assert not pyplot.get_fignums()


def test_a_cosine_centre_is_drawn_among_its_rows(ax):
    """In many dimensions rows scatter widely about their direction, so its unit vector lies beyond them."""
    rng = np.random.default_rng(0)
    x = np.eye(3, 200)[np.arange(300) % 3] + rng.normal(0, 0.1, (300, 200))
    result = xclust.kmeans(x, 3, metric="cosine", init=np.eye(3, 200))
    rows, centers = (drawn.get_offsets() for drawn in xclust.plot.clusters(x, result, ax=ax).collections)
    np.testing.assert_allclose(centers, [rows[result.labels == j].mean(axis=0) for j in range(3)])


def test_clusters_of_wide_data_from_text_labels(ax):
    x = np.random.default_rng(0).normal(size=(12, 50))
    xclust.plot.clusters(x, ["$\\oops$", "b"] * 6, ax=ax).figure.draw_without_rendering()
    expected = PCA(2).fit_transform(x)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), expected, atol=1e-9)
    np.testing.assert_allclose(
        ax.collections[1].get_offsets(), [expected[::2].mean(0), expected[1::2].mean(0)]
    )
    assert texts(ax.texts) == ["$\\oops$", "b"]


def test_a_million_rows_are_sampled_with_their_own_labels():
    labels = np.arange(10**6) // 250_000
    x = np.column_stack([labels, np.random.default_rng(0).random(10**6) / 10])
    ax = xclust.plot.clusters(x, labels)
    rows = ax.collections[0]
    assert len(rows.get_offsets()) == 20_000
    assert same_grouping(rows.get_facecolors(), rows.get_offsets()[:, 0].tolist())
    assert "20,000 of 1,000,000" in ax.get_title()
    assert "5,000 of 1,000,000" in xclust.plot.silhouettes(x, labels).get_title()


def test_iris_from_its_first_three_rows_iteration_by_iteration(backend, data_file, reference):
    expected = reference["kmeans"]["iris"]["from_first_three_rows_times_ten"]
    iris = np.round(10 * np.loadtxt(data_file("iris.data"), delimiter=",", usecols=range(4)))
    x, states = backend.asarray(iris, "float32"), []
    xclust.kmeans(x, 3, init=iris[:3], tol=0, callback=states.append)
    panels = xclust.plot.iterations(x, states).axes
    assert len(panels) == expected["assignment_passes"]
    assert panels[-1].get_title() == f"iteration 12, inertia {expected['inertia']:.6g}"
    for panel, state in zip(panels, states, strict=True):
        labels = cdist(iris, backend.to_numpy(state.centers)[0]).argmin(axis=1)
        assert same_grouping(panel.collections[0].get_facecolors(), labels)


def test_iterations_follow_one_replicate_and_thin_a_long_run(ax):
    states = []
    result = xclust.kmeans(IRIS, 3, init=np.stack([IRIS[:3], START]), tol=0, callback=states.append)
    assert len(xclust.plot.iterations(IRIS, states).axes) == result.n_iter
    quick = KMeans(3, init=START, tol=0).fit(IRIS).n_iter_
    assert len(xclust.plot.iterations(IRIS, states, replicate=1).axes) == quick < len(states)
    xclust.plot.iterations(IRIS, states, replicate=0, max_panels=4, ax=ax)
    shown = [int(panel.get_title().split()[1].rstrip(",")) for panel in ax.child_axes]
    assert (len(set(shown)), shown[0], shown[-1]) == (4, 1, len(states))


def test_the_gif_has_a_frame_for_each_iteration(tmp_path):
    states = []
    result = xclust.kmeans(IRIS, 3, init=START, callback=states.append)
    xclust.plot.animation(IRIS, states, tmp_path / "lloyd.gif")
    with pytest.importorskip("PIL.Image").open(tmp_path / "lloyd.gif") as gif:
        assert (gif.format, gif.n_frames) == ("GIF", result.n_iter)


def test_confusion_puts_matched_pairs_on_the_diagonal(backend, ax):
    true, pred = [0, 0, 0, 5, 5, 5, 9, 9], [7, 7, 1, 3, 3, 7, 3, 3]
    xclust.plot.confusion(backend.asarray(true), backend.asarray(pred), ignore_index=9, ax=ax)
    assert ax.images[0].get_array().tolist() == [[2, 0, 1], [1, 2, 0]]
    assert (texts(ax.get_yticklabels()), texts(ax.get_xticklabels())) == (["0", "5"], ["7", "3", "1"])
    assert ax.get_title() == "Accuracy 66.7% (4/6)"


def test_77_names_are_all_shown_and_do_not_overlap():
    labels = np.arange(770) % 77
    ax = xclust.plot.confusion([f"class number {label}" for label in labels], labels)
    ax.figure.draw_without_rendering()
    for ticks in (ax.get_xticklabels(), ax.get_yticklabels()):
        boxes = [tick.get_window_extent().padded(-0.5) for tick in ticks]
        assert len(boxes) == 77
        assert not any(box.overlaps(following) for box, following in pairwise(boxes))
    assert (
        len(np.unique(xclust.plot.clusters(labels[:, None], labels).collections[0].get_facecolors(), axis=0))
        == 77
    )


def test_confusion_of_very_many_labels_is_binned(ax):
    labels = np.arange(40_000) // 2
    counts = xclust.plot.confusion(labels, labels[::-1], ax=ax).images[0].get_array()
    np.testing.assert_array_equal(counts, 40 * np.eye(1000))


def test_centres_as_images(backend, ax):
    centers = np.array([[0, 1, 2, 3, 4, 5], [8, 8, 8, 0, 0, 0]], dtype=np.float32)
    sheet = xclust.plot.centers(backend.asarray(centers), (2, 3), ax=ax).images[0].get_array()
    np.testing.assert_allclose(sheet[1:, :3, 0], 1 - centers[0].reshape(2, 3) / 8)
    np.testing.assert_allclose(sheet[1:, -3:, 0], 1 - centers[1].reshape(2, 3) / 8)


def test_colour_channels_may_come_first_or_last():
    image = np.arange(24.0).reshape(2, 4, 3) / 23
    for stored in (image, image.transpose(2, 0, 1)):
        sheet = xclust.plot.centers(stored.reshape(1, -1), stored.shape).images[0].get_array()
        np.testing.assert_allclose(sheet[1:], image)


def test_replicates(backend, ax):
    x = backend.asarray([[0], [2], [10], [13]], "float32")
    result = xclust.kmeans(x, 3, init=[[[0], [2], [11]], [[1], [10], [13]]])
    assert xclust.plot.replicates(result, ax=ax).lines[0].get_ydata().tolist() == [2, 4.5]


@pytest.mark.slow
def test_silhouettes(backend, ax):
    xclust.plot.silhouettes(
        backend.asarray(IRIS, "float32"), backend.asarray(SPECIES), metric="cosine", ax=ax
    )
    expected = silhouette_samples(IRIS, SPECIES, metric="cosine")
    assert ax.lines[0].get_ydata()[0] == pytest.approx(expected.mean(), abs=1e-5)
    for species, area in enumerate(ax.collections):
        assert area.get_paths()[0].vertices[:, 1].max() == pytest.approx(expected[species == SPECIES].max())


def test_sweep_leaves_a_gap_for_an_undefined_score():
    swept = xclust.sweep_k([[0], [2], [10], [12]], [2, 1], random_state=0)
    inertia, davies_bouldin = xclust.plot.sweep(swept, scores=["inertia", "davies_bouldin"]).axes
    assert inertia.lines[0].get_xydata().tolist() == [[1, 104], [2, 4]]
    np.testing.assert_allclose(davies_bouldin.lines[0].get_ydata(), [np.nan, 0.2])


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("clusters", (IRIS, SPECIES[:9]), "same length"),
        ("clusters", (IRIS * np.nan, SPECIES), "NaN"),
        ("iterations", (IRIS, []), "callback=states.append"),
        ("centers", (np.ones((2, 6)),), "pass shape="),
        ("replicates", (IRIS,), "what xclust.kmeans returns"),
        ("sweep", ([],), "what xclust.sweep_k returns"),
    ],
)
def test_bad_input_is_named(name, arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        getattr(xclust.plot, name)(*arguments)
    assert not pyplot.get_fignums()


def test_silhouettes_of_a_standardised_model_are_in_its_units(ax):
    model = xclust.KMeansResult.load(Path(released.__file__).with_name("0.1.0-424ecb0") / "standardized.npz")
    x = np.array([[0.0, 1], [2, 1], [10, 0], [12, 0], [14, 0]])
    expected = silhouette_samples(x / x.std(axis=0), model.labels).mean()
    assert xclust.plot.silhouettes(x, model, ax=ax).get_title() == f"Mean silhouette {expected:.3f}"


def test_iterations_are_drawn_in_the_metric_of_the_fit(ax):
    x, states = np.array([[1.0, 0], [40, 30], [0, 2], [-30, 40]]), []
    xclust.kmeans(x, 2, metric="cosine", init=x[[0, 2]], callback=states.append)
    xclust.plot.animation(x, states, ax=ax).to_jshtml()
    for panel in (ax, xclust.plot.iterations(x, states).axes[0]):
        np.testing.assert_allclose(
            panel.collections[0].get_offsets(), [[1, 0], [0.8, 0.6], [0, 1], [-0.6, 0.8]]
        )
