"""Shows a run on the terminal: a bar, or plain lines where output goes to a file."""

import sys
import time
from typing import Any

import numpy as np
from tqdm import tqdm

from .errors import say

HEADLINES = ("return", "arrived", "speed_error")


class Progress:
    def __init__(self, step: int, total: int) -> None:
        self.total, self.first_step, self.started = total, step, time.monotonic()
        self.bar = tqdm(
            total=total,
            initial=step,
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=True,
            file=sys.stdout,
            disable=not sys.stdout.isatty(),
            bar_format="{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}, {rate_noinv_fmt}, "
            "{remaining} left{postfix}",
        )

    def advance(self, step: int) -> None:
        self.bar.update(min(step, self.total) - self.bar.n)

    def show(self, step: int, lines: list[dict[str, Any]]) -> None:
        """`lines` has the metrics of each run. Their means are shown."""
        figures = {phase: _figures(lines, phase) for phase in ("train", "eval")}
        if not self.bar.disable:
            if figures["train"]:
                self.bar.set_postfix_str(figures["train"], refresh=False)
            if figures["eval"]:
                self.bar.write(f"step {step:,}: {figures['eval']}", file=sys.stdout)
            return
        rate = (step - self.first_step) / (time.monotonic() - self.started)
        left = tqdm.format_interval(max(self.total - step, 0) / rate)
        parts = [*figures.values(), f"{rate:,.0f} steps/s", f"{left} left"]
        say(f"step {step:,}/{self.total:,}: {', '.join(filter(None, parts))}")

    def close(self) -> None:
        self.bar.close()


def _figures(lines: list[dict[str, Any]], phase: str) -> str:
    shown: dict[str, list[float]] = {}
    for line in lines:
        for key, value in line.items():
            if key.startswith(f"{phase}/") and key.split("/")[1] in HEADLINES:
                shown.setdefault(key.replace("/", " "), []).append(value)
    return ", ".join(f"{name} {np.mean(values):.2f}" for name, values in shown.items())
