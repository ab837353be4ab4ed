"""Alice and Bob agree on a cipher that Eve cannot read."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    return tuned("simple_crypto", 500_000, n_step=2, gamma=0.5, lr=1e-3, logit_penalty=1e-2)
