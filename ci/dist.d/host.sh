# shellcheck shell=bash disable=SC2154
cargo build --quiet --locked --release --package ggml-host --bin ggml-host
place "$target/release/ggml-host" "$dist/bin/ggml-host"
