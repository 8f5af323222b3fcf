"""The benchmarks' inputs: real data where it is present, and seeded synthetic rows."""

import gzip
from typing import Any

import numpy as np

from benchmarks.timing import DATA

_TOPICS = 2000


def embeddings(n: int, d: int, device: str | None = None) -> Any:
    """float32 rows of length 1: overlapping topics of uneven size, with a decaying spectrum.

    A NumPy array, or with `device` a tensor whose noise is drawn there.
    """
    rng = np.random.default_rng(0)
    shares = (np.arange(_TOPICS) + 20.0) ** -0.7
    topic = rng.choice(_TOPICS, n, p=shares / shares.sum())
    means = (rng.standard_normal((_TOPICS, d)) + 0.6 * rng.standard_normal(d)).astype(np.float32)
    rotation = np.linalg.qr(rng.standard_normal((d, d)))[0]
    mixing = (rotation / np.sqrt(np.arange(d) + 10.0)[:, None]).astype(np.float32)
    if device is None:
        noise = rng.standard_normal((n, d), np.float32)
    else:
        import torch

        topic, means, mixing = (torch.as_tensor(part, device=device) for part in (topic, means, mixing))
        torch.manual_seed(0)
        noise = torch.randn(n, d, device=device)
    x = (means[topic] + noise) @ mixing
    return x / ((x * x).sum(1) ** 0.5)[:, None]


def mixture(n: int, d: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """float32 rows from k overlapping clusters, and their labels."""
    rng = np.random.default_rng(0)
    labels = rng.integers(k, size=n)
    return rng.standard_normal((k, d), np.float32)[labels] + rng.standard_normal((n, d), np.float32), labels


def zipf_classes(n: int, d: int, classes: int) -> np.ndarray:
    """float32 rows from separate classes whose sizes follow Zipf's law."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, classes + 1)
    labels = rng.choice(classes, n, p=shares / shares.sum())
    return (5 * rng.standard_normal((classes, d))[labels] + rng.standard_normal((n, d))).astype(np.float32)


def lognormal(n: int, d: int) -> np.ndarray:
    return np.random.default_rng(0).lognormal(0, 2, (n, d)).astype(np.float32)


def unbalance() -> np.ndarray:
    return np.loadtxt(DATA / "sipu/unbalance.data.gz", np.float32)


def mnist_3000() -> np.ndarray:
    from scipy.io import loadmat

    with (DATA / "mnist3000.mat").open("rb") as file:  # given a missing path, loadmat raises a bare OSError
        return np.ascontiguousarray(loadmat(file)["X"], np.float32)


def mnist() -> np.ndarray:
    parts = [
        gzip.decompress((DATA / f"mnist/{part}-images-idx3-ubyte.gz").read_bytes())[16:]
        for part in ("train", "t10k")
    ]
    return np.frombuffer(b"".join(parts), np.uint8).reshape(-1, 784).astype(np.float32)


def banking77() -> np.ndarray:
    return np.load(DATA / "banking77_minilm.npz")["X"].astype(np.float32)


def banking77_tfidf() -> Any:
    """Words and pairs of words."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(ngram_range=(1, 2)).fit_transform(np.load(DATA / "banking77_minilm.npz")["text"])


def iris() -> np.ndarray:
    return np.loadtxt(DATA / "iris.data", np.float32, delimiter=",", usecols=range(4))


def _token_table(model: str, tensor: str) -> np.ndarray:
    """Downloaded on first use. Without the libraries or a network it is missing, like any other data."""
    try:
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open

        path = hf_hub_download(model, "model.safetensors")
    except (ImportError, OSError) as error:
        raise FileNotFoundError(f"{model}: {error}") from None
    with safe_open(path, "np") as tensors:
        return tensors.get_tensor(tensor)


def gpt2_table() -> np.ndarray:
    return _token_table("openai-community/gpt2", "wte.weight")


def minilm_table() -> np.ndarray:
    model = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    return _token_table(model, "embeddings.word_embeddings.weight")
