#!/bin/sh
# Usage: run.sh [FILTER...]
# Installs what is missing, checks the Python client, and runs every test that needs libfabric or
# MPI.
set -eu
cd "$(dirname "$0")/../../../.."
. crates/cli/tests/ofi/install.sh

install_from_debian gcc libc6-dev iproute2 util-linux libfabric-bin libfabric-dev
create_mpich
create openmpi 'libfabric>=2' openmpi

clients=crates/cli/tests/ofi/clients
"$environments/mpich/bin/ruff" check --no-cache --extend-select ANN,B,I,UP "$clients"
"$environments/mpich/bin/ruff" format --no-cache --line-length 100 --check "$clients"
"$environments/mpich/bin/mypy" --strict --cache-dir "$environments/mypy" "$clients"

# With --workspace the features are those of `cargo test --workspace`, so nothing is built twice.
cargo test --locked --workspace --lib --quiet -- --ignored libfabrics_headers |
    grep -F 'ok. 1 passed' || fail "the provider's structures were not found equal to libfabric's"
cargo test --locked --workspace --test ofi -- --include-ignored "$@"
