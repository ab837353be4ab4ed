"""Trains configs and prints what `jaxmarl eval` finds, beside random play.

python -m benchmarks.scenarios tag "tag algo.adv_policy=ddpg" --checkpoint latest
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import jaxmarl
from jaxmarl.cli import main as command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", help="a config, then any KEY=VALUE")
    parser.add_argument("--checkpoint", default="best")
    parser.add_argument("--runs", type=Path, help="where to keep the run folders")
    args = parser.parse_args()

    for experiment in args.experiments:
        name, *changes = experiment.split()
        config = jaxmarl.load_config(name, dict(change.split("=") for change in changes))
        with (
            tempfile.TemporaryDirectory() as scratch,
            contextlib.redirect_stdout(io.StringIO()) as out,
        ):
            folder, started = (
                (args.runs or Path(scratch)) / experiment.replace(" ", ","),
                time.monotonic(),
            )
            jaxmarl.train(config, folder)
            seconds = time.monotonic() - started
            command(["eval", str(folder), "--json", f"--checkpoint={args.checkpoint}"])
        scores = json.loads(out.getvalue().splitlines()[-1])
        random = scores["baselines"]["random"]
        figures = ", ".join(f"{key} {scores[key]:.3f} ({random[key]:.3f})" for key in random)
        print(f"{experiment}: {seconds:.0f} s, {figures}", flush=True)


if __name__ == "__main__":
    main()
