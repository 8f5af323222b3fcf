"""The quantizers in one process. `test_quantizer_ranks.py` has DDP, and `test_compile.py` the compiler."""

import copy
import io
from collections import defaultdict

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import xclust
from xclust._kernels.dispatch import paths_taken

torch = pytest.importorskip("torch")
pytest.importorskip("torchmetrics")
VectorQuantizer, ResidualQuantizer = xclust.torch.VectorQuantizer, xclust.torch.ResidualQuantizer
KINDS = {
    "vector": lambda **options: VectorQuantizer(8, 4, **{"random_state": 0} | options),
    "cosine": lambda **options: VectorQuantizer(8, 4, metric="cosine", **{"random_state": 0} | options),
    "residual": lambda **options: ResidualQuantizer(8, 4, 2, **{"random_state": 0} | options),
}


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


@pytest.fixture
def device(backend):
    if backend.library != "torch":
        pytest.skip("concerns only torch")
    return backend.device


def noise(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape, np.float32))


def drifting(steps):
    """Batches that leave the first one's codes behind, so that some die and are revived."""
    return [noise(32, 4, seed=step) + 20 * (step > 0) for step in range(steps)]


def same_state(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def test_codes_start_by_kmeans_and_then_follow_moving_averages(device):
    quantizer = VectorQuantizer(2, 1, decay=0.75, random_state=0).to(device)
    quantizer(torch.tensor([[0.0], [2.0], [9.0], [10.0], [11.0]]).to(device))
    order = quantizer.centers[:, 0].argsort()
    assert (quantizer.centers[order, 0].tolist(), quantizer.counts[order].tolist()) == ([1, 10], [2, 3])
    quantized, _, loss = quantizer(torch.tensor([[2.0], [4.0]]).to(device))
    assert (quantized.tolist(), float(loss)) == ([[1], [1]], 5)  # by the codes from before the step
    # (0.75·2·1 + 0.25·6) / (0.75·2 + 0.25·2)
    assert (quantizer.centers[order, 0].tolist(), quantizer.counts[order].tolist()) == ([1.5, 10], [2, 2.25])


def test_a_small_first_batch_gives_its_rows_and_later_ones_fill_the_rest(make):
    quantizer, first = make(), noise(2, 4).repeat(2, 1)
    assert quantizer(first)[2] < 1e-12
    for step in range(6):
        quantizer(noise(5, 4, seed=step + 1))
    assert len(quantizer.eval()(noise(2000, 4))[1].view(2000, -1)[:, 0].unique()) == 8


def test_codes_that_are_set_by_hand_replace_the_start():
    quantizer = VectorQuantizer(2, 1)
    quantizer.centers.copy_(torch.tensor([[7.0], [-7.0]]))
    assert quantizer(torch.tensor([[1.0], [2.0]]))[0].tolist() == [[7], [7]]
    assert quantizer.centers[:, 0].tolist() == pytest.approx([(0.99 * 7 + 0.01 * 3) / 1.01, -7])


def test_cosine_codes_that_are_set_by_hand_get_length_one():
    quantizer = VectorQuantizer(2, 2, metric="cosine")
    quantizer.centers.copy_(torch.tensor([[30.0, 40.0], [0.0, -5.0]]))
    assert quantizer(torch.tensor([[3.0, 4.0]]))[2] == pytest.approx(0, abs=1e-12)
    torch.testing.assert_close(quantizer.centers, torch.tensor([[0.6, 0.8], [0.0, -1.0]]))


def test_a_level_without_codes_starts_beside_one_that_is_set_by_hand():
    quantizer = ResidualQuantizer(2, 1, 2, random_state=0)
    quantizer.centers[0] = torch.tensor([[1.0], [9.0]])
    z = torch.tensor([[0.0], [2.0], [8.0], [10.0]])
    assert quantizer(z)[0].tolist() == z.tolist()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("record", [torch.jit.trace, torch.export.export])
def test_a_recording_that_would_freeze_the_codes_is_refused(record):
    with pytest.raises(TypeError, match="cannot be traced or exported"):
        record(VectorQuantizer(2, 4).eval(), (noise(5, 4),))


def with_centers(centers):
    quantizer = VectorQuantizer(8, 4)
    quantizer.centers = centers
    return quantizer


def test_dead_codes_are_revived():
    quantizer = VectorQuantizer(8, 4, random_state=0)
    used = [len(quantizer(z)[1].unique()) for z in drifting(20)]
    assert (used[1] <= 2, used[-1] >= 7, quantizer.centers.min() > 10) == (True, True, True)


def test_small_batches_kill_no_code_that_is_in_use():
    points = 10 * torch.arange(64.0)[:, None]
    quantizer = VectorQuantizer(64, 1, random_state=0)
    quantizer(points)
    before = quantizer.centers.clone()
    for row in points.repeat(2, 1):  # each code waits 63 steps for its row
        quantizer(row + 0.1)
    assert (quantizer.centers - before).abs().max() < 0.1


def test_the_gradient_passes_straight_through(make):
    quantizer, z, upstream = make(), noise(3, 10, 4).requires_grad_(), noise(3, 10, 4, seed=1)
    quantized, codes, loss = quantizer(z)
    assert codes.shape[:2] == (3, 10)
    assert torch.equal(quantized, quantizer.decode(codes))
    rows = torch.nn.functional.normalize(z, dim=-1) if quantizer.metric == "cosine" else z
    expected = torch.nn.functional.mse_loss(rows, quantized.detach())
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        *(
            torch.autograd.grad((q * upstream).sum() + c, z)[0]
            for q, c in [(quantized, loss), (rows, expected)]
        )
    )


