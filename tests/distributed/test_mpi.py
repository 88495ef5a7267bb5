"""Jobs under a real mpiexec: their results, their share of the machine, and their failures."""

import os
import re
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
from support.helpers import FAILS, ROOT, python, script

import imperative as paddle
from imperative.comm import buckets, launcher, world
from imperative.core import devices
from imperative.core.op import Spec

slow = pytest.mark.slow

START = """
import os, signal, sys, time
import imperative as paddle
import imperative.distributed as dist
"""


def job(folder, source, ranks=2, status=0, how=(), **environment):
    """All that it prints. One that hangs is ended by mpiexec, which then says so."""
    path = script(folder, START + textwrap.dedent(source))
    settings = {"ranks": ranks, "status": status, "MPIEXEC_TIMEOUT": 200, **environment}
    result = python(*how, path, cwd=folder, **settings)
    assert "TIMED OUT" not in result.stdout + result.stderr
    return result.stdout + result.stderr


@slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("ranks", [2, 3])
def test_all_that_holds_for_one_rank_holds_for_more(ranks, tmp_path):
    tests = "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "tests/distributed/test_ranks.py"
    # In pytest's usual folder, the ranks would race to remove what earlier runs have left.
    printed = python(*tests, cwd=ROOT, ranks=ranks, PYTEST_DEBUG_TEMPROOT=tmp_path).stdout
    assert len(re.findall(r"\d+ passed in", printed)) == ranks


@pytest.mark.exhaustive
@slow
def test_the_demo_reports_once():
    lines = python("-m", "imperative", "demo", "--epochs", 2, ranks=2).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["epoch", "epoch", "trace", "test"]
    assert float(lines[-1].split()[-1]) >= 0.82


