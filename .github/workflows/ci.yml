name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        script: [run, full]
    # The tests mount filesystems, change user and make namespaces.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    env:
      PROFILE: release
      CUDAPIN_TEST_ARCHIVES: /var/tmp/cudapin-ci/archives
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
          apt-get update
          apt-get install -y python3-pip python3-venv
      - run: .ci/${{ matrix.script }}