@pytest.mark.parametrize(
    ("metric", "dtype", "offset", "scale"),
    [("euclidean", "float32", 1e4, 1e-25), ("euclidean", "float64", 1e4, 1e30), ("cosine", "float16", 20, 1)],
)
def test_codes_are_the_exact_nearest_centres(device, metric, dtype, offset, scale):
    z = ((noise(200, 6).double() + offset) * scale).to(getattr(torch, dtype))
    quantizer = VectorQuantizer(40, 6, metric=metric)
    quantizer.centers.copy_((noise(40, 6, seed=1).double() + offset) * scale)
    costs = cdist(z.double(), quantizer.centers.double(), metric)
    assert quantizer.to(device).eval()(z.to(device))[1].tolist() == costs.argmin(axis=1).tolist()


def test_each_level_codes_what_the_last_left_over():
    quantizer, z = ResidualQuantizer(8, 4, 3, random_state=0), noise(300, 4)
    codes, left, errors = quantizer(z)[1], z, []
    for level, centers in enumerate(quantizer.centers):
        assert codes[:, level].tolist() == cdist(left, centers).argmin(axis=1).tolist()
        left = left - centers[codes[:, level]]
        errors.append(float(left.square().mean()))
    assert errors[2] < 0.6 * errors[1] < 0.36 * errors[0]


def test_masked_rows_change_nothing(make):
    plain, padded, mask = make(), make(), torch.arange(48) % 3 > 0
    for z in drifting(14):
        wide = torch.full((48, 4), torch.nan)
        wide[0], wide[mask] = 1e9, z
        quantized, codes, loss = padded(wide.requires_grad_(), mask)
        expected = plain(z)
        assert torch.equal(codes[mask], expected[1])
        torch.testing.assert_close(loss, expected[2])
    assert (codes[~mask] == -1).all()
    assert not quantized[~mask].any()
    assert not torch.autograd.grad(quantized.sum() + loss, wide)[0][~mask].any()
    assert padded(wide, mask & False)[2] == padded(wide[:0])[2] == 0
    assert same_state(plain, padded)


def test_eval_changes_nothing(make):
    quantizer = make()
    for z in drifting(2):  # before the start too, as in Lightning's sanity check
        before = copy.deepcopy(quantizer)
        quantizer.eval()(z)
        assert same_state(quantizer, before)
        quantizer.train()(z)
        assert not same_state(quantizer, before)


