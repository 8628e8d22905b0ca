# shellcheck shell=bash disable=SC2154
# The stand-in for Huawei's ACL libraries is for tests only, so it goes beside target/dist and is never shipped.
standin=$target/acl-standin${platform:+-$platform}
standin_build=$built/acl-standin
place_plugin acl-standin "$standin/lib64/libacl_standin.so"
place "$standin/lib64/libacl_standin.so" "$standin/legacy/lib64/libacl_standin.so"

# Builds one stub library of the toolkit. The stand-in exports `standin_GROUP_NAME`, and the stub exports each NAME in
# the given groups as a jump to that symbol.
place_forwarders() { # path in the stand-in's folder, groups as a regular expression
  local built=$standin_build/$1 jump=b
  [[ $triple != x86_64-* ]] || jump=jmp
  if [[ ! $built -nt $standin/lib64/libacl_standin.so || ! $built -nt $ci/package/parts/acl-standin.sh ]]; then
    mkdir -p "$(dirname "$built")"
    "${binutils}nm" --dynamic --defined-only "$standin/lib64/libacl_standin.so" |
      sed -nE "s/.* (standin_($2)_(.*))/.globl \3; .type \3, %function; \3: $jump \1/p" >"$built.s"
    "$cc" -shared -nostdlib -o "$built" "$built.s" -L"$standin/lib64" -lacl_standin \
      "-Wl,-soname,${1##*/},-rpath,\$ORIGIN,-z,nodelete,-z,noexecstack"
  fi
  place "$built" "$standin/$1"
}

place_forwarders lib64/libacl_rt.so rt
place_forwarders lib64/libnnopbase.so base
place_forwarders lib64/libopapi_math.so math
place_forwarders lib64/libopapi_nn.so nn
place_forwarders lib64/libopapi_transformer.so transformer
place_forwarders legacy/lib64/libascendcl.so rt
place_forwarders legacy/lib64/libnnopbase.so base
place_forwarders legacy/lib64/libopapi.so 'math|nn|transformer'
