"""Samples a hierarchical logistic regression with NumPyro's NUTS."""

import json

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import summary
from numpyro.infer import MCMC, NUTS

GROUPS, FEATURES, ROWS = 8, 6, 1000


def model(features, groups, outcomes) -> None:
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    offsets = numpyro.sample("offsets", dist.Normal().expand([GROUPS]))
    weights = numpyro.sample("weights", dist.Normal().expand([FEATURES]))
    logits = features @ weights + spread * offsets[groups]
    numpyro.sample("outcomes", dist.Bernoulli(logits=logits), obs=outcomes)


random = np.random.default_rng(0)
features, groups = random.normal(size=(ROWS, FEATURES)), random.integers(GROUPS, size=ROWS)
logits = features @ random.normal(size=FEATURES) + random.normal(size=GROUPS)[groups]
outcomes = random.logistic(size=ROWS) < logits

sampler = MCMC(NUTS(model), num_warmup=1000, num_samples=2000, progress_bar=False)
sampler.run(jax.random.key(0), features, groups, outcomes)

# Rounding soon parts two chains, so they can agree only as two samples do: here, each mean within
# four standard errors of a difference.
sites = summary(sampler.get_samples(group_by_chain=True)).values()
means = np.hstack([site["mean"] for site in sites])
errors = np.hstack([site["std"] * np.sqrt(2 / site["n_eff"]) for site in sites])
print(json.dumps({"values": means.tolist(), "tolerance": (4 * errors).tolist()}))
