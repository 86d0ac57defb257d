"""Generate text with GPT-2 on Ferrule and on XLA, from the same StableHLO, and compare them."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import model
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import ferrule

# A compiled program. It takes and gives flat lists of its runtime's buffers.
Program = Callable[[list[Any]], list[Any]]


@dataclass
class Runtime:
    name: str
    compile: Callable[[jax.stages.Lowered], Program]
    upload: Callable[[np.ndarray], Any]


def ferrule_runtime() -> Runtime:
    client = ferrule.get_cpu_client()
    return Runtime(
        "Ferrule",
        lambda lowered: client.compile(lowered.as_text()).execute,
        client.buffer_from_pyval,
    )


def xla_runtime() -> Runtime:
    def compile(lowered: jax.stages.Lowered) -> Program:
        compiled = lowered.compile()
        return lambda arguments: list(compiled(*arguments))

    return Runtime("XLA", compile, jax.device_put)


def lower(config: model.Config, arguments: tuple[Any, ...]) -> jax.stages.Lowered:
    """Export a step over flat lists. The cache is donated, so that it is updated in place."""
    leaves, tree = jax.tree.flatten(arguments)
    num_weights = len(arguments[0])

    def flat_step(*leaves: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(model.step(config, *tree.unflatten(leaves)))

    cache = range(num_weights, len(leaves) - 2)
    return jax.jit(flat_step, donate_argnums=tuple(cache), keep_unused=True).lower(*leaves)


def generate(
    runtime: Runtime, steps: list[jax.stages.Lowered], arguments: tuple[Any, ...], count: int
) -> list[int]:
    """Read the prompt with the first step, then feed each token to the second."""
    started = time.perf_counter()
    read_prompt, read_token = map(runtime.compile, steps)
    compile_seconds = time.perf_counter() - started
    weights = [runtime.upload(array) for array in jax.tree.leaves(arguments[0])]

    # The first pass is not timed: it brings the weights into memory.
    for length in (2, count):
        state = read_prompt(
            weights + [runtime.upload(x.copy()) for x in jax.tree.leaves(arguments[1:])]
        )
        tokens = [np.asarray(state[-2]).item()]
        started = time.perf_counter()
        while len(tokens) < length:
            state = read_token(weights + state)
            tokens.append(np.asarray(state[-2]).item())
    rate = (count - 1) / (time.perf_counter() - started)
    print(
        f"{runtime.name:<8} {rate:6.1f} tokens/s, compiled in {compile_seconds:.3f} s", flush=True
    )
    return tokens


def find_file(source: str, name: str) -> Path:
    return Path(source, name) if Path(source).is_dir() else Path(hf_hub_download(source, name))


def load_weights(source: str) -> dict[str, np.ndarray]:
    """The checkpoint's tensors, less its stored attention masks and its copy of the embedding."""
    unused = (".attn.bias", ".attn.masked_bias", "lm_head.weight")
    tensors = load_file(find_file(source, "model.safetensors"))
    return {
        name.removeprefix("transformer."): x
        for name, x in tensors.items()
        if not name.endswith(unused)
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn a new language is")
    parser.add_argument("--tokens", type=int, default=48, help="how many to generate")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")

    settings = json.loads(find_file(options.model, "config.json").read_text())
    config = model.Config(
        *(settings[key] for key in ("n_layer", "n_head", "n_embd", "layer_norm_epsilon"))
    )
    tokenizer = Tokenizer.from_file(find_file(options.model, "tokenizer.json")).compile()
    prompt = np.array(tokenizer.encode(options.prompt).ids or [settings["bos_token_id"]], np.int32)
    room = settings["n_positions"] - len(prompt)
    if not 2 <= options.tokens <= room:
        parser.error(f"--tokens must be at least 2, and this prompt leaves room for {room}")

    weights, start = load_weights(options.model), np.zeros((), np.int32)
    cache = jax.tree.map(np.asarray, model.empty_cache(config, len(prompt) + options.tokens))
    steps = [lower(config, (weights, cache, tokens, start)) for tokens in (prompt, prompt[:1])]
    run = partial(
        generate, steps=steps, arguments=(weights, cache, prompt, start), count=options.tokens
    )
    ours, theirs = run(ferrule_runtime()), run(xla_runtime())

    print(f"\n{options.prompt}{tokenizer.decode(ours)}\n")
    if ours != theirs:
        print(f"XLA's tokens differ:\n\n{options.prompt}{tokenizer.decode(theirs)}")
        return 1
    print(f"All {len(ours)} tokens equal XLA's.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
