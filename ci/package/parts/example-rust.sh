# shellcheck shell=bash disable=SC2154
place_plugin ggml-example-rust "$plugins/examples/libggml-example-rust.so"
