"""Quantizers under DDP, on two real gloo processes on loopback. They start once, and run every job."""

import os
import pickle
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import xclust

torch = pytest.importorskip("torch")
pytest.importorskip("torchmetrics")
pytestmark = pytest.mark.slow

ROWS = torch.tensor(np.random.default_rng(0).standard_normal((24, 40, 4), np.float32))
ROWS[1:] += 20  # the first batch's codes die


def state_of(quantizer):
    return [value.tolist() for value in quantizer.state_dict().values()]


def under_ddp(rank):
    """Unseeded, and without DDP's own copying of buffers. A rank often has no rows, and at first both."""
    quantizer = xclust.torch.ResidualQuantizer(8, 4, 2)
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(torch.nn.Linear(4, 4), quantizer), broadcast_buffers=False
    )
    optimizer, states = torch.optim.SGD(model.parameters(), lr=1e-5), []
    for step, z in enumerate([ROWS[0, :0], *ROWS]):
        optimizer.zero_grad()
        model(z[rank::2] if step % 3 != rank + 1 else z[:0])[2].backward()
        optimizer.step()
        states.append(state_of(quantizer))
    return states


def revived(rank):
    quantizer = xclust.torch.VectorQuantizer(8, 4, random_state=rank)
    for z in ROWS:
        quantizer(z if rank else z[:0])
    return quantizer.centers.tolist()


def averaged(rows):
    quantizer = xclust.torch.VectorQuantizer(3, 4, random_state=0)
    for z in ROWS[1:5]:
        quantizer(z[rows])
        if rows.stop:  # one rank alone, as after validating other weights
            quantizer.load_state_dict(quantizer.state_dict())
    return quantizer.centers.tolist(), quantizer.counts.tolist()


def alone(rank):
    groups = [torch.distributed.new_group([each]) for each in range(2)]
    if rank == 0:  # the other must not be waited for
        xclust.torch.VectorQuantizer(3, 4, process_group=groups[0])(ROWS[0])
        xclust.torch.VectorQuantizer(3, 4).eval()(ROWS[0])
    return "done"


JOBS = {
    "ddp": under_ddp,
    "revived": revived,
    "averaged": lambda rank: averaged(slice(7, None) if rank else slice(7)),
    "alone": alone,
}


def run_jobs(rank, folder):
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), timedelta(seconds=60), 2, rank)
    (folder / str(rank)).write_bytes(pickle.dumps({name: job(rank) for name, job in JOBS.items()}))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
        "XCLUST_KERNELS": "portable",
    }
    command = [sys.executable, "-m", "tests.torch.test_quantizer_ranks", str(folder)]
    ranks = [
        subprocess.Popen([*command, rank], env=environment, cwd=Path(__file__).parents[2]) for rank in "01"
    ]
    try:
        assert [process.wait(180) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    return [pickle.loads((folder / rank).read_bytes()) for rank in "01"]


def test_all_ranks_hold_the_same_codebook_after_every_step_even_without_rows(results):
    assert results[0] == results[1]
    assert len({str(centers) for centers, *_ in results[0]["ddp"]}) == len(ROWS) + 1


def test_codes_are_revived_from_the_only_rank_with_rows(results):
    assert np.min(results[0]["revived"]) > 10


def test_the_averages_are_of_the_rows_of_all_ranks(results):
    for found, expected in zip(results[0]["averaged"], averaged(slice(None)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)


if __name__ == "__main__":
    run_jobs(int(sys.argv[2]), Path(sys.argv[1]))
