"""Event files for TensorBoard, in RUN/tensorboard."""

import collections
import textwrap
import time
from pathlib import Path
from typing import Any

import yaml
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from ..config import Config
from . import Line, figures, run_configs

PATTERN = "events.out.tfevents.{}.jaxmarl"


class TensorBoardRecorder:
    """Each start writes the record anew, so that a resume repeats no step and misses none."""

    def __init__(self, config: Config, folder: Path) -> None:
        self.config, root, runs = config, folder / "tensorboard", config.num_runs
        folders = [root / f"run_{number}" for number in range(runs)] if runs > 1 else [root]
        self.files = [one / PATTERN.format(time.time_ns()) for one in folders]

    def start(self, earlier: list[Line]) -> None:
        self.began = time.time() - (earlier[-1]["seconds"] if earlier else 0)
        for file, tree in zip(self.files, run_configs(self.config), strict=True):
            file.parent.mkdir(parents=True, exist_ok=True)
            for old in file.parent.glob(PATTERN.format("*")):
                old.unlink()
            texts = {"config": tree, "tags": self.config.record.tags}
            notes = [text_pb(name, _verbatim(value)) for name, value in texts.items() if value]
            version = Event(wall_time=self.began, file_version="brain.Event:2")
            _append(file, [version, *(Event(wall_time=self.began, summary=one) for one in notes)])
        self.write(earlier)

    def write(self, lines: list[Line]) -> None:
        events = collections.defaultdict(list)
        for line in lines:
            values = [Summary.Value(tag=key, simple_value=x) for key, x in figures(line).items()]
            when = self.began + line["seconds"]
            event = Event(wall_time=when, step=line["step"], summary=Summary(value=values))
            events[line.get("run", 0)].append(event)
        for run, own in events.items():
            _append(self.files[run], own)

    def close(self, status: str) -> None:
        """Nothing stays open, since there may be thousands of runs."""


def _verbatim(value: Any) -> str:
    """TensorBoard reads text as Markdown, in which this is a code block."""
    return textwrap.indent(yaml.safe_dump(value, sort_keys=False, allow_unicode=True), "    ")


def _append(file: Path, events: list[Any]) -> None:
    with file.open("ab") as stream:
        writer = RecordWriter(stream)
        for event in events:
            writer.write(event.SerializeToString())
