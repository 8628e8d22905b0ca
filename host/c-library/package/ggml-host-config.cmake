# find_package(ggml-host) gives the targets ggml-host::ggml-host and ggml-host::static, and ggml-host_PLUGIN_DIR.
# Neither links ggml: the application brings its own.

get_filename_component(_ggml_host_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(ggml-host_PLUGIN_DIR "${_ggml_host_prefix}/lib/ggml-host")

if(NOT TARGET ggml-host::ggml-host)
  add_library(ggml-host::ggml-host SHARED IMPORTED)
  set_target_properties(ggml-host::ggml-host PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_ggml_host_prefix}/include")
  if(WIN32)
    set(ggml-host_PLUGIN_DIR "${_ggml_host_prefix}/bin")
    set_target_properties(ggml-host::ggml-host PROPERTIES
      IMPORTED_LOCATION "${_ggml_host_prefix}/bin/ggml-host.dll"
      IMPORTED_IMPLIB "${_ggml_host_prefix}/lib/libggml-host.dll.a")
  else()
    set_target_properties(ggml-host::ggml-host PROPERTIES
      IMPORTED_LOCATION "${_ggml_host_prefix}/lib/libggml-host.so"
      IMPORTED_SONAME libggml-host.so)
  endif()
endif()

if(NOT TARGET ggml-host::static AND EXISTS "${_ggml_host_prefix}/lib/libggml-host.a")
  add_library(ggml-host::static STATIC IMPORTED)
  set_target_properties(ggml-host::static PROPERTIES
    IMPORTED_LOCATION "${_ggml_host_prefix}/lib/libggml-host.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_ggml_host_prefix}/include"
    INTERFACE_LINK_LIBRARIES "stdc++;m;dl;pthread")
endif()

unset(_ggml_host_prefix)
