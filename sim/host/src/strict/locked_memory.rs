//! The account of pinned pages, kept as VFIO keeps it. `io_uring` counts its own pins otherwise.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, process};

use huygens_bus::{BusError, PAGE_BYTES};
use nix::sys::resource::{Resource, getrlimit};

const PAGE: u64 = PAGE_BYTES as u64;
const CAP_IPC_LOCK: u32 = 14;
const PAGE_COUNT_BITS: u32 = 40;

/// The pages that all of a process's hosts have pinned, under that process's id. A forked child
/// finds another id there, and so starts from nothing, as it does in the kernel.
static PINNED_BY_PROCESS: AtomicU64 = AtomicU64::new(0);

/// How much memory a host may pin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LockLimit {
    /// `RLIMIT_MEMLOCK`, which the process's hosts share. `CAP_IPC_LOCK` lifts it.
    #[default]
    OfProcess,
    /// This many bytes, for this host alone and whatever the process's privileges.
    Bytes(u64),
}

#[derive(Debug)]
pub(super) struct LockedMemory {
    limit: LockLimit,
    /// This host's share, in bytes.
    pinned: u64,
    process: u32,
}

impl LockedMemory {
    pub(super) fn new(limit: LockLimit) -> Self {
        let is_exempt = limit == LockLimit::OfProcess && may_lock_any_amount();
        let limit = if is_exempt { LockLimit::Bytes(u64::MAX) } else { limit };
        Self { limit, pinned: 0, process: process::id() }
    }

    /// A page that is mapped twice is charged twice.
    pub(super) fn charge(&mut self, wanted: u64) -> Result<(), BusError> {
        let add = |locked: u64, limit| locked.checked_add(wanted).filter(|&sum| sum <= limit);
        let (limit, outcome) = match self.limit {
            LockLimit::Bytes(limit) => {
                (limit, add(self.pinned, limit).map(drop).ok_or(self.pinned))
            }
            LockLimit::OfProcess => {
                let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(u64::MAX, |(soft, _)| soft);
                (limit, self.update_process(|locked| add(locked, limit)))
            }
        };
        outcome.map_err(|locked| BusError::LockedMemoryLimit { wanted, locked, limit })?;
        self.pinned += wanted;
        Ok(())
    }

    pub(super) fn refund(&mut self, bytes: u64) {
        self.pinned -= bytes;
        if self.limit == LockLimit::OfProcess && self.process == process::id() {
            self.update_process(|locked| locked.checked_sub(bytes)).ok();
        }
    }

    /// Fails with the bytes that are pinned if `change` gives nothing.
    fn update_process(&self, change: impl Fn(u64) -> Option<u64>) -> Result<(), u64> {
        let owner = u64::from(self.process) << PAGE_COUNT_BITS;
        let bytes_in = |word: u64| match word ^ owner {
            pages if pages >> PAGE_COUNT_BITS == 0 => pages * PAGE,
            _ => 0,
        };
        let update = |word| Some(owner | (change(bytes_in(word))? / PAGE));
        PINNED_BY_PROCESS.fetch_update(Relaxed, Relaxed, update).map(drop).map_err(bytes_in)
    }
}

impl Drop for LockedMemory {
    fn drop(&mut self) {
        self.refund(self.pinned);
    }
}

fn may_lock_any_amount() -> bool {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    lifts_the_limit(&status, fs::read_to_string("/proc/self/uid_map").ok().as_deref())
}

/// The capability counts only in the first user namespace, which maps every user to itself. A
/// kernel with no namespaces has no map.
fn lifts_the_limit(status: &str, user_map: Option<&str>) -> bool {
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let mask = mask.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> CAP_IPC_LOCK & 1 == 1)
        && user_map.is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_root_of_a_rootless_container_keeps_its_limit() {
        let (root, everyone) = ("CapEff:\t000001ffffffffff\n", Some("  0  0 4294967295\n"));
        assert!(lifts_the_limit(root, everyone) && lifts_the_limit(root, None));
        assert!(!lifts_the_limit(root, Some("  0  1000  1\n")));
        assert!(!lifts_the_limit("CapEff:\t000001ffffffbfff\n", everyone));
    }
}
