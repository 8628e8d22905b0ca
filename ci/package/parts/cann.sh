# shellcheck shell=bash disable=SC2154
place_plugin ggml-cann-rs "$plugins/libggml-cann-rs.so"
place include/ggml-cann-rs.h "$dist/include/ggml-cann-rs.h"
