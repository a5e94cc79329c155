"""Lets JAX find its peers by itself, and gathers their numbers."""

import jax
from jax.experimental import multihost_utils

jax.distributed.initialize()
peers = multihost_utils.process_allgather(jax.numpy.array(jax.process_index()))
print(f"process {jax.process_index()} of {jax.process_count()}: {peers.tolist()}")
