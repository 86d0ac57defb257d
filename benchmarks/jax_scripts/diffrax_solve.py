"""Solves a stiff system with Diffrax, and differentiates through an adaptive solve of another."""

import json

import diffrax
import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)


def solve(field, solver, start, end, arguments=None):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        solver,
        0,
        end,
        None,
        start,
        arguments,
        saveat=diffrax.SaveAt(ts=jnp.linspace(0, end, 20)),
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-10),
    ).ys


def robertson(_, y, __):
    slow, medium, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return jnp.stack([medium - slow, slow - medium - fast, fast])


def lotka_volterra(_, y, rates):
    return y * jnp.stack([rates[0] - rates[1] * y[1], rates[2] * y[0] - rates[3]])


def mean_prey(rates):
    return solve(lotka_volterra, diffrax.Tsit5(), jnp.ones(2), 20, rates)[:, 0].mean()


stiff = solve(robertson, diffrax.Kvaerno5(), jnp.array([1.0, 0, 0]), 100)
rates = jax.random.uniform(jax.random.key(0), (32, 4), minval=0.5, maxval=1.5)
gradients = jax.jit(jax.vmap(jax.grad(mean_prey)))(rates)
values = jnp.concatenate([stiff.ravel(), gradients.ravel()])
print(json.dumps({"values": values.tolist(), "tolerance": 1e-6}))
