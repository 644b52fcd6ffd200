//! Reading the kernel's files, any of which may be absent or odd.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::str::FromStr;

const LONGEST_FILE: u64 = 1 << 20;

/// The folder that holds `sys`, `proc` and `dev`. Its methods take paths as they are on a host,
/// such as `/proc/meminfo`.
#[derive(Clone, Debug)]
pub struct SystemTree(PathBuf);

impl SystemTree {
    /// The tree under `root`, which is `/` for this host.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }

    /// Where `path` is in this tree.
    pub fn locate(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }

    /// The trimmed text of a regular file. Anything else could block, and is not opened.
    pub fn text(&self, path: &str) -> Option<String> {
        let path = Some(self.locate(path)).filter(|path| path.is_file())?;
        let mut bytes = Vec::new();
        File::open(path).ok()?.take(LONGEST_FILE).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().into())
    }

    /// The one value that a file holds.
    pub fn value<Value: FromStr>(&self, path: &str) -> Option<Value> {
        self.text(path)?.parse().ok()
    }

    /// The last part of a symbolic link's target.
    pub fn link_name(&self, path: &str) -> Option<String> {
        Some(fs::read_link(self.locate(path)).ok()?.file_name()?.to_string_lossy().into())
    }

    /// The names in a folder, sorted.
    ///
    /// # Errors
    /// If it cannot be listed.
    pub fn names(&self, path: &str) -> io::Result<Vec<String>> {
        let mut names = fs::read_dir(self.locate(path))?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
            .collect::<io::Result<Vec<String>>>()?;
        names.sort();
        Ok(names)
    }
}
