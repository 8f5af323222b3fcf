"""A type checker must flag each line that calls xclust. This program is never run."""

import numpy as np

import xclust

x = np.zeros((4, 2))
xclust.kmeens(x, 2)
xclust.plot.clustres(x, [0, 1])
xclust.kmeans("rows.csv", 2)
xclust.kmeans(None, 2)
xclust.kmeans(x, 2, metric="cosin")
xclust.kmeans(x, 2, init="kmeans++")
xclust.kmeans(x, 2, random_state="0")
xclust.kmeans(x, 2, device=0)
xclust.kmeans(x, 2).labels.cuda()
xclust.kmeans_batch(x, 2, metric="hamming")
xclust.sweep_k(x, [2], n_inti=3)
xclust.sweep_k(x, [2], init=x)
xclust.KMeans(2, n_init="all")
xclust.KMeans(2).set_params(n_cluster=3)
xclust.evaluate([0], [0], scores="nim")
xclust.evaluate([0], [0], scores=["nmi", "acuracy"])
xclust.metrics.silhouette_score(x, [0, 1], njobs=2)
xclust.metrics.normalized_mutual_info_score([0], [0], average_method="mean")
xclust.use_kernels("fast")
xclust.torch.ClusteringScores("silhouette")
xclust.torch.ClusteringScores(sync_on_compte=False)
xclust.torch.KMeansProbe(2, n_inti=3)
