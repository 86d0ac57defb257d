name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    # .ci/run installs Debian's packages. The tests make network namespaces, which takes privilege.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - run: apt-get update && apt-get install -y --no-install-recommends python3-dev python3-venv
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