@pytest.mark.parametrize("stop", [0, 3])
def test_a_state_dict_resumes_to_the_same_codes(make, stop):
    unbroken, resumed, file, batches = make(), make(random_state=1), io.BytesIO(), drifting(14)
    resumed(noise(9, 4))
    for z in batches[:stop]:
        unbroken(z)
    torch.save(unbroken.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    before = torch.get_rng_state()
    for z in batches[stop:]:
        assert torch.equal(resumed(z)[1], unbroken(z)[1])
    assert same_state(resumed, unbroken)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_state_keeps_its_precision_under_autocast_and_half(make):
    plain, halved = make(), make()
    for z in drifting(3):
        plain(z.bfloat16().float())
        with torch.autocast("cpu", torch.bfloat16):
            quantized, _, loss = halved.half()(z.bfloat16())
    assert (quantized.dtype, loss.dtype, halved.centers.dtype) == (torch.bfloat16, *[torch.float32] * 2)
    assert same_state(plain, halved)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_a_bad_row_shows_in_the_loss_and_never_reaches_the_codebook(make, value):
    clean, dirty = make(), make()
    bad = torch.tensor([[1, value, 1, 1]], dtype=torch.float64)
    assert dirty(bad)[2].isnan()  # which does not count as the start
    for z in drifting(12):
        quantized, codes, loss = dirty(torch.cat([bad, z]))
        assert torch.equal(codes[1:], clean(z.double())[1])
    assert (loss.isnan(), quantized[0].isnan().all(), (codes[0] == -1).all()) == (True, True, True)
    assert same_state(clean, dirty)


def test_cosine_codes_have_length_one_and_a_row_of_zeros_moves_none():
    plain, other = (ResidualQuantizer(8, 4, 1, metric="cosine", random_state=0) for _ in range(2))
    for z in drifting(12):
        plain(z)
        wide = torch.cat([z * 2.0**100, torch.zeros(1, 4)]).requires_grad_()
        assert torch.autograd.grad(other(wide)[2], wide)[0].isfinite().all()
    assert same_state(plain, other)
    torch.testing.assert_close(plain.centers.norm(dim=-1), torch.ones(1, 8))


def test_the_steps_of_a_training_loop_add_up_to_pay_for_the_kernels(monkeypatch):
    pytest.importorskip("numba")
    quantizer, taken = KINDS["vector"](), []
    quantizer(z := noise(32, 4))
    as_in_a_new_process = {"loaded": set(), "_spent": defaultdict(float), "is_compiled": lambda name: True}
    for name, value in (as_in_a_new_process | {"LOADING": 0.01}).items():
        monkeypatch.setattr(f"xclust._kernels.runtime.bill.{name}", value)
    while len(taken) < 1000 and {"numba"} not in taken:
        with xclust.use_kernels("auto"), paths_taken() as paths:
            quantizer(z)
        taken.append(set(paths))
    assert (taken[0], taken[-1]) == ({"portable"}, {"numba"})


def test_a_gpu_trains_as_a_cpu_does_and_only_the_portable_search_waits(backend, device, gpu, make):
    from tests.rehearsal import gpus

    expected, quantizer = make(), make().to(device)
    for step, z in enumerate([noise(3, 4), *drifting(3)]):  # so codes are revived
        mask = torch.arange(len(z)) > 0
        moved = z.to(device).requires_grad_(), mask.to(device)
        with gpus.logged() as log:
            _, codes, loss = quantizer(*moved)
            loss.backward()
        assert step == 0 or log.total("wait") <= (0 if backend.fused else getattr(quantizer, "levels", 1))
        assert codes.tolist() == expected(z, mask)[1].tolist()
    torch.testing.assert_close(quantizer.centers.cpu(), expected.centers)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: VectorQuantizer(8, 4, decay=1), "decay must be at least 0 and below 1"),
        (lambda: VectorQuantizer(8, 4, metric="cityblock"), "metric must be one of"),
        (lambda: ResidualQuantizer(8, 4, 0), "levels must be at least 1"),
        (lambda: VectorQuantizer(8, 4)(torch.ones(2, 4, 8)), "for channels first"),
        (lambda: VectorQuantizer(8, 4)(np.ones((2, 4))), "z must be a tensor of floats, not ndarray"),
        (lambda: VectorQuantizer(8, 4)(torch.ones(2, 4), torch.ones(2)), "mask must be a tensor of bools"),
        (lambda: VectorQuantizer(8, 4)(torch.ones(2, 3, 4), torch.ones(3, 2) > 0), r"z needs \(2, 3\)"),
        (lambda: VectorQuantizer(8, 4).decode(torch.tensor([-2])), "codes must be from 0 to 7"),
        (lambda: ResidualQuantizer(8, 4, 3).decode(torch.tensor([1, 2])), "must have levels=3"),
        (lambda: VectorQuantizer(8, 4).decode(None), "codes must be a tensor of integers"),
        (lambda: VectorQuantizer(8, 4).decode([1j]), "codes must be integers"),
        (lambda: VectorQuantizer(8, 4)(torch.ones(2, 4).to_sparse()), "z must be dense"),
        (lambda: with_centers(torch.ones(5, 4))(torch.ones(2, 4)), r"set codes of shape \(8, 4\)"),
        (lambda: with_centers(torch.ones(8, 4) / 0)(torch.ones(2, 4)), "centers has NaN or infinity"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
