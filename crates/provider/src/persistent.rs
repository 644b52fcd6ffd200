//! Memory that `FI_RMA_PMEM` accepts: what the extension has opened, and a program's own mapping of
//! device DAX. Its own mapping of a file will not do, since the kernel pins no such page.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use huygens::{Access, PersistentMemory};
use huygens_bus::lock;

use crate::abi::Flags;
use crate::domain::Domain;
use crate::error::{Error, Result};
use crate::region::{Backing, MemoryRegion, Wish};

/// A file or a device-DAX node, which stays open while any region lies in it.
#[derive(Debug)]
pub(crate) struct File {
    pub(crate) memory: PersistentMemory,
    path: PathBuf,
    _domain: Arc<Domain>,
}

/// Those that a domain has open.
pub(crate) type Files = Vec<Weak<File>>;

impl File {
    /// With a `length`, it is made first.
    pub(crate) fn open(
        domain: &Arc<Domain>,
        path: &Path,
        length: Option<u64>,
    ) -> Result<Arc<Self>> {
        Self::open_among(&mut lock(&domain.files), domain, path, length)
    }

    fn open_among(
        files: &mut Files,
        domain: &Arc<Domain>,
        path: &Path,
        length: Option<u64>,
    ) -> Result<Arc<Self>> {
        let memory = match length {
            Some(length) => domain.nic.create_persistent(path, length),
            None => domain.nic.open_persistent(path),
        }?;
        let this = Arc::new(Self { memory, path: path.into(), _domain: Arc::clone(domain) });
        files.retain(|file| file.strong_count() > 0);
        files.push(Arc::downgrade(&this));
        Ok(this)
    }

    pub(crate) fn persist(&self, offset: usize, length: usize) -> Result {
        let size = self.memory.len();
        let end = offset.checked_add(length).filter(|&end| end <= size).ok_or_else(|| {
            Error::invalid(format_args!(
                "{length} bytes at {offset} pass the file's end, at {size}"
            ))
        })?;
        Ok(self.memory.persist(offset..end)?)
    }

    fn addresses(&self) -> Range<usize> {
        let start = self.memory.as_ptr().addr().get();
        start..start + self.memory.len()
    }
}

impl MemoryRegion {
    /// A region to which peers can commit writes.
    pub(crate) fn register_persistent(
        domain: &Arc<Domain>,
        addresses: Range<usize>,
        wish: &Wish,
    ) -> Result<Arc<Self>> {
        let (file, offset) = find(domain, &addresses)?;
        let part = file.memory.part(offset..offset.saturating_add(addresses.len()))?;
        let mut more = Access::NONE;
        more.set(
            Access::REMOTE_FLUSH | Access::REMOTE_PERSIST,
            wish.uses.contains(Flags::REMOTE_WRITE),
        );
        more.set(Access::REMOTE_VERIFY, wish.uses.contains(Flags::REMOTE_READ));
        let (part, how) =
            (part.at_address(addresses.start as u64), wish.registration(domain, more));
        let region = domain.nic.register_persistent(&part, how)?;
        Self::adopt(domain, region, addresses.start, wish, Backing::File(file))
    }
}

/// What lies at those addresses, and where in it they start.
fn find(domain: &Arc<Domain>, addresses: &Range<usize>) -> Result<(Arc<File>, usize)> {
    let mut files = lock(&domain.files);
    let open = || files.iter().filter_map(Weak::upgrade);
    if let Some(found) =
        open().find_map(|file| offset_within(&file.addresses(), addresses).map(|it| (file, it)))
    {
        return Ok(found);
    }
    let mappings = fs::read("/proc/self/maps").unwrap_or_default();
    let mappings = String::from_utf8_lossy(&mappings);
    let is_device = |path| fs::metadata(path).is_ok_and(|it| it.file_type().is_char_device());
    let (path, offset) =
        shared_mapping(&mappings, addresses).filter(|&(path, _)| is_device(path)).ok_or_else(|| {
            Error::invalid(
                "FI_RMA_PMEM needs device DAX, or part of a file from open_file in fi_ext_huygens.h",
            )
        })?;
    let known = open().find(|file| file.path == path);
    Ok((known.map_or_else(|| File::open_among(&mut files, domain, path, None), Ok)?, offset))
}

/// The path of the shared, writable mapping that holds all of `addresses`, and their offset there.
fn shared_mapping<'text>(
    mappings: &'text str,
    addresses: &Range<usize>,
) -> Option<(&'text Path, usize)> {
    mappings.lines().find_map(|line| {
        let number = |digits| usize::from_str_radix(digits, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let within = offset_within(&(number(start)?..number(end)?), addresses)?;
        fields.next().filter(|rights| rights.starts_with("rw") && rights.ends_with('s'))?;
        let offset = number(fields.next()?)?.checked_add(within)?;
        Some((Path::new(fields.last()?.trim_start()), offset))
    })
}

fn offset_within(whole: &Range<usize>, part: &Range<usize>) -> Option<usize> {
    (whole.contains(&part.start) && part.end <= whole.end).then(|| part.start - whole.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPPINGS: &str = "\
1000-3000 rw-s 00200000 00:06 417                        /dev/dax0.0
3000-4000 r--s 00000000 00:06 417                        /dev/dax0.0
4000-5000 rw-p 00000000 fe:01 9                          /data/private
5000-6000 rw-s 00001000 fe:01 10                         /data/two words
";

    #[test]
    fn only_a_range_within_one_shared_writable_mapping_is_found() {
        let found = |addresses| shared_mapping(MAPPINGS, &addresses);
        assert_eq!(found(0x1008..0x3000), Some((Path::new("/dev/dax0.0"), 0x20_0008)));
        assert_eq!(found(0x5000..0x5001), Some((Path::new("/data/two words"), 0x1000)));
        for other in [0xfff..0x1001, 0x2000..0x3001, 0x3000..0x3001, 0x4000..0x4001, 0x6000..0x6000]
        {
            assert_eq!(found(other), None);
        }
    }
}
