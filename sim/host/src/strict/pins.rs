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
use std::{ptr, slice};

use huygens_bus::{BusError, DmaAccess, Memory, PAGE_BYTES};
use io_uring::{IoUring, opcode, squeue, types};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::unistd::{SysconfVar, pipe2, sysconf};

/// The kernel's limits on fixed buffers.
const SLOTS_PER_RING: u16 = 1 << 14;
const BYTES_PER_SLOT: u64 = 1 << 30;

/// The most that is copied at once, if the pipe has room for it.
pub(super) const PIECE_BYTES: usize = 32 << 10;

/// The pins of one host, and the pipe through which it copies. An empty pipe takes a whole copy at
/// once.
pub(super) struct Pins {
    rings: Vec<IoUring>,
    free_slots: Vec<Slot>,
    pipe_in: File,
    pipe_out: File,
    piece_bytes: usize,
    /// A file that is mapped here too, so that what the kernel writes to it needs no second copy.
    mirror: Memory,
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
    pub(super) fn new() -> Result<Self, BusError> {
        let (pipe_out, pipe_in) =
            pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).map_err(BusError::during("make a pipe"))?;
        // A user who has many pipes gets small ones, but never of less than a page.
        let room = fcntl(&pipe_in, FcntlArg::F_GETPIPE_SZ).map_or(0, i32::unsigned_abs) as usize;
        Ok(Self {
            rings: Vec::new(),
            free_slots: Vec::new(),
            pipe_in: pipe_in.into(),
            pipe_out: pipe_out.into(),
            piece_bytes: room.clamp(PAGE_BYTES, PIECE_BYTES),
            mirror: Memory::shareable(PIECE_BYTES)?,
        })
    }

    /// The most that one copy at `place` may take. With no pin that is the rest of a page, so that
    /// a failure tells which page has gone.
    pub(super) fn reach(&self, place: Place<'_>) -> usize {
        let address = place.memory.address() + place.offset as u64;
        place.pin.map_or(place.rest_of_page(), |pin| {
            let rest_of_slot = BYTES_PER_SLOT - (address - pin.first_page) % BYTES_PER_SLOT;
            self.piece_bytes.min(rest_of_slot as usize)
        })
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

    /// What is at the address of `place` now, whatever its pin holds.
    pub(super) fn view(&mut self, place: Place<'_>, length: usize) -> io::Result<&[u8]> {
        let address = place.address(length)?;
        let mirror = self.mirror.file().filter(|_| length <= self.mirror.len());
        let (file, _) = mirror.ok_or(Errno::EINVAL)?;
        // SAFETY: the kernel checks the range, and only reads it.
        if count(unsafe { libc::pwrite(file.as_raw_fd(), pointer(address), length, 0) })? < length {
            return Err(Errno::EFAULT.into());
        }
        // SAFETY: the mirror is that long, and nothing writes to it but the call above, which cannot
        // be made while this is borrowed.
        Ok(unsafe { slice::from_raw_parts(self.mirror.as_ptr().as_ptr(), length) })
    }

    /// Reads within [reach](Self::reach): the pinned pages if there is a pin, and else whichever is
    /// at the address now.
    pub(super) fn read(&mut self, place: Place<'_>, into: &mut [u8]) -> io::Result<()> {
        let Some(pin) = place.pin else {
            return self.view(place, into.len()).map(|seen| into.copy_from_slice(seen));
        };
        let address = place.address(into.len())?;
        let (slot, pipe) = (pin.slot_of(address), types::Fd(self.pipe_in.as_raw_fd()));
        let write = opcode::WriteFixed::new(pipe, pointer(address), into.len() as u32, slot.index);
        let moved = self.run(slot, &write.build());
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
    pub(super) fn rest_of_page(&self) -> usize {
        PAGE_BYTES - (self.memory.address() as usize + self.offset) % PAGE_BYTES
    }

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
