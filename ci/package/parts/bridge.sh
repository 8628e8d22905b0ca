# shellcheck shell=bash disable=SC2154
place_plugin ggml-bridge "$plugins/libggml-bridge.so"
