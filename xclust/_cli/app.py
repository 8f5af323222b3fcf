"""The commands and their flags. The work is imported only once the flags are parsed, so help is quick."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option, Typer

from xclust import __version__

app = Typer(
    help="Cluster the rows of a file with k-means, and score clusterings. Start with: xclust demo",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(flag: str, metavar: str, text: str, **limits: Any) -> Any:
    return Option(flag, metavar=metavar, help=text, **limits)


Files = Annotated[
    list[str],
    Argument(
        metavar="FILE...",
        help="One file, several, or a folder: CSV or other text, JSON Lines, xlsx, Parquet, npy, npz, mat, "
        "HDF5, h5ad, safetensors, pt, fvecs, IDX, word vectors, LIBSVM, ARFF, Matrix Market.",
    ),
]
Labels = Annotated[
    str | None,
    _option(
        "--labels", "NAME", "True classes: a column, its position (0 first, -1 last), an array or a file."
    ),
]
FeatureNames = Annotated[
    str | None,
    _option("--features", "NAMES", "Columns to use, with commas between, or an array. Default: all numbers."),
]
Drop = Annotated[list[str] | None, _option("--drop", "COLUMNS", "These are not features; commas between.")]
DropMissing = Annotated[
    bool, Option("--drop-missing", help="Pass over rows with a missing feature; their cluster is -1.")
]
ExactLabels = Annotated[bool, Option("--exact-labels", help="Every spelling is its own class, NA too.")]
PairBy = Annotated[
    str | None,
    _option("--pair-by", "COLUMN", "Pair a file of labels with the rows by these ids, or by position."),
]
Text = Annotated[str | None, _option("--text", "COLUMN", "Show this text of typical rows in the report.")]
SkipFooter = Annotated[
    int | None, _option("--skip-footer", "N", "Rows to pass over at a table's end.", min=0)
]
Totals = Annotated[str | None, _option("--totals", "drop|keep", "Settles the rows that may be totals.")]
Replicates = Annotated[str, _option("--n-init", "N", "Replicates, or auto; the best is kept.")]
Init = Annotated[
    str,
    _option("--init", "START", "auto, merge, k-means++, random, tree; in fit, also a model or centres."),
]
MaxIter = Annotated[int, _option("--max-iter", "N", "The most iterations; 0 labels by the starts.", min=0)]
Tol = Annotated[float, _option("--tol", "T", "Stop when the centres move this little.", min=0)]
Refine = Annotated[bool, Option("--refine", help="Search on from the best replicate for a lower inertia.")]
TrainSize = Annotated[int | None, _option("--train-size", "N", "Fit on N sampled rows; label all.", min=1)]
SizeMin = Annotated[int | None, _option("--size-min", "N", "Give each cluster at least N rows.", min=0)]
SizeMax = Annotated[int | None, _option("--size-max", "N", "Give each cluster at most N rows.", min=1)]
Seed = Annotated[int | None, _option("--seed", "S", "Makes the run repeatable.", min=0)]
Metric = Annotated[str, _option("--metric", "M", "euclidean, cosine, correlation, cityblock or hamming.")]
Device = Annotated[str | None, _option("--device", "D", "Where to compute, such as cuda or cuda:1.")]
Standardize = Annotated[bool, Option("--standardize", help="Scale each column to mean 0 and variance 1.")]
Sep = Annotated[str | None, _option("--sep", "C", "The separator in a text file: a character, tab or space.")]
Decimal = Annotated[str | None, _option("--decimal", "C", "The decimal mark: . or ,")]
SkipRows = Annotated[int | None, _option("--skip-rows", "N", "Rows to pass over above a table.", min=0)]
Encoding = Annotated[str | None, _option("--encoding", "E", "The encoding of text files. Default: utf-8.")]
NoQuotes = Annotated[bool, Option("--no-quotes", help="Read quotes in a text file as any other character.")]
Keep = Annotated[
    list[str] | None,
    _option("--keep", "COLUMNS", "Copy these ids or texts beside the labels; commas between."),
]
Distance = Annotated[bool, Option("--distance", help="Add each row's distance to its centre.")]
Report = Annotated[Path | None, _option("--report", "FILE.html", "Write a page of scores and plots.")]
Out = Annotated[Path | None, _option("--out", "DIR", "Write the results into this directory.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output files that exist.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of tables.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"xclust {__version__}")
        raise Exit


@app.callback()
def common(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    save: Annotated[
        Path | None, _option("--save", "FILE.csv", "Also write the digits, to try the other commands on.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Cluster 1,797 handwritten digits that come with xclust."""
    from xclust._cli.jobs.fit import demo

    demo(save, overwrite, as_json)


@app.command()
def check() -> int:
    """Test every library, device and path here on known answers, and print a report."""
    from xclust._cli.check import check

    return check()


@app.command("compile")
def compile_kernels() -> None:
    """Compile the CPU's kernels ahead, for a Docker image or a CI cache, and print their folder."""
    from xclust._kernels.dispatch import fill_cache

    print(fill_cache())


