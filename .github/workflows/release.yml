name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - name: The tag is the crate's version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: packaging/build
      - run: sudo apt-get update && sudo apt-get install -y qemu-user
      # The runner allows a user namespace to mount only when root made it.
      - run: sudo env "PATH=$PATH" packaging/check-aarch64
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes --verify-tag dist/*
        env:
          GH_TOKEN: ${{ github.token }}
