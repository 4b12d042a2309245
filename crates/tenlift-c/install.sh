#!/bin/sh
# Builds the C library, and installs it with its header and pkg-config file: install.sh [PREFIX]
set -eu
prefix=${1:-/usr/local}
here=$(dirname "$0")
built=${CARGO_TARGET_DIR:-$here/../../target}/release

cargo build --release --manifest-path "$here/Cargo.toml"
mkdir -p "$prefix/include" "$prefix/lib/pkgconfig"
install -m 644 "$here/include/tenlift.h" "$prefix/include"
install -m 644 "$here/tenlift.pc" "$prefix/lib/pkgconfig"
install -m 644 "$built/libtenlift.a" "$prefix/lib"
install -m 755 "$built/libtenlift.so" "$prefix/lib"
