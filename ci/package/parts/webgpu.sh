# shellcheck shell=bash disable=SC2154
place_plugin ggml-webgpu "$plugins/libggml-webgpu.so"
