//! Uses everything in the archive, far from where it was built.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::archive::Unpacked;
use crate::{demo, places};

/// Each file that is only read, and some words that it must have.
const TEXTS: [(&str, &str); 11] = [
    ("share/man/man1/huygens.1", "huygens\\-demo(1)"),
    ("share/man/man1/huygens-log-serve.1", "\\-\\-size"),
    ("share/zsh/site-functions/_huygens", "#compdef huygens"),
    ("share/fish/vendor_completions.d/huygens.fish", "-l cxi"),
    ("share/doc/huygens/README.md", "# Huygens"),
    ("share/doc/huygens/docs/install.md", "huygens-static"),
    ("share/doc/huygens/LICENSE-APACHE", "Apache License"),
    ("share/doc/huygens/LICENSE-MIT", "Permission is hereby granted"),
    ("share/doc/huygens/NOTICE", "Hewlett Packard Enterprise"),
    ("share/doc/huygens/dependencies/glibc/NOTICE", "GNU Lesser General Public License"),
    ("include/fi_ext_huygens.h", "FI_HUYGENS_OPS"),
];

pub(crate) fn run() -> Result<()> {
    let unpacked = Unpacked::new()?;
    let shell = places::shell_in(&unpacked.root)?;
    for (file, words) in TEXTS {
        ensure!(shell.read_file(file)?.contains(words), "{file} lacks {words:?}");
    }
    let dependencies = shell.read_dir("share/doc/huygens/dependencies")?;
    ensure!(dependencies.iter().any(|it| it.join("LICENSE-MIT").is_file()), "licences are missing");
    let glibc = shell.read_file("share/doc/huygens/dependencies/glibc/COPYING.LIB")?;
    ensure!(glibc.contains("Version 2.1, February 1999"), "glibc's licence is not the LGPL 2.1");
    cmd!(shell, "cc -fsyntax-only -Wall -Werror -x c include/fi_ext_huygens.h").run()?;
    check_completion(&shell)?;
    let headers = cmd!(shell, "readelf --program-headers --dynamic bin/huygens-static").read()?;
    ensure!(!headers.contains("INTERP") && !headers.contains("NEEDED"), "not static:\n{headers}");

    shell.change_dir("/");
    let dynamic = unpacked.links.join("huygens");
    for command in [&dynamic, &unpacked.links.join("huygens-static")] {
        demo::check(command)?;
        let offers = cmd!(shell, "{command} run -- fi_info").read()?;
        ensure!(offers.contains("provider: huygens"), "libfabric found only:\n{offers}");
        // This demo loads whichever `libcxi.so.1` the loader finds.
        cmd!(shell, "{command} run --cxi -- {dynamic} demo --device cxi:0").run()?;
    }
    println!("the archive works");
    Ok(())
}

fn check_completion(shell: &Shell) -> Result<()> {
    let script = ". share/bash-completion/completions/huygens; COMP_WORDS=(huygens de); \
                  COMP_CWORD=1; _huygens huygens de huygens; echo ${COMPREPLY[*]}";
    let offered = cmd!(shell, "bash -c {script}").read()?;
    ensure!(offered == "demo decode devices", "bash completes `huygens de` to {offered:?}");
    Ok(())
}
