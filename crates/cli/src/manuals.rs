//! Man pages and shell completions, made from the definition of the command line.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Command;
use clap_complete::{Generator, Shell};

/// Where each shell looks, under a `share` folder.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/huygens"),
    (Shell::Fish, "fish/vendor_completions.d/huygens.fish"),
    (Shell::Zsh, "zsh/site-functions/_huygens"),
];

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    share: PathBuf,
}

pub(crate) fn run(command: Command, Arguments { share }: &Arguments) -> anyhow::Result<()> {
    write(command, share).with_context(|| format!("cannot write under {}", share.display()))
}

fn write(command: Command, share: &Path) -> io::Result<()> {
    // The generators would offer the hidden commands too.
    let mut offered = Command::new("huygens")
        .bin_name("huygens")
        .version(env!("CARGO_PKG_VERSION"))
        .args(command.get_arguments().cloned())
        .subcommands(command.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
    offered.build();
    for (shell, file) in COMPLETIONS {
        let path = share.join(file);
        fs::create_dir_all(path.with_file_name(""))?;
        shell.try_generate(&offered, &mut File::create(path)?)?;
    }
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(command, pages)
}
