//! Writes the kernel's archive format, which is cpio's `newc`.

const DIRECTORY: usize = 0o040_755;
const EXECUTABLE_FILE: usize = 0o100_755;

#[derive(Default)]
pub(crate) struct Initramfs(Vec<u8>);

impl Initramfs {
    pub(crate) fn add_directory(&mut self, path: &str) {
        self.add(path, DIRECTORY, &[]);
    }

    pub(crate) fn add_file(&mut self, path: &str, contents: &[u8]) {
        self.add(path, EXECUTABLE_FILE, contents);
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        self.add("TRAILER!!!", 0, &[]);
        self.0
    }

    fn add(&mut self, path: &str, mode: usize, contents: &[u8]) {
        let name = [path.trim_start_matches('/').as_bytes(), &[0]].concat();
        let (inode, links) = (self.0.len(), 1);
        self.0.extend(b"070701");
        for field in [inode, mode, 0, 0, links, 0, contents.len(), 0, 0, 0, 0, name.len(), 0] {
            self.0.extend(format!("{field:08x}").bytes());
        }
        for part in [&name, contents] {
            self.0.extend(part);
            self.0.resize(self.0.len().next_multiple_of(4), 0);
        }
    }
}
