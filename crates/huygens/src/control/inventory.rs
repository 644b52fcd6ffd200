//! A domain's live regions, for `huygens ctl PID regions`. It is kept only if the socket was asked
//! for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::Location;
use std::sync::{Arc, Mutex};

use huygens_bus::{ForkGuard, Label, Memory, lock};
use huygens_ctl::LiveRegion;
use huygens_mr_cache::{EventKind, History};

use crate::{Domain, Registration};

#[derive(Debug)]
pub(crate) struct Inventory {
    books: Mutex<Books>,
    fork_guard: ForkGuard,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Books {
    /// By address, and then by age.
    pub(super) regions: BTreeMap<(usize, u64), LiveRegion>,
    /// The bytes of the mappings that regions have to themselves.
    pub(super) pinned_bytes: usize,
    pub(super) history: History,
    listed: u64,
}

/// A region's line in the inventory, until this is dropped.
#[derive(Debug)]
pub(crate) struct Listing {
    inventory: Arc<Inventory>,
    bytes: Range<usize>,
    serial: u64,
    pinned_bytes: usize,
}

impl Inventory {
    pub(crate) fn new(fork_guard: ForkGuard) -> Arc<Self> {
        Arc::new(Self { books: Mutex::default(), fork_guard })
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Books) -> T) -> T {
        read(&lock(&self.books))
    }
}

impl Domain {
    /// Enters a region's memory in the inventory, if there is one. `pinned_bytes` are those that
    /// the cache does not account for.
    pub(crate) fn list(
        &self,
        memory: &Memory,
        pinned_bytes: usize,
        how: &Registration,
        caller: &'static Location<'static>,
    ) -> Option<Listing> {
        let inventory = self.0.inventory.clone()?;
        let address = memory.address() as usize;
        let Label { name, caller } = how.label(caller);
        let line = LiveRegion {
            address,
            bytes: memory.len(),
            rights: how.access.describe(),
            name: name.into(),
            caller: caller.to_string(),
        };
        let bytes = address..address.saturating_add(memory.len());
        let mut books = lock(&inventory.books);
        books.listed += 1;
        let serial = books.listed;
        books.regions.insert((address, serial), line);
        books.pinned_bytes += pinned_bytes;
        books.history.note(EventKind::Registered, bytes.clone());
        drop(books);
        Some(Listing { inventory, bytes, serial, pinned_bytes })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if !self.inventory.fork_guard.is_inherited() {
            let mut books = lock(&self.inventory.books);
            books.regions.remove(&(self.bytes.start, self.serial));
            books.pinned_bytes -= self.pinned_bytes;
            books.history.note(EventKind::Closed, self.bytes.clone());
        }
    }
}
