"""Everything that a caller can read from an object, as JSON. It runs under every release."""

import dataclasses

import numpy as np

ROWS = np.array([[11.0, 0], [3, 0], [6, 9]])  # for the methods that take rows


def _plain(value):
    if hasattr(value, "tolist") and hasattr(value, "dtype"):
        library = type(value).__module__.partition(".")[0]
        return {"library": library, "dtype": str(value.dtype), "values": value.tolist()}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return contents(value) if type(value).__module__.startswith("xclust") else value


def _attributes(value, *names):
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def contents(value):
    """The public attributes of `value`, and what its methods answer."""
    found = {}
    if dataclasses.is_dataclass(value):
        found = _attributes(value, *(f.name for f in dataclasses.fields(value) if not f.name.startswith("_")))
    if hasattr(value, "get_params"):
        found = value.get_params() | _attributes(value, *(name for name in vars(value) if name.endswith("_")))
    if hasattr(value, "transform") and (hasattr(value, "centers") or hasattr(value, "cluster_centers_")):
        found |= {"predict": value.predict(ROWS), "transform": value.transform(ROWS)}
    elif hasattr(value, "predict") and hasattr(value, "centers"):  # a batch of two
        found["predict"] = value.predict(np.stack([ROWS, ROWS]))
    if hasattr(value, "mapping"):
        found |= _attributes(value, "class_accuracy", "class_iou") | {"apply": value.apply([9, 5])}
    if hasattr(value, "counts"):
        found = _attributes(value, "classes", "clusters", "counts") | {"scores": value.scores()}
    if hasattr(value, "compute"):
        options = _attributes(value, "score_names", "ignore_index", "n_clusters", "kmeans_options")
        found = options | {"compute": value.compute()}
    assert found, f"nothing is read from a {type(value).__name__}"
    return _plain(found)
