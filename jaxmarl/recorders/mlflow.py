"""An MLflow run for each of ours. A thread talks to the server, so training never waits for it."""

import collections
import os
import re
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from .. import workdir
from ..config import Config
from ..envs import InputError
from ..envs.user_code import require
from ..errors import warn
from ..trees import flatten
from . import Line, figures, run_configs

IDENTITY = "mlflow-id"  # a file with the tag by which a resumed run finds its records
RETRY_SECONDS, CLOSING_SECONDS = 2, 5
BATCH = 1000  # metrics in one request, at most
SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # Its own retries take minutes.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


class MLflowRecorder:
    def __init__(self, config: Config, folder: Path) -> None:
        for name, value in SETTINGS.items():
            os.environ.setdefault(name, value)
        self.mlflow, self.config, self.folder = require("mlflow", "mlflow"), config, folder
        self.server, name = config.record.mlflow, config.record.experiment
        try:
            self.client = self.mlflow.MlflowClient(self.server)
            found = self.client.get_experiment_by_name(name)
            self.experiment = found.experiment_id if found else self.client.create_experiment(name)
        except Exception as error:
            raise InputError(
                f"record.mlflow: the tracking server at {self.server} {_fault(error)}"
            ) from None
        if found and found.lifecycle_stage != "active":
            raise InputError(f"record.experiment: {name} has been deleted on {self.server}")
        self.waiting: collections.deque[Line] = collections.deque()
        self.records: list[str] = []  # MLflow's id of each run
        self.sent_up_to: list[int] = []
        self.status: str | None = None
        self.wake, self.given_up = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.answered = time.monotonic()

    def start(self, earlier: list[Line]) -> None:
        if not (self.folder / IDENTITY).exists():
            workdir.write_whole(self.folder / IDENTITY, uuid.uuid4().hex)
        self.identity = re.sub(r"\W", "", (self.folder / IDENTITY).read_text())
        self.began = time.time() - (earlier[-1]["seconds"] if earlier else 0)
        self.write(earlier)
        self.thread.start()

    def write(self, lines: list[Line]) -> None:
        self.waiting.extend(lines)
        self.wake.set()

    def close(self, status: str) -> None:
        """Waits for as long as the server keeps taking what is left."""
        self.status, self.answered = status, time.monotonic()
        self.wake.set()
        while self.thread.is_alive() and time.monotonic() - self.answered < CLOSING_SECONDS:
            self.thread.join(0.1)
        if self.thread.is_alive():
            self.given_up.set()
            warn(f"{self.server} lacks the last metrics. The same command sends them later.")

    def _work(self) -> None:
        warned, trees = False, run_configs(self.config)
        while not self.given_up.is_set():
            self.wake.wait()
            self.wake.clear()
            status = self.status
            try:
                while len(self.records) < len(trees):
                    self._open_record(len(self.records), trees[len(self.records)])
                while self.waiting:
                    self._send_some()
                for record in self.records if status else ():
                    self.client.set_terminated(record, status)
                    self.answered = time.monotonic()
                if status:
                    return
            except Exception as error:
                if not warned:
                    warn(f"{self.server} {_fault(error)}. Training goes on, and so do the tries.")
                warned = True
                self.given_up.wait(RETRY_SECONDS)
                self.wake.set()

    def _open_record(self, number: int, tree: dict[str, Any]) -> None:
        own, client = f"{self.identity}-{number}", self.client
        found = client.search_runs([self.experiment], f"tags.jaxmarl_id = '{own}'", max_results=1)
        name = self.folder.resolve().name + f"/{number}" * (self.config.num_runs > 1)
        tags = {"jaxmarl_id": own, "env": tree["env"]["name"], "algo": tree["algo"]["name"]}
        run = found[0] if found else client.create_run(self.experiment, tags=tags, run_name=name)
        record, entities = run.info.run_id, self.mlflow.entities
        # MLflow's parameters cannot change. Those that a resume has changed become tags.
        values = {_key(key): str(x) for key, x in flatten(tree).items() if "record." not in key}
        changed = {key: x for key, x in values.items() if run.data.params.get(key, x) != x}
        tags = {_key(key): x for key, x in (self.config.record.tags or {}).items()} | changed
        client.log_batch(
            record,
            params=[entities.Param(key, x) for key, x in values.items() if key not in changed],
            tags=[entities.RunTag(key, x) for key, x in tags.items()],
        )
        client.update_run(record, "RUNNING")
        steps = [one.step for one in client.get_metric_history(record, "seconds")]
        self.sent_up_to.append(max(steps, default=-1))
        self.records.append(record)
        self.answered = time.monotonic()

    def _send_some(self) -> None:
        """Lines leave the queue only once the server has them."""
        lines = [self.waiting[place] for place in range(min(len(self.waiting), BATCH))]
        for run in dict.fromkeys(line.get("run", 0) for line in lines):
            new = [x for x in lines if x.get("run", 0) == run and x["step"] > self.sent_up_to[run]]
            metrics = [
                self.mlflow.entities.Metric(
                    _key(key), value, int(1000 * (self.began + line["seconds"])), line["step"]
                )
                for line in new
                for key, value in reversed(figures(line).items())  # `seconds` marks a line as sent.
            ]
            if new:
                self.client.log_batch(self.records[run], metrics=metrics)
                self.sent_up_to[run], self.answered = new[-1]["step"], time.monotonic()
        for _ in lines:
            self.waiting.popleft()


def _key(name: str) -> str:
    """With only the characters that MLflow allows."""
    return re.sub(r"[^\w./ -]", "_", name)


def _fault(error: Exception) -> str:
    text = " ".join(str(error).split())
    cause = re.search(r"Connection refused|timed out|Name or service not known", text)
    return f"cannot be reached ({cause[0]})" if cause else f"failed: {text[:200]}"
