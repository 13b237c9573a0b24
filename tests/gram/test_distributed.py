"""Fits and predictions on real clusters, all on the loopback address."""

import os
import signal
import socket
import sys
import threading
from contextlib import contextmanager
from itertools import combinations_with_replacement
from time import monotonic, sleep

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, get_worker
from distributed.core import Status
from scipy import sparse
from support.oracles import make_classification_data

import representer
from representer import KernelLogisticRegression, KernelSVC, certify, kernels
from representer._data import conversion
from representer._gram.distributed import client as client_module
from representer._gram.distributed.client import Cluster, connect_cluster
from representer._gram.distributed.shards import assign_symmetric_tiles
from representer._gram.factory import Resources
from representer.exceptions import ClusterLostWarning

ESTIMATOR_CLASSES = [KernelSVC, KernelLogisticRegression]
HANG_TIMEOUT_SECONDS = 90


def assert_single_machine_optimum(model, X, y):
    local_model = type(model)(**{**model.get_params(deep=False), "scheduler": None}).fit(X, y)
    assert model.certificate_.primal == pytest.approx(local_model.certificate_.primal, rel=model.tol)
    assert model.certificate_.converged
    assert certify(model.set_params(scheduler=None), X, y).converged


@contextmanager
def start_threaded_cluster(worker_count):
    """Yield a cluster in this process and its client, which is closed after a timeout so that no test can hang."""
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.worker.memory.pause": False}),  # the memory monitor would resume a worker
        LocalCluster(n_workers=worker_count, threads_per_worker=1, **options) as local_cluster,
        Client(local_cluster, set_as_default=False) as client,
    ):
        watchdog = threading.Timer(HANG_TIMEOUT_SECONDS, client.close)
        watchdog.start()
        try:
            yield local_cluster, client
        finally:
            watchdog.cancel()


def pause_worker(client, address):
    """Put a worker in the state that it enters when it is short of memory."""
    client.run(lambda dask_worker: setattr(dask_worker, "status", Status.paused), workers=[address])
    deadline = monotonic() + HANG_TIMEOUT_SECONDS
    while client.scheduler_info()["workers"][address]["status"] != "paused":
        assert monotonic() < deadline
        sleep(0.02)


def call_after_first_round_trip(cluster, callback):
    """Make `cluster` call `callback(worker addresses)` once, after its first results have arrived."""
    gather_results = cluster.gather_results

    def gather_then_call(futures, workers):
        results = gather_results(futures, workers)
        cluster.gather_results = gather_results
        callback(list(workers))
        return results

    cluster.gather_results = gather_then_call


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("n_centers", [None, 30])
@pytest.mark.parametrize("class_count", [2, 3])
def test_fits_reach_the_single_machine_optimum_and_send_the_data_once(client, estimator_class, n_centers, class_count):
    X, y = make_classification_data(4400, classes=class_count)
    cluster = Cluster(client, latency=1e6 if n_centers else 1e7)
    model = estimator_class(scheduler=cluster, n_centers=n_centers, C=0.03).fit(X, y)
    assert cluster.statistics.round_trip_count > 1
    assert cluster.statistics.data_bytes == X.nbytes + X[: n_centers or 0].nbytes
    assert_single_machine_optimum(model, X, y)


def test_a_product_kernel_runs_on_the_workers(client):
    X, y = make_classification_data(900)
    cluster = Cluster(client, latency=5e6)
    kernel = kernels.RBF(0.2, length_scale=[1, 2, 3]) * (0.1 * kernels.Linear() + 1)
    model = KernelLogisticRegression(kernel=kernel, scheduler=cluster).fit(X, y)
    assert cluster.statistics.data_bytes == X.nbytes
    assert_single_machine_optimum(model, X, y)


@pytest.mark.parametrize(("estimator_class", "n_centers"), [(KernelSVC, None), (KernelLogisticRegression, 30)])
def test_a_fit_survives_a_killed_worker(cluster, estimator_class, n_centers):
    def kill_first_worker(addresses):
        os.kill(cluster.client.run(os.getpid, workers=addresses[:1])[addresses[0]], signal.SIGKILL)

    X, y = make_classification_data(6000)
    cluster.latency = 1e6
    call_after_first_round_trip(cluster, kill_first_worker)
    model = estimator_class(scheduler=cluster, n_centers=n_centers).fit(X, y)
    assert not cluster.is_lost
    assert cluster.statistics.data_bytes >= 2 * X.nbytes
    assert_single_machine_optimum(model, X, y)


