//! Persistent memory in devdax mode, whose pages the NIC can write directly.

use std::fs::{self, File};
use std::io;
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::stat::{major, minor};

use super::cache_lines::CacheFlush;
use super::{Medium, Platform, Stored, file, not_persistent, outside};
use crate::Memory;

#[derive(Debug)]
pub(super) struct DaxDevice {
    memory: Memory,
    platform: Platform,
    flush: CacheFlush,
    /// Holds the lock.
    _file: File,
}

impl DaxDevice {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Self::map(path, file::claim)
    }

    /// The device has no `read`, and allows only shared mappings.
    pub(super) fn inspect(path: &Path) -> io::Result<Self> {
        Self::map(path, |_| Ok(()))
    }

    fn map(path: &Path, claim: fn(&File) -> io::Result<()>) -> io::Result<Self> {
        let number = fs::metadata(path)?.rdev();
        let node = format!("/sys/dev/char/{}:{}", major(number), minor(number));
        let (bytes, platform) = describe(Path::new(&node))?;
        let flush = CacheFlush::best().ok_or_else(|| {
            io::Error::other("this kind of CPU cannot write its cache back; use a file")
        })?;
        let file = File::options().read(true).write(true).open(path)?;
        claim(&file)?;
        let memory = Memory::shared(&file, bytes).map_err(io::Error::other)?;
        Ok(Self { memory, platform, flush, _file: file })
    }
}

/// The size and the platform of the character device whose sysfs directory is `node`.
fn describe(node: &Path) -> io::Result<(NonZeroUsize, Platform)> {
    let attribute = |directory: &Path, name| {
        fs::read_to_string(directory.join(name)).map(|text| text.trim().to_owned()).ok()
    };
    let node = fs::canonicalize(node).ok();
    let is_dax = |node: &&Path| {
        fs::read_link(node.join("subsystem")).is_ok_and(|subsystem| subsystem.ends_with("dax"))
    };
    let node = node.as_deref().filter(is_dax);
    let node = node.ok_or_else(|| not_persistent("it is a device, but not a DAX device"))?;
    // Volatile memory can be a DAX device too. Only an NVDIMM region of this type persists.
    let mut ancestors = node.ancestors();
    let region = ancestors.find(|it| attribute(it, "devtype").is_some_and(|it| it == "nd_pmem"));
    let region = region.ok_or_else(|| not_persistent("it is a DAX device of volatile memory"))?;
    let bytes = attribute(node, "size").and_then(|size| size.parse().ok());
    let bytes = bytes.ok_or_else(|| not_persistent("it is a DAX device with no memory"))?;
    let cache_persists = attribute(region, "persistence_domain")
        .is_some_and(|domains| domains.split_whitespace().any(|domain| domain == "cpu_cache"));
    Ok((bytes, if cache_persists { Platform::Steered } else { Platform::Cached }))
}

impl Stored for DaxDevice {
    fn platform(&self) -> Platform {
        self.platform
    }

    fn bytes(&self) -> u64 {
        self.memory.len() as u64
    }

    fn read_stored(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.memory.bytes(offset as usize, into.len()).ok_or_else(outside)?.copy_to(into);
        Ok(())
    }
}

impl Medium for DaxDevice {
    fn memory(&self) -> &Memory {
        &self.memory
    }

    fn write_back(&self, offset: usize, length: usize) -> io::Result<()> {
        self.flush.write_back(&self.memory.part(offset, length).ok_or_else(outside)?);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.flush.fence();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_write_back_reaches_each_line_and_a_sync_fences() {
        thread_local!(static SEEN: RefCell<Vec<Option<u64>>> = RefCell::default());
        let flush = CacheFlush::observed(
            |byte| SEEN.with_borrow_mut(|seen| seen.push(Some(byte.addr() as u64 % 4096 / 64))),
            || SEEN.with_borrow_mut(|seen| seen.push(None)),
        );
        let (memory, file) = (Memory::zeroed(4096).unwrap(), tempfile::tempfile().unwrap());
        let device = DaxDevice { memory, platform: Platform::Cached, flush, _file: file };
        device.write_back(100, 100).unwrap();
        device.sync().unwrap();
        assert_eq!(SEEN.take(), [Some(1), Some(2), Some(3), None]);
    }

    #[test]
    fn sysfs_tells_the_platform_and_volatile_memory_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let (region, node) = (root.path(), root.path().join("dax0.1/dax0.0"));
        let verdict = || describe(&node).map(|(bytes, platform)| (bytes.get(), platform));
        fs::create_dir_all(&node).unwrap();
        fs::write(node.join("size"), "4096\n").unwrap();
        assert!(verdict().unwrap_err().to_string().contains("not a DAX device"));
        symlink("../../bus/dax", node.join("subsystem")).unwrap();
        fs::write(region.join("devtype"), "nd_volatile\n").unwrap();
        assert!(verdict().unwrap_err().to_string().contains("volatile memory"));
        fs::write(region.join("devtype"), "nd_pmem\n").unwrap();
        assert_eq!(verdict().unwrap(), (4096, Platform::Cached));
        fs::write(region.join("persistence_domain"), "memory_controller\n").unwrap();
        assert_eq!(verdict().unwrap(), (4096, Platform::Cached));
        fs::write(region.join("persistence_domain"), "cpu_cache\n").unwrap();
        assert_eq!(verdict().unwrap(), (4096, Platform::Steered));
    }
}
