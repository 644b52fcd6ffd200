//! Writes the kernel's archive format, which is cpio's `newc`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::programs;

const DIRECTORY: usize = 0o040_755;
const EXECUTABLE_FILE: usize = 0o100_755;

#[derive(Default)]
pub(crate) struct Initramfs {
    bytes: Vec<u8>,
    paths: BTreeSet<String>,
}

impl Initramfs {
    pub(crate) fn add_directory(&mut self, path: &str) {
        self.add(path, DIRECTORY, &[]);
    }

    pub(crate) fn add_file(&mut self, path: &str, contents: &[u8]) {
        self.add(path, EXECUTABLE_FILE, contents);
    }

    /// Its libraries get the paths that they have on the host.
    pub(crate) fn add_program(&mut self, path: &str, program: &Path) -> Result<()> {
        self.add_file(path, &programs::stripped(program)?);
        for library in programs::libraries_of(program)? {
            let mut folders: Vec<_> = library.ancestors().skip(1).collect();
            folders.pop();
            folders.iter().rev().for_each(|it| self.add_directory(&it.to_string_lossy()));
            self.add_file(&library.to_string_lossy(), &fs::read(&library)?);
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        self.add("TRAILER!!!", 0, &[]);
        self.bytes
    }

    /// Programs share libraries, so a path may come again. It is left as it is.
    fn add(&mut self, path: &str, mode: usize, contents: &[u8]) {
        if !self.paths.insert(path.into()) {
            return;
        }
        let name = [path.trim_start_matches('/').as_bytes(), &[0]].concat();
        let (inode, links) = (self.bytes.len(), 1);
        self.bytes.extend(b"070701");
        for field in [inode, mode, 0, 0, links, 0, contents.len(), 0, 0, 0, 0, name.len(), 0] {
            self.bytes.extend(format!("{field:08x}").bytes());
        }
        for part in [&name, contents] {
            self.bytes.extend(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}
