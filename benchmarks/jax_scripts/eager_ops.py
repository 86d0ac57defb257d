"""Small steps with no jit around them, where the cost of each call is all that counts."""

import json

import jax.numpy as jnp

position, velocity = jnp.linspace(0, 1, 64), jnp.zeros(64)
for _ in range(20_000):
    velocity = velocity - 1e-3 * jnp.sin(position)
    position = position + 1e-3 * velocity
print(json.dumps({"values": position.tolist(), "tolerance": 1e-3}))
