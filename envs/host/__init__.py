"""Simulators outside JAX: Gymnasium, PettingZoo, Atari and the user's own."""

from .world import HostWorld

__all__ = ["HostWorld"]
