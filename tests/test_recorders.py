"""Read back through TensorBoard's own reader, and from a real MLflow server on loopback."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
import urllib.request

import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jaxmarl
from jaxmarl import workdir
from jaxmarl.envs import InputError
from jaxmarl.journal import Journal

from .helpers import free_port, tiny

needs_server = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("mlflow", "uvicorn", "alembic"))),
    reason="needs the full mlflow package",
)


def logged(folder, key, run=0):
    lines = workdir.read_metrics(folder)
    return [
        (x["step"], pytest.approx(x[key])) for x in lines if key in x and x.get("run", 0) == run
    ]


def test_tensorboard_has_config_tags_and_each_metric_once_after_a_resume(tmp_path):
    record = {"tensorboard": True, "tags": {"note": "<b>a</b> *b*"}}
    for total in (600, 1200):
        jaxmarl.train(tiny(record=record, sweep={"lr": [0.01, 0.02]}, total_steps=total), tmp_path)
    for run, rate in enumerate((0.01, 0.02)):
        events = EventAccumulator(str(tmp_path / "tensorboard" / f"run_{run}")).Reload()
        for key in ("eval/return", "train/q", "seconds"):
            assert [(one.step, one.value) for one in events.Scalars(key)] == logged(
                tmp_path, key, run
            )
        config, tags = (
            events.Tensors(name)[0].tensor_proto.string_val[0] for name in ("config", "tags")
        )
        assert (yaml.safe_load(config)["algo"]["lr"], tags) == (rate, b"    note: <b>a</b> *b*\n")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"mlflow": "localhost:5000"}, "must be like http://"),
        ({"mlflow": "http://me:secret@127.0.0.1"}, "^(?!.*secret).*must not hold a login"),
        ({"tags": {"a": 1}}, "without a recorder"),
        ({"tensorboard": True, "tags": "a=1"}, "keys with values"),
    ],
)
def test_bad_settings_are_named(record, message):
    with pytest.raises(InputError, match=message):
        tiny(record=record)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    words = ["server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    process = subprocess.Popen(
        [sys.executable, "-m", "mlflow", *words, "--backend-store-uri=sqlite:///runs.db"],
        cwd=folder,
        env=os.environ | quiet,
        start_new_session=True,
    )
    address, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 240
    try:
        while True:
            assert process.poll() is None
            assert time.monotonic() < deadline
            with contextlib.suppress(OSError), urllib.request.urlopen(f"{address}/health"):
                break
            time.sleep(0.5)
        yield address, process.pid
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def records(address, experiment):
    import mlflow

    client = mlflow.MlflowClient(address)
    found = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])

    def history(run, key):
        return [(one.step, one.value) for one in client.get_metric_history(run.info.run_id, key)]

    return sorted(found, key=lambda run: run.info.run_name), history


@pytest.mark.slow
@needs_server
def test_mlflow_has_a_record_for_each_run_that_a_resume_continues(server, tmp_path):
    record = {"mlflow": server[0], "experiment": "it's two", "tags": {"team": "a'b"}}
    for total in (600, 1200):
        jaxmarl.train(tiny(record=record, num_seeds=2, total_steps=total), tmp_path / "study")
    runs, history = records(server[0], "it's two")
    assert [(run.info.run_name, run.info.status) for run in runs] == [
        (f"study/{n}", "FINISHED") for n in "01"
    ]
    for number, run in enumerate(runs):
        assert (run.data.params["seed"], run.data.params["algo.hidden"]) == (str(number), "[8]")
        assert (run.data.tags["team"], run.data.tags["total_steps"]) == ("a'b", "1200")
        for key in ("eval/return", "train/q"):
            assert sorted(history(run, key)) == logged(tmp_path / "study", key, number)


@pytest.mark.slow
@needs_server
def test_a_server_that_hangs_stops_nothing_and_catches_up_later(
    server, tmp_path, monkeypatch, capsys
):
    (address, group), write = server, Journal.write

    def freeze_and_write(journal, step, lines):
        if step == 400:
            os.killpg(group, signal.SIGSTOP)
        write(journal, step, lines)

    monkeypatch.setattr(Journal, "write", freeze_and_write)
    config = tiny(record={"mlflow": address, "experiment": "frozen"})
    try:
        assert jaxmarl.train(config, tmp_path).step == 1200
    finally:
        os.killpg(group, signal.SIGCONT)
    assert "lacks the last metrics" in capsys.readouterr().err
    time.sleep(3)  # for the request that was under way
    jaxmarl.train(config, tmp_path)
    (run,), history = records(address, "frozen")
    assert sorted(history(run, "train/reward")) == logged(tmp_path, "train/reward")


@pytest.mark.slow
@needs_server
def test_a_server_that_is_down_at_the_start_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"127.0.0.1:\d+ cannot be reached \(Connection refused"):
        jaxmarl.train(tiny(record={"mlflow": f"http://127.0.0.1:{free_port()}"}), tmp_path / "run")
    assert not list(tmp_path.iterdir())