@pytest.mark.parametrize("is_paused_at_start", [True, False], ids=["before-the-fit", "during-the-fit"])
def test_a_fit_avoids_a_paused_worker(monkeypatch, is_paused_at_start):
    monkeypatch.setattr(client_module, "PAUSE_TIMEOUT_SECONDS", 0.1)
    X, y = make_classification_data(900)
    with start_threaded_cluster(2) as (_, client):
        cluster = Cluster(client, latency=1e6)
        if is_paused_at_start:
            pause_worker(client, min(client.nthreads()))
        else:
            call_after_first_round_trip(cluster, lambda addresses: pause_worker(client, addresses[0]))
        model = KernelLogisticRegression(scheduler=cluster).fit(X, y)
    assert not cluster.is_lost
    assert cluster.statistics.data_bytes == X.nbytes * (1 if is_paused_at_start else 2)
    assert_single_machine_optimum(model, X, y)


def test_map_moves_tasks_off_a_paused_worker(monkeypatch):
    def square_and_pause(paused_address, item, resources):
        worker = get_worker()
        if worker.address == paused_address:
            sleep(0.2)  # until the scheduler has queued another task here
            worker.loop.add_callback(setattr, worker, "status", Status.paused)
        return item**2

    monkeypatch.setattr(client_module, "PAUSE_TIMEOUT_SECONDS", 0.1)
    settings = {"distributed.scheduler.work-stealing": False, "distributed.scheduler.worker-saturation": "inf"}
    with dask.config.set(settings), start_threaded_cluster(2) as (_, client):
        cluster = Cluster(client)
        address = min(client.nthreads())
        scatter_value = cluster.scatter_value
        cluster.scatter_value = lambda value: scatter_value(value, address)  # tasks follow their data
        results = dict(Resources(scheduler=cluster).map(square_and_pause, range(8), address))
        assert client.scheduler_info()["workers"][address]["status"] == "paused"
    assert not cluster.is_lost
    assert results == {index: index**2 for index in range(8)}


@pytest.mark.parametrize("failure", ["closed", "paused"])
def test_the_fit_finishes_locally_when_no_worker_runs(failure):
    X, y = make_classification_data(900)
    with start_threaded_cluster(1) as (local_cluster, client):

        def disable_worker(addresses):
            if failure == "closed":
                local_cluster.sync(local_cluster.workers[0].close)
            else:
                pause_worker(client, addresses[0])

        cluster = Cluster(client, latency=0, timeout=0.2)
        call_after_first_round_trip(cluster, disable_worker)
        with pytest.warns(ClusterLostWarning, match="no running worker for 0.2 seconds.*continues in this process"):
            model = KernelLogisticRegression(scheduler=cluster).fit(X, y)
    assert_single_machine_optimum(model, X, y)


def test_an_adaptive_cluster_starts_a_worker():
    X, y = make_classification_data(900)
    with start_threaded_cluster(0) as (local_cluster, client):
        local_cluster.adapt(minimum=0, maximum=1, interval="50ms")
        with connect_cluster(client.scheduler.address) as cluster:
            cluster.latency = 1e6
            sleep(0.5)  # long enough for the cluster to retire a worker that holds nothing
            assert len(client.nthreads()) == 1
            model = KernelLogisticRegression(scheduler=cluster).fit(X, y)
    assert not cluster.is_lost
    assert cluster.statistics.round_trip_count > 1
    assert_single_machine_optimum(model, X, y)


def test_map_survives_a_killed_worker(cluster, tmp_path):
    def square_or_die(marker_path, item, resources):
        if item == 3 and not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return item**2, os.getpid(), resources.scheduler

    results = dict(Resources(scheduler=cluster).map(square_or_die, range(12), tmp_path / "died"))
    assert (tmp_path / "died").exists()
    assert sorted(results) == list(range(12))
    for index, (value, process_id, nested_scheduler) in results.items():
        assert (value, nested_scheduler) == (index**2, None)
        assert process_id != os.getpid()


def test_an_error_in_a_task_is_raised(cluster, tmp_path):
    with pytest.raises(FileNotFoundError):
        list(Resources(scheduler=cluster).map(lambda directory, name, _: os.stat(directory / name), "ab", tmp_path))


@pytest.mark.parametrize("chunk_type", [np.asarray, sparse.csr_array, sparse.coo_matrix])
def test_dask_arrays_fit_and_predict(client, chunk_type):
    X, y = make_classification_data(600, columns=6, classes=3)
    X[np.abs(X) < 1] = 0
    rows = da.from_array(X, chunks=(170, 6 if chunk_type is not np.asarray else 4)).map_blocks(chunk_type)
    model = KernelLogisticRegression(scheduler=client.scheduler.address).fit(rows, da.from_array(y, chunks=100))
    remote_probabilities = model.predict_proba(rows)
    assert_single_machine_optimum(model, X, y)
    np.testing.assert_allclose(remote_probabilities, model.predict_proba(X), atol=1e-10)
    np.testing.assert_allclose(model.predict_proba(rows), remote_probabilities, atol=1e-10)


