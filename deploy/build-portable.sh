#!/usr/bin/env bash
# Builds an archive with the manual, the examples and a binary for glibc 2.17 (CentOS 7) or later, and prints its path.
#
#   deploy/build-portable.sh [--cuda]
#
# micromamba installs a compiler and that glibc's libraries from conda-forge into the user's cache.
# GLIBC=2.28 picks a later one, which CUDA 13 needs, and --cuda therefore takes by default.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo=cargo
if [ "${1:-}" = --cuda ]; then
    cargo=deploy/cargo-cuda.sh GLIBC="${GLIBC:-2.28}"
fi
glibc="${GLIBC:-2.17}"
tools="${XDG_CACHE_HOME:-$HOME/.cache}/twinset-glibc-$glibc"
prefix="$tools/bin/x86_64-conda-linux-gnu"
[ -x "$prefix-g++" ] || micromamba create --yes --quiet --prefix "$tools" --channel conda-forge \
    gxx_impl_linux-64=13 "sysroot_linux-64=$glibc" >&2

# Naming the target keeps this compiler away from the build scripts, which run here.
target=x86_64-unknown-linux-gnu
export CC_x86_64_unknown_linux_gnu="$prefix-gcc" CXX_x86_64_unknown_linux_gnu="$prefix-g++"
export AR_x86_64_unknown_linux_gnu="$prefix-ar" CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER="$prefix-gcc"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-target}/glibc-$glibc"
"$cargo" build --release --locked --target "$target"

binary="$CARGO_TARGET_DIR/$target/release/twinset"
needed=$("$prefix-objdump" --dynamic-syms "$binary" | grep -o 'GLIBC_[0-9.]*' | cut -d_ -f2 | sort -V | tail -1)
if [ "$(printf '%s\n' "$needed" "$glibc" | sort -V | tail -1)" != "$glibc" ]; then
    echo "the binary needs glibc $needed, which is later than $glibc" >&2
    exit 1
fi
name="twinset-$(cargo pkgid | sed 's/.*[#@]//')-linux-x86_64${1:+-cuda}"
tar --create --gzip --file "$CARGO_TARGET_DIR/$name.tar.gz" --owner 0 --group 0 --transform "s,^,$name/," \
    README.md CHANGELOG.md LICENSE docs data deploy --directory "$(dirname "$binary")" twinset
echo "$CARGO_TARGET_DIR/$name.tar.gz"
