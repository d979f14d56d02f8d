#!/usr/bin/env bash
# Builds local stand-ins for the Dockerfile's base images, for a machine with no image registry:
#   etld-stand-in-base   a minimal Debian
#   etld-stand-in-build  the same with gcc, this machine's Rust and the crates in Cargo.lock
# Needs root and debootstrap. An image whose inputs have not changed is kept.
# With the argument "base", only the first is built.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT

is_current() { # IMAGE INPUTS
  [[ $(docker image inspect --format '{{index .Config.Labels "etld.stand-in"}}' "$1" 2>/dev/null) == "$2" ]]
}

debian() { # FOLDER [OPTION...]
  mkdir -p "$work/packages"
  debootstrap --variant=minbase --cache-dir="$work/packages" "${@:2}" bookworm "$1" >&2
  rm -rf "$1"/var/cache/apt/archives/*.deb "$1"/usr/share/{doc,locale,man}
}

import() { # FOLDER IMAGE INPUTS
  tar -C "$1" -c . | docker import --change "LABEL etld.stand-in=$3" \
    --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - "$2"
}

if ! is_current etld-stand-in-base bookworm; then
  debian "$work/base"
  import "$work/base" etld-stand-in-base bookworm
fi
[[ ${1:-} != base ]] || exit 0

rust=$(rustc --version | cut -d' ' -f2)
if ! is_current etld-stand-in-rust "$rust"; then
  debian "$work/rust" --include=gcc,libc6-dev
  sysroot=$(rustc --print sysroot)
  cp -a "$sysroot"/bin/{cargo,rustc} "$work/rust/usr/local/bin"
  cp -a "$sysroot/lib" "$work/rust/usr/local"
  import "$work/rust" etld-stand-in-rust "$rust"
fi

crates=$rust-$(sha256sum Cargo.lock | cut -c1-16)
if ! is_current etld-stand-in-build "$crates"; then
  mkdir "$work/build"
  (cd "$work/build" && cargo vendor --locked --manifest-path "$OLDPWD/Cargo.toml" vendor >config.toml)
  cat >"$work/build/Dockerfile" <<END
FROM etld-stand-in-rust
COPY vendor /vendor
COPY config.toml /.cargo/
LABEL etld.stand-in=$crates
END
  docker build --tag etld-stand-in-build "$work/build"
  # What was built on the stand-in that this one replaces can never be used again.
  docker image prune --force --filter label=etld.stand-in
fi
