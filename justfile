# List the recipes.
default:
    @just --list

# Build the command and the libraries.
build:
    cargo build --release --workspace
    ln -sf libhuygens_fi.so "${CARGO_TARGET_DIR:-target}/release/libhuygens-fi.so"

# Make the archive, under target/dist: the command, the libraries, the header and the manuals.
dist: (xtask "dist")

# Send a file to a second process by RMA.
demo file="README.md":
    cargo run --release -- demo {{ quote(file) }}

# Run the tests.
test:
    cargo test --workspace

# Run the tests with their random sequences at full length.
soak:
    HUYGENS_SOAK=1 cargo test --workspace -- --nocapture

# Fuzz some targets, or all, for so many seconds each. It takes `cargo install cargo-fuzz`.
fuzz targets=`ls sim/fuzz/targets | sed 's/.rs$//' | xargs` seconds="600":
    for target in {{ targets }}; do \
        cargo fuzz run --fuzz-dir sim/fuzz --features libfuzzer --sanitizer none \
            --no-trace-compares --codegen-units 16 "$target" \
            -- -max_total_time={{ quote(seconds) }} -max_len=2048 -len_control=0 -timeout=60 || exit; \
    done

# Test the kernel backend in a QEMU guest. It installs Debian's QEMU, and downloads its kernel.
test-guest:
    cargo run --locked --package huygens-sim-guest

# Test the provider under libfabric and MPI. It installs Debian's packages, and conda-forge's by micromamba.
[positional-arguments]
test-ofi *filters:
    crates/cli/tests/ofi/run.sh "$@"

# Try the archive, `cargo install`, the packaged crates, and a crate that depends on ours.
test-install: (xtask "check-sources") dist (xtask "check-archive")

# Run the demo, the tests and each command as a hosted CI container would.
test-container: dist (xtask "container-cargo run --release -- demo README.md") (xtask "container-cargo test --workspace") (xtask "check-limits")

[private]
xtask task:
    cargo run --locked --quiet --package huygens-xtask -- {{ task }}

# Format the code.
format:
    cargo fmt --all

# Run all that CI does.
ci:
    .ci/run

# Measure beside libfabric and UCX, for 9 minutes. It installs them as test-ofi does. See --help.
[positional-arguments]
bench *arguments:
    crates/cli/benches/peers/run.sh "$@"
