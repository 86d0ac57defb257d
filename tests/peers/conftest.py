import contextlib
import os

# test_sharding.py needs these, and JAX takes the number only before its first use.
if "ferrule" not in os.environ.get("JAX_PLATFORMS", ""):
    with contextlib.suppress(ImportError):
        import jax

        jax.config.update("jax_num_cpu_devices", 8)
