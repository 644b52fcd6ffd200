//! Which memory may be cached at all.
//!
//! A file's pages can be taken away by truncating it or punching a hole, and by another process.
//! No monitor sees all of that. So only private anonymous memory is cached, and the static data of
//! the program and its libraries, whose files nobody can cut without crashing it anyway.

use std::fs::File;
use std::io::{BufRead, BufReader};

use nix::errno::Errno;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::ioctl::{Request, ioctl};
use crate::pages::Pages;
use crate::process::object_at;

const MAPS: &str = "/proc/self/maps";

/// One line of `/proc/self/maps`, which the kernel calls a VMA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Area {
    pub(super) pages: Pages,
    pub(super) is_writable: bool,
    pub(super) is_anonymous: bool,
    is_shared: bool,
}

/// The areas of the process that opened it.
pub(super) struct Areas(File);

/// `struct procmap_query`, from Linux 6.11 on.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Query {
    size: usize,
    options: u64,
    address: usize,
    start: usize,
    end: usize,
    flags: u64,
    page_bytes: u64,
    file_offset: u64,
    inode: u64,
    /// The device, and buffers for a name and a build id, which we do not ask for.
    rest: [u64; 4],
}

#[expect(unsafe_code, reason = "vouches for an ioctl")]
// SAFETY: the type is private, and its buffers' lengths stay zero.
unsafe impl Request for Query {
    const NUMBER: u32 = 0xc068_6611;
}

impl Query {
    const WRITABLE: u64 = 2;
    const SHARED: u64 = 8;
}

impl Areas {
    pub(super) fn open() -> Result<Self, String> {
        File::open(MAPS).map(Self).map_err(|cause| format!("cannot open {MAPS}: {cause}"))
    }

    /// The areas that hold `pages`, if all of those are mapped and may be cached.
    pub(super) fn cacheable(&self, pages: Pages) -> Option<Vec<Area>> {
        let (mut areas, mut address) = (Vec::new(), pages.start);
        while address < pages.end {
            let area = match self.query(address) {
                Err(Errno::ENOTTY) => scan(address),
                answer => answer.ok(),
            };
            let area = area.filter(Area::may_be_cached)?;
            address = area.pages.end;
            areas.push(area);
        }
        Some(areas)
    }

    fn query(&self, address: usize) -> nix::Result<Area> {
        let mut query = Query { size: size_of::<Query>(), address, ..Query::new_zeroed() };
        ioctl(&self.0, &mut query)?;
        Ok(Area {
            pages: Pages { start: query.start, end: query.end },
            is_writable: query.flags & Query::WRITABLE != 0,
            is_anonymous: query.inode == 0,
            is_shared: query.flags & Query::SHARED != 0,
        })
    }
}

/// The area at `address`, for a kernel that only has the text.
fn scan(address: usize) -> Option<Area> {
    let lines = BufReader::new(File::open(MAPS).ok()?).split(b'\n');
    let mut areas = lines.map_while(|line| Area::parse(&String::from_utf8_lossy(&line.ok()?)));
    areas.find(|area| address < area.pages.end).filter(|area| area.pages.start <= address)
}

impl Area {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).ok());
        let (permissions, inode) = (fields.next()?, fields.nth(2)?);
        Some(Self {
            pages: Pages { start: start?, end: end? },
            is_writable: permissions.contains('w'),
            is_anonymous: inode == "0",
            is_shared: permissions.ends_with('s'),
        })
    }

    /// Read-only anonymous memory is left out. Before Linux 6.2, a pin on it may hold the page of
    /// zeros, which the first write after an `mprotect` replaces.
    fn may_be_cached(&self) -> bool {
        !self.is_shared
            && if self.is_anonymous {
                self.is_writable
            } else {
                object_at(self.pages.start).is_some()
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_memory::Buffer;

    #[test]
    fn the_text_tells_what_the_query_does() {
        static CONSTANT: u8 = 1;
        let areas = Areas::open().unwrap();
        let (private, shared) = (Buffer::new(1), Buffer::shared());
        let kind = |area: Area| (area.is_writable, area.is_anonymous, area.is_shared);
        for (address, expected) in [
            (private.page(0).start, (true, true, false)),
            (shared.page(0).start, (true, false, true)),
            ((&raw const CONSTANT).addr(), (false, false, false)),
        ] {
            assert_eq!(scan(address).map(kind), Some(expected));
            assert!([Ok(expected), Err(Errno::ENOTTY)].contains(&areas.query(address).map(kind)));
            assert_eq!(areas.cacheable(Pages::at(address, 1)).is_none(), expected.2);
        }
        assert_eq!(scan(0), None);
        assert_eq!(areas.cacheable(Pages::at(0, 1)), None);
    }
}
