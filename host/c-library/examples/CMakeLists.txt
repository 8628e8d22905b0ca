cmake_minimum_required(VERSION 3.18)
project(compute CXX)

# Your application's own ggml. Where it is installed, this is find_package(ggml) and ggml::ggml-base.
find_path(GGML_HEADERS ggml-backend.h REQUIRED)
find_library(GGML_CORE ggml-base REQUIRED)

find_package(ggml-host 0.1 REQUIRED)
add_executable(compute compute.cpp)
target_compile_features(compute PRIVATE cxx_std_17)
target_include_directories(compute PRIVATE "${GGML_HEADERS}")
target_link_libraries(compute PRIVATE ggml-host::ggml-host "${GGML_CORE}")
