# Needs Rust, GCC with g++, make and Python 3.11 or later. Python packages go into .venv, and the
# heavy peers into .venv-peers, so that `make test` also shows that ferrule needs none of them.

PYTHON ?= python3
SOURCES := pyproject.toml Cargo.toml Cargo.lock \
	$(shell find bindings distributed proto runtime -type f \
		! -name '*.so' ! -path '*/__pycache__/*' ! -path '*/tests/*')

ORDERINGS := --manifest-path tests/orderings/Cargo.toml
FUZZED := text bytecode executable journal transport rpc npy options
FUZZ_SECONDS ?= 600

.PHONY: demo wheel test test-rust test-python test-nvrtc test-peers gpu-kit test-gpu test-install \
	fuzz fuzzer soak valgrind orderings bench lint clean
.DELETE_ON_ERROR:

demo: .venv/.ferrule
	.venv/bin/ferrule demo

wheel: dist/.built

test: test-rust orderings test-python

test-rust:
	cargo test --locked --workspace --exclude ferrule-python --no-fail-fast

test-python: .venv/.ferrule .venv/.requirements
	.venv/bin/python -m pytest tests/python

# Real NVRTC compiles the kernels that `test` and `test-peers` have generated. It needs no GPU.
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

# Builds twice more, and installs on each Python in PYTHONS.
PYTHONS ?= python3.11 python3.12 python3.13
test-install: dist/.built .venv/.requirements
	FERRULE_TEST_PYTHONS='$(PYTHONS)' .venv/bin/python -m pytest tests/install

fuzz: $(FUZZED:%=fuzz-%)

fuzz-%: fuzzer
	mkdir -p target/fuzz/$*
	FERRULE_FUZZ=$* FERRULE_CORPUS=target/fuzz/$* target/release/fuzzer target/fuzz/$* \
		-max_total_time=$(FUZZ_SECONDS) -max_len=16384 -timeout=30 -rss_limit_mb=2048 \
		-artifact_prefix=target/fuzz/$*-

fuzzer:
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/tests/fuzz/instrument \
		cargo build --locked --release --workspace --bin fuzzer

soak: .venv/.ferrule .venv/.requirements
	.venv/bin/python -m pytest -s tests/soak

valgrind: .venv/.ferrule .venv/.requirements
	.venv/bin/python tests/soak/memcheck.py

orderings:
	cargo test --locked $(ORDERINGS) --target-dir target/orderings

# Rewrites the CPU figures in docs/performance.md. Run it with nothing else going.
bench: .venv-peers/.ferrule .venv-peers/.requirements
	.venv-peers/bin/python benchmarks/cpu/report.py

lint: .venv/.requirements
	cargo fmt --all --check
	PYO3_PYTHON=$(CURDIR)/.venv/bin/python \
		cargo clippy --locked --workspace --all-targets -- -D warnings
	PYO3_PYTHON=$(CURDIR)/.venv/bin/python RUSTDOCFLAGS='-D warnings' \
		cargo doc --locked --workspace --no-deps
	cargo fmt --all --check $(ORDERINGS)
	cargo clippy --locked $(ORDERINGS) --target-dir target/orderings --workspace --all-targets \
		-- -D warnings
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy

clean:
	cargo clean
	rm -rf .venv .venv-peers .venv-gpu .venv-py312 .venv-aarch64 .venv-tools dist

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
