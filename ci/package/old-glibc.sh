# shellcheck shell=bash disable=SC2154
# Sourced by ci/cross: makes the machine's compilers build for manylinux_2_28, that is glibc 2.28 and GCC 8's libstdc++.
#
# Only headers and libraries are replaced. Zig would be simpler, but a program that it links crashes when a plugin's C++
# exception crosses a Rust frame.

oldest_glibc=2.28
oldest_gcc=8.5.0

# Prints the conda prefix that holds the old system's headers and libraries.
old_system() { # x86_64 or aarch64
  local subdir=linux-${1/x86_64/64} runtime=()
  # A cross package has the shared libstdc++ in it. A native one leaves that to other packages.
  [[ $1 != "$(uname -m)" ]] || runtime=("libstdcxx-ng=$oldest_gcc" "libgcc-ng=$oldest_gcc")
  conda_prefix "sysroot_$subdir=$oldest_glibc" "libstdcxx-devel_$subdir=$oldest_gcc" "${runtime[@]}"
}

# Prints the path of a script that runs a compiler against the old system.
old_compiler() { # x86_64 or aarch64, compiler, gcc or g++
  local prefix system root flags=(-nostdinc) script text
  prefix=$(old_system "$1") || return
  system=$prefix/$1-conda-linux-gnu root=$system/sysroot
  if [[ $3 == g++ ]]; then
    flags+=(-isystem "$system/include/c++/$oldest_gcc" -isystem "$system/include/c++/$oldest_gcc/${system##*/}")
    # These headers have an alias whose name is a keyword in GCC 13.
    flags+=(-D__remove_cv=__remove_cv_alias)
  fi
  # A Debian cross compiler searches its own glibc whatever --sysroot says, so every folder is named.
  flags+=(-isystem "$("$2" -print-file-name=include)" -isystem "$root/usr/include" "--sysroot=$root" "-B$root/usr/lib64"
    "-L$root/usr/lib64" "-L$root/lib64" "-L$system/lib" "-L$prefix/lib" "-Wl,--allow-shlib-undefined")
  text=$(printf '#!/usr/bin/env bash\nexec %s"$@"' "$(printf '%q ' "$2" "${flags[@]}")")
  # Cargo rebuilds when a compiler's path changes, so the path depends on the contents.
  script=$(dirname "$prefix")/$(cksum <<<"$text" | cut -d ' ' -f 1)-$3
  if [[ ! -x $script ]]; then
    echo "$text" >"$script.$$" && chmod +x "$script.$$" && mv "$script.$$" "$script" || return
  fi
  echo "$script"
}
