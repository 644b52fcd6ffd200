# shellcheck shell=sh
# Installs the packaged software that the provider's tests and the benchmarks run. Source it in the
# root of the tree. Debian's packages go on the system, and conda-forge's under the target directory.
environments=$(realpath -m "${CARGO_TARGET_DIR:-target}/ofi")

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

fail() {
    echo "$0: $*" >&2
    exit 1
}

# Usage: install_from_debian PACKAGE...
install_from_debian() {
    command -v dpkg-query >/dev/null || fail "this needs Debian, for its libfabric programs and headers"
    if dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>&1 | grep -qvx installed; then
        as_root apt-get update -qq
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends "$@" >/dev/null
    fi
}

# Usage: create NAME PACKAGE...
create() {
    prefix=$environments/$1
    shift
    [ "$(cat "$prefix/wanted" 2>/dev/null)" = "$*" ] && return
    command -v micromamba >/dev/null ||
        fail "micromamba is not on PATH; install it, so that libfabric 2 can come from conda-forge"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@"
    echo "$*" >"$prefix/wanted"
}

# MPICH needs libfabric and UCX, so the benchmarks find both of their peers here.
create_mpich() {
    create mpich 'libfabric>=2' 'ucx=1.22' mpich mpi4py mypy ruff
}
