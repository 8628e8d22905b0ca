# shellcheck shell=bash disable=SC2154
mkdir -p "$target/c"
"$cc" -std=c11 -O2 -Wall -Wextra -Wpedantic -Wno-unused-parameter -shared -fPIC -fvisibility=hidden \
  -I include plugins/examples/c/example.c -o "$target/c/libggml-example-c.so" -ldl -pthread
place "$target/c/libggml-example-c.so" "$plugins/examples/libggml-example-c.so"
