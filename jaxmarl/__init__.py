"""Multi-agent reinforcement learning in one compiled JAX loop."""
