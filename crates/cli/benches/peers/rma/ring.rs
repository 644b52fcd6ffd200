//! The least that any transport through shared memory must do for a large transfer: one side
//! copies pieces into a ring while the other copies them out. It has no headers, checks,
//! translation or completions, and both sides know in advance what will be asked.

#![expect(unsafe_code, reason = "the copies check nothing, as a bare ring's would not")]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{hint, process};

use anyhow::{Context, Result, ensure};
use huygens_bus::{Memory as Mapping, PAGE_BYTES, VolatileSlice, cpu_cache};
use serde::{Deserialize, Serialize};

use super::{Transport, Verb};
use crate::memory::{Memory, WORD_BYTES};
use crate::pair::Role;

const SLOTS: u64 = 16;
/// Cores fetch cache lines in pairs, so each counter has a pair to itself.
const COUNTER_BYTES: usize = 128;

/// Counts of pieces, in the mapping's first page. Each has one writer.
#[derive(Clone, Copy)]
enum Counter {
    /// What the initiator has asked to read.
    Requested,
    Produced,
    Consumed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RingSetting {
    piece_bytes: usize,
    /// Pieces go into the ring by stores that pass the cache, and not by `memcpy`.
    streams: bool,
}

impl RingSetting {
    /// Which is the fastest depends on whether the two cores share a cache.
    pub(crate) const ALL: [Self; 4] = [
        Self { piece_bytes: 32 << 10, streams: false },
        Self { piece_bytes: 128 << 10, streams: false },
        Self { piece_bytes: 32 << 10, streams: true },
        Self { piece_bytes: 128 << 10, streams: true },
    ];
}

pub(super) struct End {
    /// The target's is the one that both use.
    shared: Mapping,
    memory: Memory,
    piece_bytes: usize,
    streams: bool,
    role: Role,
    verb: Verb,
    /// The pieces that this side has copied.
    copied: u64,
    /// How many it may copy before it must look at the other's counter again.
    allowed: u64,
}

impl End {
    pub(super) fn open(
        role: Role,
        verb: Verb,
        setting: RingSetting,
        memory: Memory,
    ) -> Result<Self> {
        let RingSetting { piece_bytes, streams } = setting;
        let fits = verb != Verb::FetchAdd && memory.bytes().is_multiple_of(piece_bytes);
        ensure!(fits, "the ring only reads and writes whole pieces");
        let shared = Mapping::shareable(PAGE_BYTES + SLOTS as usize * piece_bytes)?;
        Ok(Self { shared, memory, piece_bytes, streams, role, verb, copied: 0, allowed: 0 })
    }

    fn counter(&self, counter: Counter) -> &AtomicU64 {
        &self.shared.words()[counter as usize * COUNTER_BYTES / WORD_BYTES]
    }

    /// Copies the next piece in or out, if the other side is far enough.
    fn copy_piece(&mut self) {
        let is_producer = (self.role == Role::Initiator) == (self.verb == Verb::Write);
        let (own, other, lead) = if is_producer {
            (Counter::Produced, Counter::Consumed, SLOTS)
        } else {
            (Counter::Consumed, Counter::Produced, 0)
        };
        if self.copied == self.allowed {
            self.allowed = self.counter(other).load(Acquire) + lead;
            if self.copied == self.allowed {
                return hint::spin_loop();
            }
        }
        let in_ring = PAGE_BYTES + (self.copied % SLOTS) as usize * self.piece_bytes;
        let in_memory = self.copied as usize * self.piece_bytes % self.memory.bytes();
        // SAFETY: `open` saw to it that both ranges are inside their memories, and the counters
        // give the slot to one side at a time.
        unsafe {
            let slot = self.shared.as_ptr().as_ptr().add(in_ring);
            let piece = self.memory.start().add(in_memory);
            let (from, to) = if is_producer { (piece, slot) } else { (slot, piece) };
            if is_producer && self.streams {
                let [from, to] = [from, to].map(|it| VolatileSlice::new(it, self.piece_bytes));
                cpu_cache::copy_past_cache(from, to);
            } else {
                from.copy_to_nonoverlapping(to, self.piece_bytes);
            }
        }
        self.copied += 1;
        self.counter(own).store(self.copied, Release);
    }
}

impl Transport for End {
    fn contact(&self) -> Result<Vec<String>> {
        let (file, _) = self.shared.file().context("the ring has no file")?;
        Ok(vec![format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd())])
    }

    fn connect(&mut self, contact: &[String]) -> Result<()> {
        if self.role == Role::Initiator {
            let file = File::options().read(true).write(true).open(contact.concat())?;
            self.shared = Mapping::sealed(file, 0, self.shared.len())?;
        }
        Ok(())
    }

    fn complete(&mut self, verb: Verb, count: u32) -> Result<()> {
        let end = self.copied + u64::from(count) * (self.memory.bytes() / self.piece_bytes) as u64;
        if verb == Verb::Read {
            self.counter(Counter::Requested).store(end, Release);
        }
        while self.copied < end {
            self.copy_piece();
        }
        while self.counter(Counter::Consumed).load(Acquire) < end {
            hint::spin_loop();
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        if self.verb == Verb::Write || self.copied < self.counter(Counter::Requested).load(Acquire)
        {
            self.copy_piece();
        }
        Ok(())
    }
}
