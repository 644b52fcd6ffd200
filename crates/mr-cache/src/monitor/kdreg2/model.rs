//! A model of kdreg2's interface. It takes requests as numbers and bytes, and shares no structure
//! with the code that makes them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, Weak};

use nix::errno::Errno;

use crate::lock;
use crate::monitor::ioctl::Request;

const CONFIG_DATA: u32 = 0xc010_6b01;
const MONITOR: u32 = 0xc028_6b02;
const UNMONITOR: u32 = 0x4018_6b03;
const EVENT_BYTES: usize = 32;
/// Words of the status area.
const MAX_REGIONS: usize = 1;
const PENDING_EVENTS: usize = 2;
const STATES: usize = 5;

/// Stands in for the kernel module in tests. It has no MMU to listen to, so a test tells it of each
/// change. Clones are the same module.
#[derive(Clone, Debug, Default)]
pub struct Kdreg2Model(Arc<Mutex<Vec<Weak<Mutex<State>>>>>);

/// One opening of the device.
pub(super) struct Context(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    status: Arc<[AtomicU64; 6]>,
    /// Odd while a location is in use.
    states: Vec<AtomicU32>,
    free_locations: Vec<usize>,
    /// The addresses and the location of each watch, by its cookie.
    regions: BTreeMap<u64, (Range<u64>, usize)>,
    events: VecDeque<[u64; 4]>,
}

impl Kdreg2Model {
    /// Does what the module's notifier does when the pages at `bytes` change.
    pub fn notify(&self, bytes: Range<usize>) {
        for context in self.contexts() {
            lock(&context).notify(&(bytes.start as u64..bytes.end as u64));
        }
    }

    /// How many watches it holds.
    pub fn watches(&self) -> usize {
        self.contexts().iter().map(|context| lock(context).regions.len()).sum()
    }

    pub(super) fn open(&self) -> Context {
        let state = Arc::default();
        lock(&self.0).push(Arc::downgrade(&state));
        Context(state)
    }

    fn contexts(&self) -> Vec<Arc<Mutex<State>>> {
        lock(&self.0).iter().filter_map(Weak::upgrade).collect()
    }
}

impl Context {
    pub(super) fn request<R: Request>(&self, request: &mut R) -> nix::Result<()> {
        let (argument, _) = request.as_mut_bytes().as_chunks_mut();
        let mut words: Vec<_> = argument.iter().copied().map(u64::from_ne_bytes).collect();
        let mut state = lock(&self.0);
        match (R::NUMBER, &mut words[..]) {
            (CONFIG_DATA, [max_regions, status]) => *status = state.configure(*max_regions)?,
            (MONITOR, [address, length, cookie, location, generation]) => {
                (*location, *generation) = state.monitor(*address..*address + *length, *cookie)?;
            }
            (UNMONITOR, [cookie, location, generation]) => {
                state.unmonitor(*cookie, *location as usize, *generation as u32)?;
            }
            _ => return Err(Errno::ENOTTY),
        }
        argument.iter_mut().zip(words).for_each(|(bytes, word)| *bytes = word.to_ne_bytes());
        Ok(())
    }

    pub(super) fn read(&self, into: &mut [u8]) -> nix::Result<usize> {
        let mut state = lock(&self.0);
        let count = state.events.len().min(into.len() / EVENT_BYTES);
        let bytes = state.events.drain(..count).flatten().flat_map(u64::to_ne_bytes);
        into.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
        state.status[PENDING_EVENTS].store(state.events.len() as u64, SeqCst);
        if count == 0 { Err(Errno::EAGAIN) } else { Ok(count * EVENT_BYTES) }
    }
}

impl State {
    fn configure(&mut self, max_regions: u64) -> nix::Result<u64> {
        if !self.states.is_empty() {
            return Err(Errno::EBUSY);
        }
        self.states.resize_with(max_regions as usize, AtomicU32::default);
        self.free_locations = (0..self.states.len()).collect();
        self.status[MAX_REGIONS].store(max_regions, SeqCst);
        self.status[STATES].store(self.states.as_ptr().expose_provenance() as u64, SeqCst);
        Ok(self.status.as_ptr().expose_provenance() as u64)
    }

    fn monitor(&mut self, bytes: Range<u64>, cookie: u64) -> nix::Result<(u64, u64)> {
        if bytes.is_empty() || cookie == u64::MAX {
            return Err(Errno::EINVAL);
        } else if self.regions.contains_key(&cookie) {
            return Err(Errno::EBUSY);
        }
        let location = self.free_locations.pop().ok_or(Errno::ENOSPC)?;
        self.regions.insert(cookie, (bytes, location));
        Ok((location as u64, self.states[location].fetch_add(1, SeqCst).wrapping_add(1).into()))
    }

    fn unmonitor(&mut self, cookie: u64, location: usize, generation: u32) -> nix::Result<()> {
        let &(_, actual) = self.regions.get(&cookie).ok_or(Errno::ESRCH)?;
        if (location, generation) != (actual, self.states[actual].load(SeqCst)) {
            return Err(Errno::EBADSLT);
        }
        self.end(cookie, location);
        Ok(())
    }

    /// Any overlap ends the whole of a watch.
    fn notify(&mut self, changed: &Range<u64>) {
        for (cookie, (bytes, location)) in self.regions.clone() {
            if bytes.start < changed.end && changed.start < bytes.end {
                self.end(cookie, location);
                self.events.push_back([1, bytes.start, bytes.end - bytes.start, cookie]);
            }
        }
        self.status[PENDING_EVENTS].store(self.events.len() as u64, SeqCst);
    }

    fn end(&mut self, cookie: u64, location: usize) {
        self.regions.remove(&cookie);
        self.states[location].fetch_add(1, SeqCst);
        self.free_locations.push(location);
    }
}
