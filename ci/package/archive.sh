# shellcheck shell=bash disable=SC2154
# Sourced by ci/dist last: packs everything into one relocatable archive.

name=ggml-host-$version-${triple%%-*}
ln -sfn "$dist" "$built/$name"
if [[ $platform == windows ]]; then
  archive=$target/$name-windows.zip
  python3 -m zipfile --create "$archive.partial" "$built/$name"
else
  # The newest GLIBC symbol version that any shipped binary needs.
  glibc=$(find "$dist" -type f \( -name '*.so' -o -path '*/bin/*' \) -exec readelf --version-info {} + |
    grep -oP 'Name: GLIBC_\K[0-9.]+' | sort -V | tail -n 1)
  [[ $(printf '%s\n' "$glibc" "$oldest_glibc" | sort -V | tail -n 1) == "$oldest_glibc" ]] ||
    refuse "a file in $dist needs glibc $glibc; delete that folder, or whatever an earlier build left in it"
  archive=$target/$name-linux-glibc$oldest_glibc.tar.gz
  tar --create --gzip --file "$archive.partial" --sort=name --owner=0 --group=0 -C "$built" "$name/"{bin,include,lib,share}
fi
rm "$built/$name"
mv "$archive.partial" "$archive"
echo "ci/dist: packed $archive" >&2
