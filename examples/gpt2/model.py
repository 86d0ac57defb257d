"""GPT-2 in JAX, as one step that reads some tokens and predicts the next."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

Weights = dict[str, Array]
# The keys and then the values of each layer, as [head, position, feature].
Cache = list[tuple[Array, Array]]


@dataclass(frozen=True)
class Config:
    num_layers: int
    num_heads: int
    width: int
    epsilon: float


def empty_cache(config: Config, length: int) -> Cache:
    shape = (config.num_heads, length, config.width // config.num_heads)
    return [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(config.num_layers)]


def linear(weights: Weights, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def layer_norm(config: Config, weights: Weights, name: str, x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + config.epsilon)
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def attend(
    projected: Array, cached: tuple[Array, Array], start: Array
) -> tuple[Array, tuple[Array, Array]]:
    """Add the tokens at `start` to a layer's cache, and let each see itself and those before."""
    num_heads, length, features = cached[0].shape
    count = len(projected)
    queries, keys, values = projected.reshape(count, 3, num_heads, features).transpose(1, 2, 0, 3)
    keys = lax.dynamic_update_slice_in_dim(cached[0], keys, start, axis=1)
    values = lax.dynamic_update_slice_in_dim(cached[1], values, start, axis=1)
    scores = jnp.einsum("hqf,hkf->hqk", queries, keys) * features**-0.5
    visible = jnp.arange(length) <= start + jnp.arange(count)[:, None]
    mixed = jnp.einsum("hqk,hkf->qhf", jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)), values)
    return mixed.reshape(count, -1), (keys, values)


def step(
    config: Config, weights: Weights, cache: Cache, tokens: Array, start: Array
) -> tuple[Cache, Array, Array]:
    """The new cache, the likeliest next token and its position: the arguments of the next step."""
    x = weights["wte.weight"][tokens] + lax.dynamic_slice_in_dim(
        weights["wpe.weight"], start, len(tokens)
    )
    updated = []
    for number, cached in enumerate(cache):
        layer = f"h.{number}"
        normal = layer_norm(config, weights, f"{layer}.ln_1", x)
        mixed, cached = attend(linear(weights, f"{layer}.attn.c_attn", normal), cached, start)
        x += linear(weights, f"{layer}.attn.c_proj", mixed)
        normal = layer_norm(config, weights, f"{layer}.ln_2", x)
        hidden = jax.nn.gelu(linear(weights, f"{layer}.mlp.c_fc", normal))
        x += linear(weights, f"{layer}.mlp.c_proj", hidden)
        updated.append(cached)
    last = layer_norm(config, weights, "ln_f", x[-1:])
    scores = jnp.einsum("tf,vf->tv", last, weights["wte.weight"])
    return updated, scores.argmax(-1), start + len(tokens)
