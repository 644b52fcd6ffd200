#!/bin/sh
# Usage: run.sh [OPTION...] [FILTER...]
# Installs the packaged peers if they are missing, and runs the benchmarks beside them.
set -eu
cd "$(dirname "$0")/../../../.."
. crates/cli/tests/ofi/install.sh

install_from_debian iproute2 util-linux libfabric-bin strace
create_mpich
exec cargo bench --locked --package huygens-cli --bench peers -- "$@"
