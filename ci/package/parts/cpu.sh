# shellcheck shell=bash disable=SC2154
place_plugin ggml-cpu-rs "$plugins/libggml-cpu-rs.so"
