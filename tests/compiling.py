"""XLA's flags for tests that compile much and run little. Importing this does not import JAX."""

import importlib.metadata

QUICK_COMPILING = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jax").startswith("0.10."):  # Later ones lack the older emitters.
    QUICK_COMPILING += " --xla_cpu_use_fusion_emitters=false"
