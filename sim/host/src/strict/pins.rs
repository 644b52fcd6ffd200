//! Real pins, which keep a page within reach after its address has gone to another.
//!
//! A pin is a fixed buffer of an `io_uring`. The kernel takes it as it takes VFIO's, for the long
//! term and for writing, and moves bytes between it and a pipe without consulting a page table.

#![expect(unsafe_code, reason = "hands the kernel addresses, which it checks")]

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr;

use huygens_bus::{DmaAccess, Memory, PAGE_BYTES};
use io_uring::{IoUring, opcode, squeue, types};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use nix::unistd::{SysconfVar, pipe2, sysconf};

/// The kernel's limits on fixed buffers.
const SLOTS_PER_RING: u16 = 1 << 14;
const BYTES_PER_SLOT: u64 = 1 << 30;

/// The pins of one host, and the pipe through which it copies. A copy is of at most a page, which
/// an empty pipe always takes at once.
pub(super) struct Pins {
    rings: Vec<IoUring>,
    free_slots: Vec<Slot>,
    pipe_in: File,
    pipe_out: File,
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    ring: usize,
    index: u16,
}

/// Pages that are pinned until [`Pins::unpin`].
#[derive(Debug)]
pub(super) struct Pin {
    first_page: u64,
    slots: Vec<Slot>,
}

/// Why memory was not pinned.
#[derive(Debug)]
pub(super) enum PinError {
    NoRing(io::Error),
    Refused(io::Error),
}

impl Pins {
    pub(super) fn new() -> nix::Result<Self> {
        let (pipe_out, pipe_in) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        let (pipe_in, pipe_out) = (pipe_in.into(), pipe_out.into());
        Ok(Self { rings: Vec::new(), free_slots: Vec::new(), pipe_in, pipe_out })
    }

    /// Pins the pages that cover `memory`.
    pub(super) fn pin(&mut self, memory: &Memory) -> Result<Pin, PinError> {
        let pages = pages_of(memory, PAGE_BYTES as u64);
        let mut pin = Pin { first_page: pages.start, slots: Vec::new() };
        for start in pages.clone().step_by(BYTES_PER_SLOT as usize) {
            let filled = self.take_slot().map_err(PinError::NoRing).and_then(|slot| {
                pin.slots.push(slot);
                self.fill(slot, start..pages.end.min(start + BYTES_PER_SLOT))
                    .map_err(PinError::Refused)
            });
            if let Err(error) = filled {
                self.unpin(pin);
                return Err(error);
            }
        }
        Ok(pin)
    }

    /// A slot that cannot be emptied now is when it is next filled.
    pub(super) fn unpin(&mut self, pin: Pin) {
        for slot in pin.slots {
            self.fill(slot, 0..0).ok();
            self.free_slots.push(slot);
        }
    }

    fn take_slot(&mut self) -> io::Result<Slot> {
        if let Some(slot) = self.free_slots.pop() {
            return Ok(slot);
        }
        let new = IoUring::new(1)?;
        new.submitter().register_buffers_sparse(SLOTS_PER_RING.into())?;
        let ring = self.rings.len();
        self.rings.push(new);
        self.free_slots.extend((1..SLOTS_PER_RING).rev().map(|index| Slot { ring, index }));
        Ok(Slot { ring, index: 0 })
    }

    fn fill(&self, slot: Slot, pages: Range<u64>) -> io::Result<()> {
        let iov_len = (pages.end - pages.start) as usize;
        let buffers = [libc::iovec { iov_base: pointer(pages.start), iov_len }];
        let submitter = self.rings[slot.ring].submitter();
        // SAFETY: the kernel checks the range, and then holds the pages themselves.
        unsafe { submitter.register_buffers_update(slot.index.into(), &buffers, None) }
    }

    /// Reads within one page of `memory`: the pinned one if there is a pin, and else whichever is
    /// at the address now.
    pub(super) fn read(&mut self, place: Place<'_>, into: &mut [u8]) -> io::Result<()> {
        let (pipe, address) = (self.pipe_in.as_raw_fd(), place.address(into.len())?);
        let moved = if let Some(pin) = place.pin {
            let slot = pin.slot_of(address);
            let (pipe, length) = (types::Fd(pipe), into.len() as u32);
            let write = opcode::WriteFixed::new(pipe, pointer(address), length, slot.index);
            self.run(slot, &write.build())
        } else {
            // SAFETY: the kernel checks the range, and only reads it.
            count(unsafe { libc::write(pipe, pointer(address), into.len()) })
        };
        self.expect_whole(moved, into.len())?;
        self.pipe_out.read_exact(into)
    }

