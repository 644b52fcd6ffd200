#!/bin/sh
# Usage: run.sh [FILTER...]
# Installs what is missing, checks the Python client, and runs every test that needs libfabric or
# MPI. Debian's packages go on the system, and conda-forge's under the target directory.
set -eu
cd "$(dirname "$0")/../../../.."
environments=$(realpath -m "${CARGO_TARGET_DIR:-target}/ofi")
packages="gcc libc6-dev iproute2 util-linux libfabric-bin libfabric-dev"

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

fail() {
    echo "test-ofi: $*" >&2
    exit 1
}

# Usage: create NAME PACKAGE...
create() {
    prefix=$environments/$1
    shift
    [ "$(cat "$prefix/wanted" 2>/dev/null)" = "$*" ] && return
    command -v micromamba >/dev/null ||
        fail "micromamba is not on PATH; install it, so that MPI can come from conda-forge"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@"
    echo "$*" >"$prefix/wanted"
}

command -v dpkg-query >/dev/null || fail "this needs Debian, for its libfabric programs and headers"
# shellcheck disable=SC2086
if dpkg-query --show --showformat '${db:Status-Status}\n' $packages 2>&1 | grep -qvx installed; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends $packages >/dev/null
fi
create mpich 'libfabric>=2' mpich mpi4py mypy ruff
create openmpi 'libfabric>=2' openmpi

clients=crates/cli/tests/ofi/clients
"$environments/mpich/bin/ruff" check --no-cache --extend-select ANN,B,I,UP "$clients"
"$environments/mpich/bin/ruff" format --no-cache --line-length 100 --check "$clients"
"$environments/mpich/bin/mypy" --strict --cache-dir "$environments/mypy" "$clients"

# With --workspace the features are those of `cargo test --workspace`, so nothing is built twice.
cargo test --locked --workspace --lib --quiet -- --ignored libfabrics_headers |
    grep -F 'ok. 1 passed' || fail "the provider's structures were not found equal to libfabric's"
cargo test --locked --workspace --test ofi -- --include-ignored "$@"