@slow
def test_ranks_share_the_cores_and_a_paddle_script_finds_its_variables(tmp_path):
    source = """
        from kernels_cpu.runtime import threads
        print("before", threads.COUNT)
        dist.init_parallel_env()
        print(os.environ["PADDLE_TRAINER_ID"], os.environ["PADDLE_TRAINERS_NUM"], threads.COUNT)
    """
    printed = job(tmp_path, source, how=("-m", "imperative", "run"))
    before = int(re.search(r"before (\d+)", printed)[1])
    share = max(min(before, len(os.sched_getaffinity(0)) // 2), 1)
    counts = dict(re.findall(r"(\d) 2 (\d+)", printed))
    assert counts.keys() == {"0", "1"}
    assert 1 <= int(counts["0"]) == int(counts["1"]) <= share  # a container's quota may lower it


TRAINING = """
    model = paddle.DataParallel(paddle.nn.Linear(2, 2))
    def step():
        (out := model(paddle.ones([1, 2]))).register_hook(lambda _: within_backward())
        out.sum().backward()
    def within_backward(): pass
"""
FAULTS = {
    "raises before joining": (
        'if os.environ["PMI_RANK"] == "1": raise KeyError("planted")\ndist.init_parallel_env()',
        r'(?s)Rank 1 failed.*script.py", line \d+.*KeyError: .planted.',
    ),
    "raises while the others are busy": (
        'if dist.get_rank(): raise KeyError("planted")\ntime.sleep(3600)',
        r'(?s)Rank 1 failed.*script.py", line \d+.*KeyError: .planted.',
    ),
    "is terminated": (
        "if dist.get_rank(): os.kill(os.getpid(), signal.SIGTERM)\ntime.sleep(3600)",
        r'(?s)most recent call first.*script.py", line \d+',
    ),
    "exits": (
        "if dist.get_rank(): sys.exit(3)\ndist.barrier()",
        "rank 0 is at a barrier, but rank 1 is at the end of the program",
    ),
    "has a batch fewer": (
        textwrap.dedent(TRAINING) + "for _ in range(3 - dist.get_rank()): step()\ndist.barrier()",
        "is at the backward pass of Linear.*distributed.even_batches",
    ),
    "differentiates one SyncBatchNorm more": (
        "net = paddle.nn.Sequential(paddle.nn.Linear(2, 2), paddle.nn.SyncBatchNorm(2))\n"
        "model, hidden = paddle.DataParallel(net), net[0](paddle.ones([3, 2]))\n"
        "[hidden, net[1](hidden)][dist.get_rank()].sum().backward()",
        "rank 1 is at the gradient of SyncBatchNorm",
    ),
    "hides an error in backward": (
        textwrap.dedent(TRAINING)
        + "if dist.get_rank(): within_backward = lambda: 1 / 0\n"
        + "try: step()\nexcept ZeroDivisionError: pass",
        "rank 1 broke off the backward pass of Linear.* with ZeroDivisionError",
    ),
}


@pytest.mark.exhaustive
@slow
@pytest.mark.parametrize("fault", FAULTS)
def test_one_ranks_fault_ends_the_job(fault, tmp_path):
    source, expected = FAULTS[fault]
    assert re.search(expected, job(tmp_path, source, status=FAILS))


@slow
def test_after_ctrl_c_a_rank_has_time_to_save(tmp_path):
    source = """
        def within_backward(): raise KeyboardInterrupt
        try:
            step()
        finally:
            if dist.get_rank() == 0:
                time.sleep(1)
                paddle.save(model.state_dict(), "last.pdparams")
    """
    job(tmp_path, textwrap.dedent(TRAINING) + textwrap.dedent(source), status=FAILS)
    assert paddle.load(tmp_path / "last.pdparams").keys() == {"weight", "bias"}


@pytest.mark.exhaustive
@slow
def test_a_kill_during_a_save_leaves_the_last_checkpoint_whole(tmp_path):
    source = """
        from imperative.serialization import files

        model = paddle.Model(network := paddle.nn.Linear(2, 1))
        optimizer = paddle.optimizer.Adam(0.1, parameters=network.parameters())
        model.prepare(optimizer, paddle.nn.MSELoss())
        data = paddle.io.TensorDataset([paddle.arange(18.0).reshape([9, 2]), paddle.ones([9, 1])])
        dist.all_gather_object(processes := [], os.getpid())
        write = files._write_draft

        def write_half_and_kill_the_other(target, folder, writer):
            draft = write(target, folder, writer)
            if target.name == "resume.ckpt" and target.exists():
                os.truncate(draft, 100)
                os.kill(processes[1], signal.SIGKILL)
                time.sleep(3600)
            return draft

        files._write_draft = write_half_and_kill_the_other
        model.fit(data, batch_size=2, epochs=3, save_dir="run", num_workers=1)
    """
    assert "signal 9" in job(tmp_path, source, status=FAILS)
    state, weights = (
        paddle.load(tmp_path / "run" / name) for name in ("resume.ckpt", "0.pdparams")
    )
    assert state["done"] == (1, 3)
    np.testing.assert_array_equal(state["network"]["weight"], weights["weight"])


@slow
def test_without_mpi4py_one_process_trains_and_a_job_is_an_error(tmp_path):
    source = """
        sys.modules["mpi4py"] = None
        model = paddle.Model(paddle.DataParallel(network := paddle.nn.SyncBatchNorm(2)))
        model.prepare(paddle.optimizer.SGD(parameters=network.parameters()), paddle.nn.MSELoss())
        model.fit(paddle.io.TensorDataset([paddle.ones([4, 2])] * 2), batch_size=2)
    """
    assert "epoch 1/1" in job(tmp_path, source, ranks=None)
    printed = job(tmp_path, source, status=FAILS)
    assert 'pip install ".[mpi]"' in printed
    assert "epoch" not in printed


@slow
def test_a_launcher_that_mpi_does_not_know_is_an_error(tmp_path):
    slurm = {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 4}
    printed = job(tmp_path, "dist.get_rank()", ranks=None, status=FAILS, **slurm)
    assert re.search("SLURM_STEP_NUM_TASKS is 4, but MPICH .* finds 1 process", printed)


@slow
def test_a_rank_that_mpi_has_no_room_for_is_an_error(tmp_path):
    printed = job(tmp_path, "dist.get_rank()", ranks=None, status=FAILS, ALPS_APP_PE=1)
    assert re.search("ALPS_APP_PE is 1, but MPICH .* finds 1 process", printed)


@pytest.mark.exhaustive
@slow
def test_a_launcher_that_leaves_the_size_to_mpi(tmp_path):
    source = """
        told = os.environ["PADDLE_TRAINER_ID"], os.environ["PADDLE_TRAINERS_NUM"]
        dist.all_gather_object(ranks := [], dist.get_rank())
        print(*told, ranks)
    """
    printed = job(tmp_path, source, how=("-m", "imperative", "run"), options=["-pmi-port"])
    assert sorted(re.findall(r"(\d) 2 \[0, 1\]", printed)) == ["0", "1"]


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(world, "_world", None)
    return lambda text: [monkeypatch.setenv(*pair.split("=")) for pair in text.split()]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_NTASKS=4 SLURM_PROCID=0", None),  # in a batch script, outside srun
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3 SLURM_LOCALID=1", (3, 4, 1)),
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3 PMI_SIZE=1 PMI_RANK=0", None),
        ("OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_LOCAL_RANK=0", (1, 2, 0)),
        ("PMIX_RANK=5", (5, None, None)),
        ("PMI_ID=3 MPI_LOCALRANKID=1 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1", (3, None, 1)),
        ("PMI_RANK=3", (3, None, None)),
        ("ALPS_APP_PE=2", (2, None, None)),
        ("SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 PMIX_RANK=1", (1, None, None)),  # in srun's shell
        ("SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", None),
        ("OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_RANK=0 PMIX_RANK=0", None),
        ("PMI_SIZE=2 PMI_RANK=1 IMPERATIVE_DISTRIBUTED=0", None),
    ],
)
def test_launchers(variables, expected, environment):
    environment(variables)
    assert (launcher.launch() and launcher.launch()[:3]) == expected


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ("PADDLE_TRAINER_ID=0 PADDLE_TRAINERS_NUM=2", "Use mpiexec -n 2"),
        ("RANK=1 WORLD_SIZE=3", "Use mpiexec -n 3"),
        ("HOROVOD_RANK=1 HOROVOD_SIZE=3", "Use mpiexec -n 3"),
        ("IMPERATIVE_DISTRIBUTED=no", "must be 0 or 1"),
    ],
)
def test_settings_that_are_refused(variables, message, environment):
    environment(variables)
    with pytest.raises((RuntimeError, ValueError), match=message):
        paddle.distributed.init_parallel_env()