@app.command()
def fit(
    files: Files,
    k: Annotated[int, _option("-k", "K", "The number of clusters.", min=1)],
    n_init: Replicates = "auto",
    labels: Labels = None,
    seed: Seed = None,
    metric: Metric = "euclidean",
    init: Init = "auto",
    max_iter: MaxIter = 300,
    tol: Tol = 1e-4,
    refine: Refine = False,
    train_size: TrainSize = None,
    size_min: SizeMin = None,
    size_max: SizeMax = None,
    device: Device = None,
    features: FeatureNames = None,
    drop: Drop = None,
    drop_missing: DropMissing = False,
    exact_labels: ExactLabels = False,
    pair_by: PairBy = None,
    standardize: Standardize = False,
    sep: Sep = None,
    decimal: Decimal = None,
    skip_rows: SkipRows = None,
    skip_footer: SkipFooter = None,
    totals: Totals = None,
    encoding: Encoding = None,
    no_quotes: NoQuotes = False,
    keep: Keep = None,
    distance: Distance = False,
    out: Out = None,
    overwrite: Overwrite = False,
    report: Report = None,
    text: Text = None,
    as_json: Json = False,
) -> None:
    """Cluster the rows of a file, and score the clusters."""
    from xclust._cli import flags
    from xclust._cli.inputs import Request
    from xclust._cli.jobs.fit import fit
    from xclust._cli.outputs import Outputs

    reading = flags.reading(locals())
    request = Request(files, reading, features, [] if labels is None else [labels])
    options: dict[str, Any] = {"n_init": flags.replicates(n_init), "random_state": seed}
    options |= {"metric": metric, "device": device}
    options |= {"init": init, "max_iter": max_iter, "tol": tol, "refine": refine, "train_size": train_size}
    options |= {"size_min": size_min, "size_max": size_max}
    outputs = Outputs(out, report, overwrite)
    fit(request, k, options, outputs, standardize=standardize, distance=distance, as_json=as_json)


# Unknown options are let through so that the position -1 can be an argument.
@app.command(context_settings={"ignore_unknown_options": True})
def score(
    names: Annotated[
        list[str],
        Argument(
            metavar="[TRUE] PRED",
            help="The classes and the clusters: each a FILE, FILE:NAME, or a column of --data. "
            "With --data, the clusters are enough.",
        ),
    ],
    data: Annotated[str | None, _option("--data", "FILE", "The rows, for the internal indices.")] = None,
    metric: Annotated[
        str | None, _option("--metric", "M", "For silhouette and Dunn; as in fit. Default: euclidean.")
    ] = None,
    features: FeatureNames = None,
    drop: Drop = None,
    drop_missing: DropMissing = False,
    exact_labels: ExactLabels = False,
    pair_by: PairBy = None,
    sep: Sep = None,
    decimal: Decimal = None,
    skip_rows: SkipRows = None,
    skip_footer: SkipFooter = None,
    totals: Totals = None,
    encoding: Encoding = None,
    no_quotes: NoQuotes = False,
    as_json: Json = False,
) -> None:
    """Score clusters against true classes, by their rows, or both."""
    if len(names) > 2 or (len(names) == 1 and data is None):
        raise BadParameter(f"give TRUE and PRED, or PRED and --data, not {' '.join(names)}")
    from xclust._cli import flags
    from xclust._cli.jobs.score import score

    reading = flags.reading(locals())
    score(names, data, features, metric, reading, as_json)


@app.command()
def sweep(
    files: Files,
    k: Annotated[str, _option("-k", "KS", "As in 8,16,32 or 2:20 or 10:100:10; both ends are included.")],
    n_init: Replicates = "auto",
    labels: Labels = None,
    seed: Seed = None,
    metric: Metric = "euclidean",
    init: Init = "auto",
    max_iter: MaxIter = 300,
    tol: Tol = 1e-4,
    refine: Refine = False,
    train_size: TrainSize = None,
    device: Device = None,
    features: FeatureNames = None,
    drop: Drop = None,
    drop_missing: DropMissing = False,
    exact_labels: ExactLabels = False,
    pair_by: PairBy = None,
    standardize: Standardize = False,
    sep: Sep = None,
    decimal: Decimal = None,
    skip_rows: SkipRows = None,
    skip_footer: SkipFooter = None,
    totals: Totals = None,
    encoding: Encoding = None,
    no_quotes: NoQuotes = False,
    overwrite: Overwrite = False,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Fit and score several numbers of clusters."""
    from xclust._cli import flags
    from xclust._cli.inputs import Request
    from xclust._cli.jobs.sweep import sweep
    from xclust._cli.outputs import Outputs

    reading = flags.reading(locals())
    request = Request(files, reading, features, [] if labels is None else [labels])
    options: dict[str, Any] = {"n_init": flags.replicates(n_init), "random_state": seed}
    options |= {"metric": metric, "device": device}
    options |= {"init": init, "max_iter": max_iter, "tol": tol, "refine": refine, "train_size": train_size}
    outputs = Outputs(None, report, overwrite)
    sweep(request, flags.cluster_counts(k), options, outputs, standardize=standardize, as_json=as_json)


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model file, or the directory of fit --out.")],
    files: Files,
    labels: Labels = None,
    top: Annotated[
        int | None, _option("--top", "N", "Give the N nearest centres, with distances.", min=1)
    ] = None,
    device: Device = None,
    features: FeatureNames = None,
    drop: Drop = None,
    drop_missing: DropMissing = False,
    exact_labels: ExactLabels = False,
    pair_by: PairBy = None,
    sep: Sep = None,
    decimal: Decimal = None,
    skip_rows: SkipRows = None,
    skip_footer: SkipFooter = None,
    totals: Totals = None,
    encoding: Encoding = None,
    no_quotes: NoQuotes = False,
    keep: Keep = None,
    distance: Distance = False,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Print each row's nearest centre in a saved model."""
    from xclust._cli import flags
    from xclust._cli.inputs import Request
    from xclust._cli.jobs.predict import predict
    from xclust._cli.outputs import Outputs

    reading = flags.reading(locals())
    request = Request(files, reading, features, [] if labels is None else [labels])
    outputs, top = Outputs(out, None, overwrite), top or (1 if distance else None)
    predict(model, request, outputs, device=device, top=top, as_json=as_json)
