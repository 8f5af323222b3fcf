"""Calls from compiled code: one graph break each, the eager result, and no frame of xclust compiled."""

import copy
import inspect
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import xclust

torch = pytest.importorskip("torch")
pytest.importorskip("torchmetrics")
pytestmark = pytest.mark.slow


@pytest.fixture
def offered(monkeypatch):
    """The code of each frame that the compiler is offered, from an empty cache."""
    from torch._dynamo.convert_frame import ConvertFrameAssert

    codes, convert = [], ConvertFrameAssert.__call__

    def noting(self, frame, *arguments, **keywords):
        codes.append(frame.f_code)
        return convert(self, frame, *arguments, **keywords)

    monkeypatch.setattr(ConvertFrameAssert, "__call__", noting)
    torch.compiler.reset()
    return codes


def ours(codes):
    return [code for code in codes if Path(code.co_filename).is_relative_to(Path(xclust.__file__).parent)]


def test_a_compiled_step_gives_the_eager_result_and_compiles_once(offered):
    def step(x, target, scores, probe):
        hidden = x.sin()
        result = xclust.kmeans(hidden, 3, n_init=1, random_state=0)
        labels = result.predict(hidden * 2)
        scores.update(labels + 1, target)
        probe(hidden + 1, target)
        batch = xclust.kmeans_batch(hidden.view(3, 10, 4), 2, mask=target.view(3, 10) >= 0, random_state=0)
        return (hidden - result.centers[labels]).square().sum() + batch.centers.sum()

    graphs, generator = [], torch.Generator().manual_seed(0)
    compiled = torch.compile(step, backend=lambda graph, inputs: graphs.append(graph) or graph)
    metrics = xclust.torch.ClusteringScores(), xclust.torch.KMeansProbe(2, random_state=0)
    copies = copy.deepcopy(metrics)
    metrics = metrics[0], copies[1], copies[0], metrics[1]  # a copy is wrapped anew by torchmetrics
    for batch in range(4):
        x = torch.randn(30, 4, generator=generator, requires_grad=True)
        target = torch.randint(3, (30,), generator=generator)
        with torch.compiler.set_stance("fail_on_recompile" if batch else "default"):
            found = compiled(x, target, *metrics[:2])
        expected = step(x, target, *metrics[2:])
        assert found == expected
        assert torch.equal(*(torch.autograd.grad(loss, x)[0] for loss in (found, expected)))
    assert [metric.compute() for metric in metrics[:2]] == [metric.compute() for metric in metrics[2:]]
    assert len(graphs) == 6  # one more than the calls
    assert {code.co_filename for code in offered if "torch" in code.co_filename} == {__file__}
    assert ours(offered) == []


def test_a_quantizer_is_one_graph_break_and_compiles_nothing_again(offered):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = xclust.torch.VectorQuantizer(8, 4, random_state=0)
            self.second = xclust.torch.ResidualQuantizer(8, 4, 2, random_state=0)

        def forward(self, x):
            quantized, _, first = self.first(x.sin(), x[:, 0] > -1)
            quantized, _, second = self.second(quantized + x)
            return quantized.square().sum() + first + second

    graphs, generator, eager = [], torch.Generator().manual_seed(0), Model()
    compiled = torch.compile(Model(), backend=lambda graph, inputs: graphs.append(graph) or graph)
    for batch in range(4):  # a start from too few rows, and then revivals
        x = torch.randn(6, 4, generator=generator, requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if batch else "default"):
            found = compiled(x)
        assert found == (expected := eager(x))
        assert torch.equal(*(torch.autograd.grad(loss, x)[0] for loss in (found, expected)))
    assert (len(graphs), ours(offered)) == (3, [])


def public_calls():
    for module in (xclust, xclust.metrics, xclust.torch, xclust.plot):
        for value in map(partial(getattr, module), module.__all__):
            members = inspect.getmembers(value) if inspect.isclass(value) else [("", value)]
            for name, member in members:
                for function in (getattr(member, part, member) for part in ("__func__", "fget", "func")):
                    is_public = not name.startswith("_") or name.endswith("__")
                    if is_public and inspect.isfunction(function) and "xclust" in function.__module__:
                        yield function


def test_no_public_name_is_traced_or_compiled(offered):
    pytest.importorskip("matplotlib")
    functions = set(public_calls())
    assert {xclust.kmeans, xclust.Contingency.counts.fget, xclust.KMeansResult.load.__func__} < functions
    assert [f for f in functions if not getattr(f, "_torchdynamo_disable", False)] == []

    def call_all():
        for function in functions:
            wanted = inspect.signature(function, follow_wrapped=False).parameters.values()
            with suppress(Exception):  # these arguments suit few, but each frame has started
                function(*(object() for own in wanted if own.kind < own.KEYWORD_ONLY))

    # Its own frame is left alone, so each function is offered as it would be after a graph break.
    torch.compile(torch.compiler.disable(call_all, recursive=False), backend="eager")()
    assert ours(offered) == []
