# shellcheck shell=bash disable=SC2154
program=ggml-host
[[ $platform != windows ]] || program+=.exe
compile build --package ggml-host --bin ggml-host
place "$built/$program" "$dist/bin/$program"
