"""More programs of the same kinds, at awkward sizes, to find cliffs that `workloads` would miss."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import Case, Maker, cross_entropy, layer_norm, normal, sgd_step

WORKLOADS: dict[str, Maker] = {}


def workload(make: Maker) -> Maker:
    WORKLOADS[make.__name__] = make
    return make


def key_data(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(0, 1 << 32, 2, np.uint32)


def convolve(x: jax.Array, kernel: jax.Array, layout: str = "NHWC", groups: int = 1) -> jax.Array:
    numbers = (layout, "HWIO" if layout == "NHWC" else "OIHW", layout)
    return lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=numbers, feature_group_count=groups
    )


# Physics


@workload
def nbody(rng: np.random.Generator) -> Case:
    def accelerations(x, mass):
        apart = x[None] - x[:, None]
        cubed = (jnp.sum(apart**2, -1) + 0.01) ** -1.5
        return jnp.sum(apart * (mass * cubed)[..., None], 1)

    return accelerations, (normal(rng, 1021, 3), np.abs(normal(rng, 1021)))


@workload
def lennard_jones(rng: np.random.Generator) -> Case:
    def energy(x):
        apart = x[None] - x[:, None]
        apart -= 10 * jnp.round(apart / 10)
        inverse = 1 / (jnp.sum(apart**2, -1) + 0.8) ** 3
        return jnp.sum(jnp.triu(inverse**2 - inverse, 1))

    return jax.value_and_grad(energy), (normal(rng, 700, 3, scale=3),)


@workload
def wave_roll(rng: np.random.Generator) -> Case:
    def step(_, state):
        u, previous = state
        around = sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return 2 * u - previous + 0.1 * (around - 4 * u), u

    return (lambda u: lax.fori_loop(0, 20, step, (u, u))), (normal(rng, 401, 403),)


@workload
def diffusion_3d(rng: np.random.Generator) -> Case:
    def step(_, u):
        p = jnp.pad(u, 1)
        x = p[2:, 1:-1, 1:-1] + p[:-2, 1:-1, 1:-1]
        y = p[1:-1, 2:, 1:-1] + p[1:-1, :-2, 1:-1]
        z = p[1:-1, 1:-1, 2:] + p[1:-1, 1:-1, :-2]
        return u + 0.1 * (x + y + z - 6 * u)

    return (lambda u: lax.fori_loop(0, 10, step, u)), (rng.standard_normal((61, 62, 63)),)


@workload
def lattice_boltzmann(rng: np.random.Generator) -> Case:
    c = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)])
    w = np.array([1, 4, 1, 4, 16, 4, 1, 4, 1], np.float32) / 36

    def step(_, f):
        density = f.sum(-1, keepdims=True)
        u = f @ c.astype(np.float32) / density
        cu = u @ c.T.astype(np.float32)
        settled = density * w * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (u**2).sum(-1, keepdims=True))
        f += 0.8 * (settled - f)
        return jnp.stack([jnp.roll(f[..., i], c[i], (0, 1)) for i in range(9)], -1)

    return (lambda f: lax.fori_loop(0, 10, step, f)), (1 + normal(rng, 200, 100, 9, scale=0.01),)


@workload
def conjugate_gradient(rng: np.random.Generator) -> Case:
    def apply(x):
        return 2.5 * x - jnp.pad(x[1:], (0, 1)) - jnp.pad(x[:-1], (1, 0))

    def solve(b):
        return jax.scipy.sparse.linalg.cg(apply, b, maxiter=30, tol=0)[0]

    return solve, (rng.standard_normal(50_001),)


@workload
def pendulum_ensemble(rng: np.random.Generator) -> Case:
    def step(state, _):
        angle, speed = state
        speed -= 0.01 * jnp.sin(angle)
        return (angle + 0.01 * speed, speed), jnp.mean(speed**2)

    return (lambda a, v: lax.scan(step, (a, v), length=200)), (normal(rng, 999), normal(rng, 999))


@workload
def mandelbrot(rng: np.random.Generator) -> Case:
    def escape(x, y):
        c = x[None] + 1j * y[:, None]
        return jnp.abs(lax.fori_loop(0, 20, lambda _, z: z * z + c, c))

    return escape, (normal(rng, 301, scale=0.03), normal(rng, 299, scale=0.03))


# Samplers and statistics


@workload
def metropolis(rng: np.random.Generator) -> Case:
    def chain(key, x):
        def step(x, key):
            move, accept = jax.random.split(key)
            proposal = x + 0.5 * jax.random.normal(move, x.shape)
            gain = 0.5 * jnp.sum(x**2 - proposal**2)
            x = jnp.where(jnp.log(jax.random.uniform(accept)) < gain, proposal, x)
            return x, x

        return lax.scan(step, x, jax.random.split(jax.random.wrap_key_data(key), 2000))[1]

    return chain, (key_data(rng), normal(rng, 3))


@workload
def leapfrog(rng: np.random.Generator) -> Case:
    def integrate(x, y, w, momentum):
        def potential(w):
            logits = x @ w
            return jnp.sum(jnp.logaddexp(0, logits) - y * logits) + 0.5 * w @ w

        def step(_, state):
            w, momentum = state
            momentum -= 0.001 * jax.grad(potential)(w)
            return w + 0.001 * momentum, momentum

        return lax.fori_loop(0, 100, step, (w, momentum))

    labels = rng.integers(0, 2, 1000).astype(np.float32)
    return integrate, (normal(rng, 1000, 25), labels, normal(rng, 25, scale=0.1), normal(rng, 25))


@workload
def option_paths(rng: np.random.Generator) -> Case:
    def price(key):
        steps = jax.random.normal(jax.random.wrap_key_data(key), (5000, 101))
        paths = jnp.exp(jnp.cumsum(0.02 * steps, 1))
        return jnp.maximum(paths.mean(1) - 1, 0).mean()

    return price, (key_data(rng),)


@workload
def particle_filter(rng: np.random.Generator) -> Case:
    def run(x, observations):
        def step(x, z):
            weights = jax.nn.softmax(-0.01 * (x - z) ** 2)
            bins = jnp.linspace(-4, 4, 257)
            return 0.9 * x + 0.1 * weights @ x + 0.1 * z, jnp.searchsorted(
                bins, z
            ) + weights @ jnp.tanh(x)

        return lax.scan(step, x, observations)[1]

    return run, (normal(rng, 2000), normal(rng, 100))


@workload
def hmm_forward(rng: np.random.Generator) -> Case:
    def likelihood(transition, emissions):
        def step(alpha, emission):
            alpha = jax.nn.logsumexp(alpha[:, None] + transition, 0) + emission
            return alpha - alpha.max(), alpha.max()

        return lax.scan(step, emissions[0], emissions)[1]

    return likelihood, (normal(rng, 37, 37), normal(rng, 500, 37))


@workload
def gaussian_mixture(rng: np.random.Generator) -> Case:
    def update(x, means):
        share = jax.nn.softmax(-0.5 * ((x[:, None] - means) ** 2).sum(-1))
        return share.T @ x / share.sum(0)[:, None]

    return update, (normal(rng, 20_001, 7), normal(rng, 11, 7))


@workload
def nearest_centre(rng: np.random.Generator) -> Case:
    def assign(x, centres):
        nearest = ((x[:, None] - centres) ** 2).sum(-1).argmin(1)
        return nearest, jax.ops.segment_sum(x, nearest, 50)

    return assign, tuple(rng.integers(-9, 9, (n, 33)).astype(np.float32) for n in (10_000, 50))


# Vision


@workload
def residual_block_nchw(rng: np.random.Generator) -> Case:
    def block(x, first, second, scale):
        y = jax.nn.relu(convolve(x, first, "NCHW") * scale[:, None, None])
        y = jax.nn.relu(x + convolve(y, second, "NCHW"))
        return lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")

    kernels = [normal(rng, 48, 48, 3, 3, scale=0.05) for _ in range(2)]
    return block, (normal(rng, 4, 48, 37, 37), *kernels, normal(rng, 48))


@workload
def separable_train(rng: np.random.Generator) -> Case:
    def loss(params, x):
        expand, depthwise, project = params
        y = jax.nn.silu(convolve(x, expand))
        y = jax.nn.silu(convolve(y, depthwise, groups=96))
        return jnp.mean((x + convolve(y, project)) ** 2)

    shapes = (1, 1, 24, 96), (3, 3, 1, 96), (1, 1, 96, 24)
    params = [normal(rng, *shape, scale=0.1) for shape in shapes]
    return sgd_step(loss), (params, normal(rng, 4, 28, 28, 24))


@workload
def convolution_in_a_loop(rng: np.random.Generator) -> Case:
    def grow(x, kernel, depthwise):
        def step(_, x):
            return jnp.tanh(convolve(convolve(x, depthwise, "NCHW", groups=16), kernel, "NCHW"))

        return lax.fori_loop(0, 10, step, x)

    kernels = normal(rng, 16, 16, 3, 3, scale=0.1), normal(rng, 16, 1, 3, 3, scale=0.3)
    return grow, (normal(rng, 1, 16, 63, 63), *kernels)


@workload
def vision_transformer(rng: np.random.Generator) -> Case:
    def encode(image, embed, qkv, up, down):
        patches = image.reshape(2, 14, 16, 14, 16, 3).transpose(0, 1, 3, 2, 4, 5)
        x = patches.reshape(2, 196, 768) @ embed
        x = jnp.concatenate([jnp.zeros((2, 1, 192)), x], 1)
        q, k, v = (layer_norm(x) @ qkv).reshape(2, 197, 3, 3, 64).transpose(2, 0, 3, 1, 4)
        mixed = jax.nn.softmax(q @ k.swapaxes(-1, -2) / 8) @ v
        x += mixed.swapaxes(1, 2).reshape(x.shape)
        return x + jax.nn.gelu(layer_norm(x) @ up, approximate=False) @ down

    shapes = (768, 192), (192, 576), (192, 768), (768, 192)
    return encode, (normal(rng, 2, 224, 224, 3), *(normal(rng, *s, scale=0.03) for s in shapes))


@workload
def image_pipeline(rng: np.random.Generator) -> Case:
    def prepare(pixels):
        x = (pixels[:, 10:-11, 10:-11][:, :, ::-1] / 255 - np.float32([0.48, 0.45, 0.4])) / 0.22
        return x.transpose(0, 3, 1, 2)

    return prepare, (rng.integers(0, 256, (16, 245, 245, 3), np.uint8),)


@workload
def group_norm_gradient(rng: np.random.Generator) -> Case:
    def loss(x, scale):
        groups = x.reshape(8, 31, 31, 8, 8)
        centred = groups - groups.mean((1, 2, 4), keepdims=True)
        y = centred * lax.rsqrt((centred**2).mean((1, 2, 4), keepdims=True) + 1e-5)
        return jnp.sum(jax.nn.silu(y.reshape(x.shape) * scale))

    return jax.grad(loss, (0, 1)), (normal(rng, 8, 31, 31, 64), normal(rng, 64))


# Language models


def rotate(x: jax.Array, angles: jax.Array) -> jax.Array:
    first, second = jnp.split(x, 2, -1)
    return x * jnp.cos(angles) + jnp.concatenate([-second, first], -1) * jnp.sin(angles)


def rms_norm(x: jax.Array) -> jax.Array:
    return x * lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-6)


@workload
def llama_scan(rng: np.random.Generator) -> Case:
    def run(layers, x):
        angles = jnp.tile(jnp.outer(jnp.arange(77), 1e-4 ** (jnp.arange(32) / 32)), 2)[:, None]

        def layer(x, weights):
            qkv, out, gate, up, down = weights
            q, k, v = jnp.split((rms_norm(x) @ qkv).reshape(77, 10, 64), (6, 8), 1)
            q, k = rotate(q, angles), rotate(k, angles)
            x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out
            return x + (jax.nn.silu(rms_norm(x) @ gate) * (rms_norm(x) @ up)) @ down, None

        return lax.scan(layer, x, layers)[0]

    shapes = (384, 640), (384, 384), (384, 1000), (384, 1000), (1000, 384)
    return run, ([normal(rng, 4, *shape, scale=0.02) for shape in shapes], normal(rng, 77, 384))


@workload
def gru_train(rng: np.random.Generator) -> Case:
    def loss(params, xs, labels):
        gates, candidate, head = params

        def cell(h, x):
            z, r = jnp.split(jax.nn.sigmoid(jnp.concatenate([x, h], -1) @ gates), 2, -1)
            return (1 - z) * h + z * jnp.tanh(jnp.concatenate([x, r * h], -1) @ candidate), None

        return cross_entropy(lax.scan(cell, jnp.zeros((17, 100)), xs)[0] @ head, labels)

    params = [normal(rng, *shape, scale=0.1) for shape in [(130, 200), (130, 100), (100, 5)]]
    return sgd_step(loss), (params, normal(rng, 60, 17, 30), rng.integers(0, 5, 17, np.int32))


@workload
def vocabulary_loss(rng: np.random.Generator) -> Case:
    return jax.value_and_grad(cross_entropy), (
        normal(rng, 63, 50_257),
        rng.integers(0, 50_257, 63, np.int32),
    )


@workload
def sample_tokens(rng: np.random.Generator) -> Case:
    def choose(logits):
        best, tokens = lax.top_k(logits, 40)
        return logits.argmax(-1), tokens, jnp.cumsum(jax.nn.softmax(best), -1)

    return choose, (normal(rng, 4, 50_257),)


@workload
def bf16_mlp(rng: np.random.Generator) -> Case:
    def layer(x, up):
        product = jnp.matmul(x.astype("bfloat16"), up, preferred_element_type="float32")
        return jax.nn.relu(product)

    return layer, (normal(rng, 100, 1000), normal(rng, 1000, 1500).astype(jnp.bfloat16))


# Odd shapes


@workload
def transpose(rng: np.random.Generator) -> Case:
    return (lambda x: x.T + 1), (normal(rng, 1999, 2048),)


@workload
def column_statistics(rng: np.random.Generator) -> Case:
    return (lambda x: (x.mean(0), x.std(0), x.max(0))), (normal(rng, 100_003, 13),)


@workload
def total(rng: np.random.Generator) -> Case:
    return (lambda x: jnp.sum(x * x)), (normal(rng, 3_000_017),)


@workload
def small_products(rng: np.random.Generator) -> Case:
    return (lambda a, b: jnp.einsum("nij,njk->nik", a, b)), (normal(rng, 30_000, 3, 3),) * 2


@workload
def clipped_adam(rng: np.random.Generator) -> Case:
    def update(params, grads, moments):
        norm = jnp.sqrt(sum(jnp.sum(g**2) for g in grads))
        moments = [0.9 * m + 0.1 * g / norm for m, g in zip(moments, grads, strict=True)]
        steps = [m / (jnp.abs(m) + 1e-3) for m in moments]
        return [p - 0.01 * step for p, step in zip(params, steps, strict=True)], moments

    shapes = [(129, 65), (65,), (33, 257), (257,)] * 10
    return update, tuple([normal(rng, *shape) for shape in shapes] for _ in range(3))
