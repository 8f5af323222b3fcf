"""Writes the files beside it with AnnData and gensim, which the tests do not install."""

from pathlib import Path

import numpy as np

# Eighths, which every format holds exactly. A third of them are zero.
X = (np.arange(120).reshape(24, 5) ** 2 % 37 / 8 + np.arange(24)[:, None] % 3 * 9) * (
    np.arange(120) % 7 > 1
).reshape(24, 5)
KINDS = np.array(["ant", "bee", "fly"])[np.arange(24) % 3]
WORDS = ['"', ",", "#", "1", "nan", "'", "\xa0", "é", "=A1", '"a', "%", ";", *"abcdefghijkl"]

if __name__ == "__main__":
    import anndata
    import pandas as pd
    from gensim.models import KeyedVectors
    from scipy.sparse import csr_matrix

    here = Path(__file__).parent
    cells = pd.DataFrame({"kind": pd.Categorical(KINDS), "n": np.arange(24.0)}, [f"c{i}" for i in range(24)])
    anndata.AnnData(csr_matrix(X), cells, obsm={"X_pca": X[:, :2]}).write_h5ad(here / "cells.h5ad")
    vectors = KeyedVectors(5)
    vectors.add_vectors(WORDS, X)
    vectors.save_word2vec_format(str(here / "word2vec.txt"))
    vectors.save_word2vec_format(str(here / "glove.txt"), write_header=False)
