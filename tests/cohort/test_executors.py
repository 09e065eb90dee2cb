"""Worker processes: local ones, and those of a real Dask cluster on loopback."""

import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing

import jax
import pandas as pd
import pytest

import cardiax as cx
from cardiax.cohort import dask_executor
from cardiax.cohort.config import CohortConfig
from cardiax.cohort.files import embed_files
from cardiax.cohort.outcome import CellOutcome, CellStatus
from cardiax.cohort.worker import CellJob, fit_serialized_cell


class ExitOnUnpickle:
    """Data that terminate the process that unpickles them."""

    def __reduce__(self):
        return os._exit, (1,)


@pytest.fixture
def assert_crash_is_isolated(linear, linear_cells, reference_cohort):
    """Checks that neither a crashing cell nor the order of cells changes the other results."""

    def assert_same_results(**executor_options):
        cells = {"crash": ExitOnUnpickle()} | dict(reversed(linear_cells.paths.items()))
        with pytest.warns(cx.FitWarning, match=r"not ok: crash\."):
            table = linear.fit_cohort(cells, **executor_options).table
        assert "worker died" in table.at["crash", "message"]
        expected = reference_cohort.table
        pd.testing.assert_frame_equal(
            table.loc[expected.index], expected, check_exact=True, check_dtype=False
        )

    return assert_same_results


@pytest.mark.slow
def test_process_executor_isolates_worker_crash(assert_crash_is_isolated):
    assert_crash_is_isolated(workers=1)


@pytest.mark.slow
def test_dask_executor_isolates_worker_crash(assert_crash_is_isolated):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"allowed_failures": 0, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        assert_crash_is_isolated(scheduler=cluster.scheduler_address)


@pytest.fixture
def empty_cluster(monkeypatch):
    """A Dask cluster of threads that has no workers yet."""
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(dask_executor, "WORKER_RECOUNT_SECONDS", 0.05)
    with distributed.LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


def test_dask_executor_waits_for_first_worker(empty_cluster):
    jobs = (CellJob(name, None, 0) for name in "abc")
    executor = dask_executor.DaskExecutor(b"invalid pickle", empty_cluster.scheduler_address)
    with closing(executor), pytest.warns(UserWarning, match="no workers"):
        threading.Timer(1, empty_cluster.scale, [1]).start()
        outcomes = dict(executor.fit_cells(jobs))
    assert set(outcomes) == {"a", "b", "c"}
    assert "could not run it (UnpicklingError" in outcomes["c"].summary.message


@pytest.mark.filterwarnings("ignore:The cluster has no workers")
def test_dask_executor_reports_lost_scheduler(empty_cluster):
    executor = dask_executor.DaskExecutor(b"", empty_cluster.scheduler_address)
    timer = threading.Timer(0.5, empty_cluster.close)
    with closing(executor), pytest.raises(ConnectionError, match="scheduler was lost"):
        timer.start()
        list(executor.fit_cells(iter([CellJob("a", None, 0)])))
    timer.join()


@pytest.fixture
def paused_outcomes(empty_cluster, monkeypatch):
    """The pending outcomes of jobs "b" and "c", after job "a" has paused the only worker."""
    import distributed

    def fit_at_memory_limit(version, serialized_config, serialized_data, seed):
        worker = distributed.get_worker()
        if seed == 0:
            worker.memory_manager.memory_limit = 1
            while worker.status.name != "paused":
                time.sleep(0.01)
        return CellOutcome.from_error("fitted")

    monkeypatch.setattr(dask_executor, "fit_serialized_cell", fit_at_memory_limit)
    monkeypatch.setattr(dask_executor, "PAUSE_TIMEOUT_SECONDS", 1)
    empty_cluster.scale(1)
    empty_cluster.wait_for_workers(1)
    with closing(dask_executor.DaskExecutor(b"", empty_cluster.scheduler_address)) as executor:
        outcomes = executor.fit_cells(CellJob(name, None, seed) for seed, name in enumerate("abc"))
        assert next(outcomes)[0] == "a"
        yield outcomes


def test_dask_executor_reports_that_all_workers_are_paused(paused_outcomes):
    with pytest.raises(cx.InputError, match="Every Dask worker is paused at its memory limit"):
        next(paused_outcomes)


def test_dask_executor_moves_job_from_paused_worker(empty_cluster, paused_outcomes):
    empty_cluster.scale(2)
    empty_cluster.wait_for_workers(1)  # A paused worker is not counted.
    with pytest.warns(UserWarning, match="is paused at its memory limit"):
        assert dict(paused_outcomes).keys() == {"b", "c"}


def test_dask_executor_reports_unreachable_scheduler(linear, linear_cells, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        port = non_listening_socket.getsockname()[1]
        for address in (f"tcp://127.0.0.1:{port}", "nonsense://"):
            with pytest.raises(cx.InputError, match="No Dask scheduler answers"):
                linear.fit_cohort(linear_cells.directory, scheduler=address, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_dask_executor_names_install_command_without_dask(linear, linear_cells, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(cx.InputError, match="pip install"):
        linear.fit_cohort(linear_cells.directory, scheduler="tcp://127.0.0.1:0")


@pytest.mark.slow
def test_worker_compiles_only_for_first_cell(linear, linear_cells, caplog):
    config = CohortConfig.from_arguments(linear.model, {"sigma": linear.noise_sd}, "fit", {})
    serialized_config = config.serialize()

    def count_compilations(cell):
        caplog.clear()
        data = pickle.dumps(embed_files(linear_cells.paths[cell]))
        outcome = fit_serialized_cell(cx.__version__, serialized_config, data, 0)
        assert outcome.summary.status is CellStatus.OK
        return caplog.text.count("Compiling")

    jax.config.update("jax_log_compiles", True)  # unlike the context manager, in every thread
    try:
        assert count_compilations("c2") > 0
        assert count_compilations("c10") == 0
    finally:
        jax.config.update("jax_log_compiles", False)


def test_worker_rejects_other_version():
    summary = fit_serialized_cell("0.0.0", b"", b"", 0).summary
    assert summary.status is CellStatus.ERROR
    assert "Install 0.0.0" in summary.message


def test_worker_module_does_not_import_jax():
    code = "import sys, cardiax.cohort.worker; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
