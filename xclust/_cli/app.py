"""The commands and their flags. The work is imported only once the flags are parsed, so help is quick."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

app = Typer(
    help="Cluster the rows of a file with k-means, and score clusterings. Start with: xclust demo",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(flag: str, metavar: str, text: str, **limits: Any) -> Any:
    return Option(flag, metavar=metavar, help=text, **limits)


File = Annotated[
    str,
    Argument(
        metavar="FILE",
        help="CSV or other text, xlsx, Parquet, npy, npz, mat, HDF5, safetensors, pt, fvecs, IDX.",
    ),
]
Labels = Annotated[
    str | None,
    _option(
        "--labels", "NAME", "True classes: a column, its position (0 first, -1 last), an array or a file."
    ),
]
Features = Annotated[
    str | None,
    _option("--features", "NAMES", "Columns to use, with commas between, or an array. Default: all numbers."),
]
Replicates = Annotated[int, _option("--n-init", "N", "Replicates; the best is kept.", min=1)]
Seed = Annotated[int | None, _option("--seed", "S", "Makes the run repeatable.", min=0)]
Metric = Annotated[str, _option("--metric", "M", "euclidean, cosine, correlation, cityblock or hamming.")]
Device = Annotated[str | None, _option("--device", "D", "Where to compute, such as cuda or cuda:1.")]
Standardize = Annotated[bool, Option("--standardize", help="Scale each column to mean 0 and variance 1.")]
Sep = Annotated[str | None, _option("--sep", "C", "The separator in a text file: a character, tab or space.")]
Decimal = Annotated[str | None, _option("--decimal", "C", "The decimal mark: . or ,")]
SkipRows = Annotated[int | None, _option("--skip-rows", "N", "Rows to pass over above a table.", min=0)]
Encoding = Annotated[str | None, _option("--encoding", "E", "The encoding of text files. Default: utf-8.")]
Out = Annotated[Path | None, _option("--out", "DIR", "Write the results into this directory.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output files that exist.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of tables.")]


@app.command()
def demo(as_json: Json = False) -> None:
    """Cluster 1,797 handwritten digits that come with xclust."""
    from xclust._cli import jobs

    jobs.demo(as_json)


@app.command()
def check() -> int:
    """Test every library, device and path here on known answers, and print a report."""
    from xclust._cli.check import check

    return check()


@app.command()
def fit(
    file: File,
    k: Annotated[int, _option("-k", "K", "The number of clusters.", min=1)],
    n_init: Replicates = 10,
    labels: Labels = None,
    seed: Seed = None,
    metric: Metric = "euclidean",
    device: Device = None,
    features: Features = None,
    standardize: Standardize = False,
    sep: Sep = None,
    decimal: Decimal = None,
    skip_rows: SkipRows = None,
    encoding: Encoding = None,
    out: Out = None,
    overwrite: Overwrite = False,
    report: Annotated[
        Path | None, _option("--report", "FILE.html", "Write a page of scores and plots.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Cluster the rows of a file, and score the clusters."""
    from xclust._cli import jobs

    request = jobs.Request(file, jobs.Reading(sep, decimal, skip_rows, encoding), features, labels)
    options = {"n_init": n_init, "random_state": seed, "metric": metric, "device": device}
    jobs.fit(request, k, options, standardize, jobs.Outputs(out, report, overwrite), as_json)


# Unknown options are let through so that the position -1 can be an argument.
@app.command(context_settings={"ignore_unknown_options": True})
def score(
    true: Annotated[
        str, Argument(metavar="TRUE", help="The classes: FILE, FILE:NAME, or a column of --data.")
    ],
    pred: Annotated[str, Argument(metavar="PRED", help="The clusters, given in the same way.")],
    data: Annotated[str | None, _option("--data", "FILE", "The rows, for the internal indices.")] = None,
    features: Features = None,
    sep: Sep = None,
    decimal: Decimal = None,
    skip_rows: SkipRows = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Score clusters against true classes."""
    from xclust._cli import jobs

    jobs.score(true, pred, data, features, jobs.Reading(sep, decimal, skip_rows, encoding), as_json)


@app.command()
def sweep(
    file: File,
    k: Annotated[str, _option("-k", "FROM:TO", "The numbers of clusters, both ends included, as in 2:20.")],
    n_init: Replicates = 10,
    labels: Labels = None,
    seed: Seed = None,
    metric: Metric = "euclidean",
    device: Device = None,
    features: Features = None,
    standardize: Standardize = False,
    sep: Sep = None,
    decimal: Decimal = None,
    skip_rows: SkipRows = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Fit and score each number of clusters in a range."""
    from xclust._cli import jobs

    request = jobs.Request(file, jobs.Reading(sep, decimal, skip_rows, encoding), features, labels)
    options = {"n_init": n_init, "random_state": seed, "metric": metric, "device": device}
    jobs.sweep(request, k, options, standardize, as_json)


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model file, or the directory of fit --out.")],
    file: File,
    labels: Labels = None,
    device: Device = None,
    features: Features = None,
    sep: Sep = None,
    decimal: Decimal = None,
    skip_rows: SkipRows = None,
    encoding: Encoding = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Print each row's nearest centre in a saved model."""
    from xclust._cli import jobs

    request = jobs.Request(file, jobs.Reading(sep, decimal, skip_rows, encoding), features, labels)
    jobs.predict(model, request, device, jobs.Outputs(out, None, overwrite), as_json)
