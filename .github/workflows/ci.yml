name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ggml-releases
          key: releases-${{ hashFiles('ci/stage*', 'ci/model', 'ci/upstream/*', 'ci/requirements.txt') }}
      - if: github.event_name == 'push' || github.event_name == 'pull_request'
        run: ci/test
      - if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: ci/test --full

  dist:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        platform: ["", --windows, --aarch64]
    steps:
      - uses: actions/checkout@v4
      - run: >-
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
          --target x86_64-pc-windows-gnu,aarch64-unknown-linux-gnu
      - run: ci/setup
      - run: ci/dist --packages ${{ matrix.platform }}
      - uses: actions/upload-artifact@v4
        with:
          name: ggml-host${{ matrix.platform }}
          path: |
            target/ggml-host-*.tar.gz
            target/ggml-host-*.zip
            target/packages
          if-no-files-found: error

  advisories:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check advisories