@pytest.mark.parametrize(("local_rank", "index"), [(0, 0), (1, 2), (2, 3), (4, 2)])
def test_ranks_take_the_usable_gpus_in_turn(local_rank, index, environment, monkeypatch):
    cards = [None if i == 1 else SimpleNamespace(index=i, open=lambda: None) for i in range(4)]
    monkeypatch.setattr(devices, "survey", lambda: devices.Survey(cards, ""))
    monkeypatch.setattr(devices, "_default", None)
    environment(f"PMI_SIZE=16 PMI_RANK={8 + local_rank} MPI_LOCALRANKID={local_rank}")
    assert devices.current().index == devices.index_for_rank() == index
    assert paddle.fluid.Executor(paddle.CUDAPlace(0)).place == paddle.CUDAPlace(index)
    assert devices.gpu(3).index == 3


def test_buckets_keep_to_their_limits_and_to_one_dtype():
    sizes = [(9, "f4"), (2, "f8"), (5, "f4"), (5, "f4"), (30, "f4"), (1, "f4"), (1, "f4")]
    specs = [Spec((size,), np.dtype(dtype)) for size, dtype in sizes]
    assert buckets.grouped(specs, 40 / 2**20, 8 / 2**20) == [[0], [1], [2, 3], [4], [5, 6]]
