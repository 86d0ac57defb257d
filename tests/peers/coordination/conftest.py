import os
import subprocess
import sys

import pytest
from jobs import jobs as jobs


@pytest.fixture
def newer_python():
    """An interpreter with jax 0.12.1. It need not have ferrule."""
    return os.environ.get("FERRULE_TEST_PYTHON312") or pytest.skip(
        "FERRULE_TEST_PYTHON312 is unset"
    )


@pytest.fixture(params=["jax 0.10", "jax 0.12"])
def jax_python(request):
    return (
        sys.executable if request.param == "jax 0.10" else request.getfixturevalue("newer_python")
    )


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Makes (certificate, key, authority) for a subject's alternative name."""
    folder = tmp_path_factory.mktemp("certificates")

    def create(name, *flags):
        files = folder / f"{name}.pem", folder / f"{name}.key"
        if not files[0].exists():
            command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
            flags = *flags, "-subj", f"/CN={name}", "-out", files[0], "-keyout", files[1]
            subprocess.run([*command.split(), *flags], check=True, capture_output=True)
        return tuple(map(str, files))

    def make(alternative_name="IP:127.0.0.1", issuer="ours"):
        authority, key = create(issuer)
        name = "".join(filter(str.isalnum, issuer + alternative_name))
        extensions = f"subjectAltName={alternative_name}", "basicConstraints=CA:FALSE"
        flags = [word for extension in extensions for word in ("-addext", extension)]
        return *create(name, "-CA", authority, "-CAkey", key, *flags), create("ours")[0]

    return make
