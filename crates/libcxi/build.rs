//! Links the library under HPE's soname, with HPE's symbol versions.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    let versions = Path::new(&variable("CARGO_MANIFEST_DIR")).join("versions.map");
    println!("cargo::rerun-if-changed=versions.map");
    link_with("-Wl,-soname,libcxi.so.1");
    link_with(&format!("-Wl,--version-script={}", versions.display()));
    // Its threads and its signal handler outlive a `dlclose`.
    link_with("-Wl,-z,nodelete");
    // GNU ld refuses a version script next to the one that rustc writes. rustup ships an lld.
    link_with("-fuse-ld=lld");
    if let Ok(sysroot) = Command::new(variable("RUSTC")).args(["--print", "sysroot"]).output() {
        let sysroot = String::from_utf8_lossy(&sysroot.stdout);
        link_with(&format!("-B{}/lib/rustlib/{}/bin/gcc-ld", sysroot.trim(), variable("HOST")));
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// Cargo would hand `rustc-link-arg-cdylib` on to the shared libraries of dependent packages.
fn link_with(argument: &str) {
    println!("cargo::rustc-link-arg={argument}");
}
