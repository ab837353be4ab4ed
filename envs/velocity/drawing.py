"""An episode as a chart that grows: each component of the velocity, and its target."""

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT, MARGIN = 560, 300, 30
COLORS = ("#3373d9", "#de4d45")
GREY = "#6b7380"


def draw_speeds(
    times: list[int], actual: np.ndarray, wanted: np.ndarray, steps: int
) -> list[Image.Image]:
    """`actual` and `wanted` are [times, dimensions]."""
    low, high = np.floor(min(actual.min(), wanted.min())), np.ceil(max(actual.max(), wanted.max()))

    def point(time: float, speed: float) -> tuple[float, float]:
        height = (speed - low) / max(high - low, 1) * (HEIGHT - 2 * MARGIN)
        return MARGIN + time / steps * (WIDTH - 2 * MARGIN), HEIGHT - MARGIN - height

    chart = Image.new("RGB", (WIDTH, HEIGHT), "white")
    pen = ImageDraw.Draw(chart)
    pen.text((MARGIN, 8), "Velocity along x (blue) and y (red), and the target (grey)", GREY)
    for speed in np.linspace(low, high, 5):
        pen.line([point(0, speed), point(steps, speed)], "#e8eaed")
        pen.text(point(-0.01 * steps, speed), f"{speed:g}", GREY, anchor="rm")
    frames = []
    for now in range(len(times)):
        for axis, color in enumerate(COLORS[: actual.shape[1]]):
            for values, shade, width in ((wanted, "#c4c8cf", 5), (actual, color, 2)):
                ends = [point(times[at], values[at, axis]) for at in (max(now - 1, 0), now)]
                pen.line(ends, shade, width)
        frames.append(chart.copy())
    return frames
