//! Builds Huygens from its sources in each way that a user would, outside the checkout.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{demo, places};

/// What is in question is whether all the files and features are there, and not the optimiser.
const CHEAP_RELEASE: [(&str, &str); 3] = [
    ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"),
    ("CARGO_PROFILE_RELEASE_LTO", "off"),
    ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16"),
];
const IN_EACH_PUBLISHED: [&str; 4] = ["LICENSE-APACHE", "LICENSE-MIT", "NOTICE", "README.md"];

pub(crate) fn run() -> Result<()> {
    let scratch = places::scratch()?;
    let shell = places::shell_in(scratch.path())?;
    // The three builds share what they have from the registry.
    let target = places::target()?.join("sources");
    shell.set_var("CARGO_TARGET_DIR", &target);
    for (name, value) in CHEAP_RELEASE {
        shell.set_var(name, value);
    }
    let url = publish_working_tree(&shell, &target.join("repository"))?;
    install_from_git(&shell, &url)?;
    depend_on_the_library(&shell, &url)?;
    build_packages(&shell, &target)?;
    println!("Huygens builds from git, from its packages, and as a dependency");
    Ok(())
}

/// Commits the tracked files as they now are to a new repository, and gives its URL. The checkout's
/// own may be shallow, or behind its files.
fn publish_working_tree(shell: &Shell, repository: &Path) -> Result<String> {
    let checkout = places::checkout();
    shell.remove_path(repository)?;
    cmd!(shell, "git init --quiet --initial-branch main {repository}").run()?;
    let files = cmd!(shell, "git -C {checkout} ls-files -z").read()?;
    let git = || cmd!(shell, "git -C {checkout} --git-dir {repository}/.git --work-tree .");
    git().args(["update-index", "--add", "--remove", "-z", "--stdin"]).stdin(files).run()?;
    let settings = ["user.name=check", "user.email=", "commit.gpgsign=false"];
    let commit = ["commit", "--quiet", "--no-verify", "--message=The working tree"];
    // The same files then make the same commit, which cargo does not build again.
    let dates = ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "@0 +0000"));
    git()
        .envs(dates)
        .args(settings.iter().flat_map(|setting| ["-c", setting]))
        .args(commit)
        .run()?;
    Ok(format!("file://{}", repository.display()))
}

fn install_from_git(shell: &Shell, url: &str) -> Result<()> {
    let root = shell.create_dir("installed")?;
    cmd!(shell, "cargo install --locked --git {url} huygens-cli --root {root}").run()?;
    let command = root.join("bin/huygens");
    demo::check(&command)?;
    for (options, package) in [(&[][..], "huygens-provider"), (&["--cxi"], "huygens-libcxi")] {
        let output = cmd!(shell, "{command} run {options...} -- true").ignore_status().output()?;
        let advice = String::from_utf8_lossy(&output.stderr);
        let is_helpful = advice.contains("just dist") && advice.contains(package);
        ensure!(!output.status.success() && is_helpful, "with no library, `run` says: {advice}");
    }
    Ok(())
}

/// Has a crate of its own run the library's first example, and a test on the kit.
fn depend_on_the_library(shell: &Shell, url: &str) -> Result<()> {
    let _inside = shell.push_dir(shell.create_dir("dependent")?);
    let manifest = format!(
        "[package]\nname = 'dependent'\nedition = '2024'\n\
         [dependencies]\nhuygens = {{ git = {url:?} }}\n\
         [dev-dependencies]\nhuygens-sim-testkit = {{ git = {url:?} }}\n"
    );
    shell.write_file("Cargo.toml", manifest)?;
    let checkout = places::checkout();
    shell.copy_file(checkout.join("Cargo.lock"), "Cargo.lock")?;
    let example = shell.read_file(checkout.join("crates/huygens/examples/first_put.rs"))?;
    shell.write_file("src/main.rs", example)?;
    shell.write_file("tests/cluster.rs", include_str!("../dependent/cluster.rs"))?;
    cmd!(shell, "cargo run --release").run()?;
    let results = cmd!(shell, "cargo test --release --test cluster").read()?;
    ensure!(results.contains("ok. 1 passed"), "the dependent's test did not run:\n{results}");
    Ok(())
}

/// Cargo's own verification builds each package alone, and so the lower ones many times over.
fn build_packages(shell: &Shell, target: &Path) -> Result<()> {
    let manifest = places::checkout().join("Cargo.toml");
    shell.remove_path(target.join("package"))?;
    let options = ["--locked", "--workspace", "--no-verify", "--allow-dirty", "--quiet"];
    cmd!(shell, "cargo package {options...} --manifest-path {manifest}").run()?;

    let _inside = shell.push_dir(shell.create_dir("packages")?);
    let mut manifest =
        String::from("[workspace]\nresolver = '3'\nmembers = ['huygens*']\n[patch.crates-io]\n");
    let suffix = concat!("-", env!("CARGO_PKG_VERSION"), ".crate");
    for package in shell.read_dir(target.join("package"))? {
        let file = package.file_name().unwrap_or_default().to_string_lossy();
        let Some(name) = file.strip_suffix(suffix) else { continue };
        // Packages have one fixed date, by which cargo would take an earlier build for fresh.
        let options = ["--extract", "--touch", "--strip-components=1", "--directory", name];
        shell.create_dir(name)?;
        cmd!(shell, "tar {options...} --file {package}").quiet().run()?;
        if !shell.read_file(format!("{name}/Cargo.toml"))?.contains("publish = false") {
            for file in IN_EACH_PUBLISHED {
                ensure!(shell.path_exists(format!("{name}/{file}")), "{name} has no {file}");
            }
        }
        writeln!(manifest, "{name} = {{ path = '{name}' }}")?;
    }
    shell.write_file("Cargo.toml", manifest)?;
    shell.copy_file(places::checkout().join("Cargo.lock"), "Cargo.lock")?;
    cmd!(shell, "cargo build --release --workspace").run()?;

    let built = shell.create_dir("../built")?;
    for file in ["huygens", "libhuygens_fi.so", "libhuygens_libcxi.so"] {
        shell.copy_file(target.join("release").join(file), &built)?;
    }
    demo::check(&built.join("huygens"))
}