    /// The counterpart of [`Self::read`].
    pub(super) fn write(&mut self, place: Place<'_>, from: &[u8]) -> io::Result<()> {
        let (pipe, address) = (self.pipe_out.as_raw_fd(), place.address(from.len())?);
        self.pipe_in.write_all(from)?;
        let moved = if let Some(pin) = place.pin {
            let slot = pin.slot_of(address);
            let (pipe, length) = (types::Fd(pipe), from.len() as u32);
            let read = opcode::ReadFixed::new(pipe, pointer(address), length, slot.index);
            self.run(slot, &read.build())
        } else {
            // SAFETY: the range lies within a `Memory`, which a device may write at any time.
            count(unsafe { libc::read(pipe, pointer(address), from.len()) })
        };
        self.expect_whole(moved, from.len())
    }

    fn run(&mut self, slot: Slot, request: &squeue::Entry) -> io::Result<usize> {
        let ring = &mut self.rings[slot.ring];
        // SAFETY: the request touches only pinned pages of a `Memory`, which the kernel keeps.
        unsafe { ring.submission().push(request) }.map_err(io::Error::other)?;
        loop {
            match ring.submit_and_wait(1) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            if let Some(completion) = ring.completion().next() {
                let result = completion.result();
                return result.try_into().map_err(|_| io::Error::from_raw_os_error(-result));
            }
        }
    }

    /// After a failure, what is left in the pipe must not turn up in the next copy.
    fn expect_whole(&mut self, moved: io::Result<usize>, wanted: usize) -> io::Result<()> {
        if moved.as_ref().is_ok_and(|&moved| moved == wanted) {
            return Ok(());
        }
        self.pipe_out.read_to_end(&mut Vec::new()).ok();
        Err(moved.err().unwrap_or_else(|| Errno::EFAULT.into()))
    }
}

/// A byte of some memory, as a pin holds it or as the process has it now.
#[derive(Clone, Copy)]
pub(super) struct Place<'memory> {
    pub(super) memory: &'memory Memory,
    pub(super) offset: usize,
    pub(super) pin: Option<&'memory Pin>,
}

impl Place<'_> {
    fn address(&self, length: usize) -> io::Result<u64> {
        let is_inside = self.offset.checked_add(length).is_some_and(|end| end <= self.memory.len());
        let start = self.memory.as_ptr().as_ptr().expose_provenance();
        is_inside.then(|| (start + self.offset) as u64).ok_or_else(|| Errno::EFAULT.into())
    }
}

impl Pin {
    fn slot_of(&self, address: u64) -> Slot {
        self.slots[((address - self.first_page) / BYTES_PER_SLOT) as usize]
    }
}

/// Whether every page of `memory` is mapped and allows `access`. Before Linux 5.14 the kernel
/// cannot be asked, and the answer is yes.
pub(super) fn is_accessible(memory: &Memory, access: DmaAccess) -> bool {
    let advice = match access {
        DmaAccess::Read => libc::MADV_POPULATE_READ,
        DmaAccess::ReadWrite => libc::MADV_POPULATE_WRITE,
    };
    let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten();
    let pages = pages_of(memory, page.map_or(PAGE_BYTES as u64, i64::cast_unsigned));
    // SAFETY: this faults the pages in, and changes none of their bytes.
    let populate = |bytes| unsafe { libc::madvise(pointer(pages.start), bytes, advice) } == 0;
    populate((pages.end - pages.start) as usize) || !populate(0)
}

fn pages_of(memory: &Memory, page_bytes: u64) -> Range<u64> {
    let start = memory.address() - memory.page_offset(page_bytes);
    start..start + memory.covering_bytes(page_bytes)
}

fn pointer<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

fn count(result: isize) -> io::Result<usize> {
    Ok(Errno::result(result)?.cast_unsigned())
}

impl fmt::Debug for Pins {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Pins({} rings)", self.rings.len())
    }
}
