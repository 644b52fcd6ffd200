# List the recipes.
default:
    @just --list

# Build the command and the libraries.
build:
    cargo build --release --workspace

# Send a file to a second process by RMA.
demo file="README.md":
    cargo run --release -- demo {{ quote(file) }}

# Run the tests.
test:
    cargo test --workspace

# Run the tests with their random sequences at full length.
soak:
    HUYGENS_SOAK=1 cargo test --workspace -- --nocapture

# Test the kernel backend in a QEMU guest. It installs Debian's QEMU, and downloads its kernel.
test-guest:
    cargo run --locked --package huygens-sim-guest

# Format the code.
format:
    cargo fmt --all

# Run all that CI does.
ci:
    .ci/run

# Measure beside libfabric's shm provider. `--libfabric PATH` picks the library.
[positional-arguments]
bench *arguments:
    cargo bench --package huygens-cli --bench peers -- "$@"
