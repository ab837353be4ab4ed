"""Flatland's railway, equal step for step to flatland-rl 4.3.0. `env.Rail` is the world."""
