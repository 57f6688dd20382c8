"""Keeps a growing list of JAX arrays, and prints their sum and their size."""

import json

import jax
import jax.numpy as jnp


@jax.jit
def table(step):
    return (jnp.arange(1 << 20, dtype=jnp.int32) * step) % 251


kept = [table(step) for step in range(20)]
print(
    json.dumps(
        {"values": sum(int(array.sum()) for array in kept), "bytes": sum(array.nbytes for array in kept)}
    )
)
