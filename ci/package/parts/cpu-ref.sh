# shellcheck shell=bash disable=SC2154
place_plugin ggml-cpu-ref "$plugins/libggml-cpu-ref.so"
