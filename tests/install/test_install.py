"""Installing away from the checkout. The sdist and the git URL hold the last commit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHONS = os.environ.get("FERRULE_TEST_PYTHONS", sys.executable).split()
MOST_BYTES = 40_000_000

pytestmark = pytest.mark.timeout(3600)


def run(*command, folder):
    # Dependencies are compiled once for all the builds.
    variables = os.environ | {"CARGO_TARGET_DIR": str(ROOT / "target")}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def git_url():
    return f"file://{ROOT}", run("git", "rev-parse", "HEAD", folder=ROOT).strip()


@pytest.fixture(scope="module", params=["wheel", "sdist", "git"])
def source(request, git_url, tmp_path_factory):
    """What pip is given. It keeps what it builds, and one wheel serves every Python."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        shutil.copy(*ROOT.glob("dist/ferrule-*.whl"), folder)
    elif request.param == "sdist":
        clone = tmp_path_factory.mktemp("clone")
        run("git", "clone", ROOT, clone, folder=folder)
        run(Path(sys.executable).with_name("maturin"), "sdist", "--out", folder, folder=clone)
        shutil.rmtree(clone)
    requirement = str(next(folder.iterdir(), "git+{}@{}".format(*git_url)))
    return requirement, tmp_path_factory.mktemp("cache")


@pytest.mark.parametrize("python", PYTHONS)
def test_the_demo_runs(source, python, tmp_path):
    requirement, cache = source
    run(python, "-m", "venv", "venv", folder=tmp_path)
    run("venv/bin/pip", "install", "--cache-dir", cache, requirement, folder=tmp_path)
    assert "Both stopped at the same step" in run("venv/bin/ferrule", "demo", folder=tmp_path)

    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    files = [*packages.glob("ferrule*/**/*"), *packages.glob("jax_plugins/**/*")]
    assert (packages / "jax_plugins/ferrule/__init__.py") in files
    assert sum(file.stat().st_size for file in files if file.is_file()) <= MOST_BYTES


@pytest.mark.parametrize("processor", ["Nehalem", "SandyBridge"])
def test_the_wheel_needs_no_particular_processor(processor, tmp_path):
    """NumPy itself needs the first of these. The second has AVX, but neither AVX2 nor FMA."""
    run(sys.executable, "-m", "venv", "venv", folder=tmp_path)
    run("venv/bin/pip", "install", *ROOT.glob("dist/ferrule-*.whl"), folder=tmp_path)
    script = """if True:
        import ferrule, numpy as np
        x = np.random.default_rng(0).standard_normal((70, 70), np.float32)
        y = ferrule.jit(lambda x: ferrule.ops.Tanh(x @ x) + x)(x)
        np.testing.assert_allclose(y, np.tanh(x @ x) + x, atol=1e-4)
    """
    emulator = "qemu-x86_64", "-cpu", processor, "-U", "OPENBLAS_CORETYPE"
    run(*emulator, "venv/bin/python", "-c", script, folder=tmp_path)


def test_an_outside_crate_builds_against_the_git_url(git_url, tmp_path):
    (tmp_path / "Cargo.toml").write_text(
        '[package]\nname = "outsider"\nedition = "2024"\n[profile.dev]\ndebug = false\n'
        '[dependencies]\nferrule = {{ git = "{}", rev = "{}" }}\n'.format(*git_url)
    )
    (tmp_path / "src").mkdir()
    (tmp_path / "src/main.rs").write_text(
        """fn main() -> ferrule::Result<()> {
            let client = ferrule::get_cpu_client(&Default::default())?;
            let text = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
                %y = stablehlo.add %x, %x : tensor<2xf32>
                return %y : tensor<2xf32>
            }";
            let double = client.compile(text, &Default::default())?;
            let x = client.buffer_from_slice(&[1.0_f32, 2.0], &[2])?;
            print!("{:?}", double.execute(&[&x])?[0].to_vec::<f32>()?);
            Ok(())
        }"""
    )
    assert run("cargo", "run", "--quiet", folder=tmp_path) == "[2.0, 4.0]"
