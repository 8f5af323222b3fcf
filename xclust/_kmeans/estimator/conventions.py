"""The methods that scikit-learn expects of a transformer. They work without it installed."""

import importlib
import inspect
import sys
import warnings
from collections.abc import Callable, Collection
from typing import Any, Literal, Self, TypedDict, Unpack

import numpy as np

from xclust._backends import Array, as_array, restored, to_host
from xclust._inputs.checks import check_choice, check_matrix
from xclust._inputs.columns import Columns, by_name, columns_of, feature_columns, text_names
from xclust._types import Data, Device, Init, Metric, Replicates, Seed

_UNCHANGED = "$UNCHANGED$"  # as in `sklearn.utils.metadata_routing`


class NotFittedError(ValueError, AttributeError):
    """Stands in for scikit-learn's error of this name, where that is not loaded."""


class Parameters(TypedDict, total=False):
    """The parameters of `KMeans`, for `set_params`."""

    n_clusters: int
    init: Init | Callable[..., Data]
    n_init: Replicates
    max_iter: int
    tol: float
    verbose: int
    random_state: Seed | None
    copy_x: bool
    algorithm: Literal["lloyd", "elkan"]
    metric: Metric
    refine: bool
    device: Device | None
    train_size: int | None
    size_min: int | None
    size_max: int | None


class Conventions:
    """Parameters, feature names, routing and outputs, for a class whose `__init__` only stores keywords."""

    n_features_in_: int
    feature_names_in_: np.ndarray
    cluster_centers_: Array
    _metadata_request: Any
    _other_names: tuple[str, ...] | None = None  # of the columns of the fit, if they were not all text

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in sorted(inspect.signature(type(self)).parameters)}

    def set_params(self, **params: Unpack[Parameters]) -> Self:
        """Change some of the constructor's arguments."""
        known = self.get_params()
        for name in params:
            check_choice(name, f"a parameter of {type(self).__name__}", known)
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def get_metadata_routing(self) -> Any:
        """Return a `MetadataRequest`, which tells a pipeline which methods want `sample_weight`."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)  # a copy
        request = MetadataRequest(owner=type(self).__name__)
        for method in (request.fit, request.partial_fit, request.score):
            method.add_request(param="sample_weight", alias=None)
        request.fit.add_request(param="pinned", alias=None)
        return request

    def _request(self, method: str, **aliases: Any) -> Self:
        from sklearn import get_config

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                f"set_{method}_request is only available when metadata routing is enabled; "
                "call sklearn.set_config(enable_metadata_routing=True)"
            )
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if alias != _UNCHANGED:
                getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request = request  # under the name that `sklearn.clone` copies
        return self

    def set_fit_request(
        self, *, sample_weight: bool | str | None = _UNCHANGED, pinned: bool | str | None = _UNCHANGED
    ) -> Self:
        """Say whether scikit-learn's metadata routing passes each of these to `fit`, or under what name."""
        return self._request("fit", sample_weight=sample_weight, pinned=pinned)

    def set_partial_fit_request(self, *, sample_weight: bool | str | None = _UNCHANGED) -> Self:
        """Do for `partial_fit` what `set_fit_request` does for `fit`."""
        return self._request("partial_fit", sample_weight=sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None = _UNCHANGED) -> Self:
        """Do for `score` what `set_fit_request` does for `fit`."""
        return self._request("score", sample_weight=sample_weight)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
            raise error(f"This {type(self).__name__} is not fitted yet; call fit first")

    def _remember_columns(self, columns: Columns | None, width: int) -> None:
        self.n_features_in_ = width
        vars(self).pop("feature_names_in_", None)
        vars(self).pop("_other_names", None)
        if columns and columns.are_text:
            self.feature_names_in_ = np.array(columns.names, dtype=object)
        elif columns:
            self._other_names = columns.names

    def _fitted_columns(self, width: int) -> Columns | None:
        if hasattr(self, "feature_names_in_"):
            return Columns(tuple(self.feature_names_in_))
        if self._other_names:
            return Columns(self._other_names, are_text=False)
        return feature_columns(self.cluster_centers_, width)  # which may have been set by hand

    def _check_columns(self, data: Any) -> Array:
        """`data` as a matrix in the columns of the fit.

        Text names must be in the fit's order, as in scikit-learn. It ignores other names, which are matched.
        """
        self._require_fitted()
        if len(shape := tuple(as_array(self.cluster_centers_).shape)) != 2 or 0 in shape:
            raise ValueError(
                f"cluster_centers_ must be a dense array of shape (n_clusters, n_features), not {shape}"
            )
        own, width = type(self).__name__, shape[1]
        names, fitted = text_names(columns_of(data)), getattr(self, "feature_names_in_", None)
        if names is None and fitted is not None:
            warnings.warn(
                f"X does not have valid feature names, but {own} was fitted with some", stacklevel=3
            )
        elif names is not None and fitted is not None and list(names) != list(fitted):
            raise ValueError(
                f"The feature names should match those that were passed during fit, in order: X has "
                f"{list(names)}, and the fit had {list(fitted)}; pass X[estimator.feature_names_in_]"
            )
        data = by_name(data, self._fitted_columns(width), "X", "the fit")
        x = check_matrix(data, "X")
        if x.shape[1] != width:
            raise ValueError(f"X has {x.shape[1]} features, but {own} is expecting {width} features as input")
        return x

    def get_feature_names_out(self, input_features: Collection[str] | np.ndarray | None = None) -> np.ndarray:
        """The names of the columns of `transform`: "kmeans0", "kmeans1" and so on."""
        self._require_fitted()
        if input_features is not None:
            if list(input_features) != list(getattr(self, "feature_names_in_", input_features)):
                raise ValueError("input_features is not equal to feature_names_in_; pass those, or None")
            if len(input_features) != self.n_features_in_:
                raise ValueError(f"input_features should have length equal to {self.n_features_in_}")
        prefix, count = type(self).__name__.lower(), as_array(self.cluster_centers_).shape[0]
        return np.array([f"{prefix}{index}" for index in range(count)], dtype=object)

    def set_output(self, *, transform: Literal["default", "pandas", "polars"] | None = None) -> Self:
        """Make `transform` return "pandas" or "polars" frames, or arrays ("default")."""
        if transform is not None:  # under the name that `sklearn.clone` copies
            self._sklearn_output_config = {
                "transform": check_choice(transform, "transform", ("default", "pandas", "polars"))
            }
        return self

    def _as_output(self, values: Array, data: Any) -> Any:
        sklearn = sys.modules.get("sklearn")
        everywhere = sklearn.get_config()["transform_output"] if sklearn else "default"
        kind = getattr(self, "_sklearn_output_config", {}).get("transform", everywhere)
        if kind == "default":
            return restored(values, data)
        frame, names = importlib.import_module(kind).DataFrame, self.get_feature_names_out().tolist()
        if kind == "polars":
            return frame(to_host(values), schema=names, orient="row")
        return frame(to_host(values), columns=names, index=data.index if isinstance(data, frame) else None)
