"""Clustering scores, under scikit-learn's names wherever it has them."""

from xclust.metrics._external.information_scores import (
    adjusted_mutual_info_score,
    completeness_score,
    homogeneity_completeness_v_measure,
    homogeneity_score,
    mutual_info_score,
    normalized_mutual_info_score,
    v_measure_score,
)
from xclust.metrics._external.matching import (
    best_overlap_score,
    cluster_accuracy_score,
    matched_iou_score,
    purity_score,
)
from xclust.metrics._external.pair_counts import (
    adjusted_rand_score,
    fowlkes_mallows_score,
    pair_confusion_matrix,
    pair_jaccard_score,
    rand_score,
)
from xclust.metrics._indices.internal import (
    calinski_harabasz_score,
    davies_bouldin_score,
    dunn_score,
    silhouette_samples,
    silhouette_score,
)
from xclust.metrics._tables.matrices import contingency_matrix

__all__ = [
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "best_overlap_score",
    "calinski_harabasz_score",
    "cluster_accuracy_score",
    "completeness_score",
    "contingency_matrix",
    "davies_bouldin_score",
    "dunn_score",
    "fowlkes_mallows_score",
    "homogeneity_completeness_v_measure",
    "homogeneity_score",
    "matched_iou_score",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "pair_confusion_matrix",
    "pair_jaccard_score",
    "purity_score",
    "rand_score",
    "silhouette_samples",
    "silhouette_score",
    "v_measure_score",
]