def test_a_large_dask_array_goes_through_a_file(monkeypatch):
    monkeypatch.setattr(conversion, "MIN_BATCH_BYTES", 4000)
    X = make_classification_data(600)[0]
    materialized = conversion.materialize_array(da.from_array(X, chunks=(70, 3)), 0)
    assert isinstance(materialized.base, np.memmap)
    np.testing.assert_array_equal(materialized, X)


def test_dask_arrays_are_validated(client):
    X, y = make_classification_data(300)
    rows = da.from_array(X, chunks=100)
    model = KernelSVC(scheduler=client.scheduler.address).fit(rows[rows[:, 0] > -1], y[X[:, 0] > -1])
    X[234, 1] = np.nan
    for method in (model.predict, lambda rows: model.fit(rows, y)):
        with pytest.raises(ValueError, match="NaN, first in row 234"):
            method(da.from_array(X, chunks=100))
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(rows[:, :2])


def test_many_numpy_rows_are_predicted_on_the_workers(cluster, monkeypatch):
    monkeypatch.setattr("representer._model.prediction.ROUND_TRIP_FLOPS", 0)
    X, y = make_classification_data(100)
    process_id = os.getpid()

    def double_on_workers(A, B):
        return np.exp(-((A[:, None] - B) ** 2).sum(axis=2)) * (1 if os.getpid() == process_id else 2)

    model = KernelSVC(kernel=double_on_workers, intercept="none").fit(X, y)
    expected = 2 * model.decision_function(X)
    np.testing.assert_allclose(model.set_params(scheduler=cluster).decision_function(X), expected, atol=1e-10)


def test_search_gives_the_local_scores(client):
    X, y = make_classification_data(240)
    grid = {"C": [0.3, 3], "gamma": [0.1, 1], "cv": 3}
    actual, expected = (
        representer.KernelSVCCV(scheduler=scheduler, **grid).fit(X, y).cv_results_["mean_test_score"]
        for scheduler in (client.scheduler.address, None)
    )
    np.testing.assert_allclose(actual, expected)


def get_listening_addresses():
    connections = psutil.Process().net_connections()
    return {connection.laddr for connection in connections if connection.status == psutil.CONN_LISTEN}


def test_auto_starts_a_cluster_on_loopback_and_closes_it():
    previous_addresses = get_listening_addresses()
    with connect_cluster("auto") as cluster:
        assert {address.ip for address in get_listening_addresses() - previous_addresses} == {"127.0.0.1"}
        X, y = make_classification_data(900)
        cluster.latency = 1e6
        assert_single_machine_optimum(KernelLogisticRegression(scheduler=cluster).fit(X, y), X, y)
    assert cluster.statistics.round_trip_count > 1
    assert cluster.client.status == "closed"
    assert get_listening_addresses() <= previous_addresses


def test_auto_uses_the_current_client_and_leaves_it_open(client):
    with client.as_current(), connect_cluster("auto") as cluster:
        assert cluster.client is client
    assert client.status == "running"


def test_invalid_schedulers_raise(monkeypatch):
    X, y = make_classification_data(50)
    with pytest.raises(ValueError, match="scheduler must be None, 'auto' or"):
        KernelSVC(scheduler=4).fit(X, y)
    with socket.socket() as closed_port, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed_port.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="No Dask scheduler responds"):
            KernelSVC(scheduler=f"tcp://127.0.0.1:{closed_port.getsockname()[1]}").fit(X, y)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"install.*\[dask\]"):
        KernelSVC(scheduler="auto").fit(X, y)


@pytest.mark.parametrize("worker_count", [1, 2, 3, 7, 100])
def test_symmetric_tiles_cover_the_triangle_evenly(worker_count):
    group_count, assignments = assign_symmetric_tiles(worker_count)
    expected = list(combinations_with_replacement(range(group_count), 2))
    assert sorted(tile for tiles in assignments for tile in tiles) == expected
    max_load = max(sum(1 if a == b else 2 for a, b in tiles) for tiles in assignments)
    assert max_load * worker_count <= 1.07 * group_count**2


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_the_workers_predict_a_linear_model_on_offset_columns(client, estimator_class):
    X, y = make_classification_data(700, classes=3)
    offset_X = X + np.array([1.7e9, 0, -3e6])
    options = {"decision_function_shape": "ovo"} if estimator_class is KernelSVC else {}  # votes are discontinuous
    model = estimator_class(kernel="linear", tol=1e-5, scheduler=client.scheduler.address, **options).fit(offset_X, y)
    expected = estimator_class(kernel="linear", tol=1e-8, **options).fit(X, y).decision_function(X)
    assert model.certificate_.converged
    np.testing.assert_allclose(
        model.decision_function(da.from_array(offset_X, chunks=(200, 3))), expected, rtol=0.05, atol=0.05
    )
