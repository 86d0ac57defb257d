# Needs Rust, GCC with g++, make and Python 3.11 or later. Python packages go into .venv, and the
# heavy peers into .venv-peers, so that `make test` also shows that ferrule needs none of them.

PYTHON ?= python3
SOURCES := pyproject.toml Cargo.toml Cargo.lock \
	$(shell find bindings distributed proto runtime -type f \
		! -name '*.so' ! -path '*/__pycache__/*' ! -path '*/tests/*')

.PHONY: demo wheel test test-rust test-python test-peers gpu-kit test-gpu bench lint clean
.DELETE_ON_ERROR:

demo: .venv/.ferrule
	.venv/bin/ferrule demo

wheel: dist/.built

test: test-rust test-python

test-rust:
	cargo test --locked --workspace --exclude ferrule-python --no-fail-fast

test-python: .venv/.ferrule .venv/.requirements
	.venv/bin/python -m pytest tests/python

# Real NVRTC compiles the kernels that `test` and `test-peers` have generated. It needs no GPU.
.PHONY: test-nvrtc
test-nvrtc: .venv-peers/.requirements
	FERRULE_CUDA_PATH=$$(echo $(CURDIR)/.venv-peers/lib/*/site-packages/nvidia/cu13/lib) \
		cargo test --locked --workspace --exclude ferrule-python --test nvrtc -- --nocapture

# Set FERRULE_TEST_PYTHON312 to a Python with tests/peers/requirements-py312.txt to test that JAX too.
test-peers: .venv-peers/.ferrule .venv-peers/.requirements
	JAX_PLATFORMS=cpu .venv-peers/bin/python -m pytest tests/peers
	PJRT_PACKAGE=$$(echo $(CURDIR)/.venv-peers/lib/*/site-packages/xla_plugins/xla_cpu_pjrt) \
		cargo test --locked --workspace --exclude ferrule-python --no-fail-fast --test 'pjrt_*'

gpu-kit: dist/.built
	$(PYTHON) tests/gpu/run.py --build

# Needs an NVIDIA GPU, and a driver for CUDA 13.
test-gpu: gpu-kit .venv-gpu/.ferrule .venv-gpu/.requirements
	.venv-gpu/bin/python tests/gpu/run.py

# Rewrites the CPU figures in docs/performance.md. Run it with nothing else going.
bench: .venv-peers/.ferrule .venv-peers/.requirements
	.venv-peers/bin/python benchmarks/cpu/report.py

lint: .venv/.requirements
	cargo fmt --all --check
	PYO3_PYTHON=$(CURDIR)/.venv/bin/python \
		cargo clippy --locked --workspace --all-targets -- -D warnings
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy

clean:
	cargo clean
	rm -rf .venv .venv-peers .venv-gpu .venv-py312 .venv-aarch64 dist

.venv/.created .venv-peers/.created .venv-gpu/.created: %/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "ferrule needs Python 3.11 or later: name one with make PYTHON=..."; exit 1; }
	$(PYTHON) -m venv $*
	touch $@

.venv/.maturin: .venv/.created
	.venv/bin/python -m pip install --quiet 'maturin>=1.9.4,<2'
	touch $@

.venv/.requirements: tests/python/requirements.txt
.venv-peers/.requirements: tests/peers/requirements.txt
.venv-gpu/.requirements: tests/gpu/requirements.txt
.venv/.requirements .venv-peers/.requirements .venv-gpu/.requirements: %/.requirements: %/.created
	$*/bin/python -m pip install --quiet -r $(filter %.txt,$^)
	touch $@

dist/.built: $(SOURCES) .venv/.maturin
	rm -f dist/ferrule-*.whl
	.venv/bin/maturin build --locked --release --interpreter .venv/bin/python --out dist
	touch $@

.venv/.ferrule .venv-peers/.ferrule .venv-gpu/.ferrule: %/.ferrule: dist/.built %/.created
	$*/bin/python -m pip install --quiet --force-reinstall --no-deps dist/ferrule-*.whl
	$*/bin/python -m pip install --quiet dist/ferrule-*.whl
	touch $@
