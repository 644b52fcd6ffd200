//! Memory regions, and the local buffers of operations, which need not be in one.

use std::sync::{Arc, Mutex, Weak};

use huygens::{Access, Region, Registration, RemoteKey, Revoker, Slice};
use huygens_bus::lock;
use smallvec::SmallVec;

use crate::abi::{Code, Flags};
use crate::counter::Counter;
use crate::domain::{Addressing, Domain};
use crate::error::{Error, Result};
use crate::ffi::Buffer;
use crate::offer::{MAX_MESSAGE_BYTES, MAX_PARTS};
use crate::persistent::File;

const USES_THAT_READ: Flags = Flags::SEND.union(Flags::WRITE).union(Flags::REMOTE_READ);
const USES_THAT_WRITE: Flags =
    Flags::RECV.union(Flags::READ).union(Flags::REMOTE_WRITE).union(Flags::COLLECTIVE);

#[derive(Debug)]
pub(crate) struct MemoryRegion {
    pub(crate) region: Region,
    pub(crate) key: u64,
    /// Where the program has its first byte.
    start: usize,
    is_read_only: bool,
    pub(crate) backing: Backing,
    /// The kinds of access that have a counter. It changes only under the lock of [`Arrivals`].
    counted: Mutex<Vec<huygens::Arrivals>>,
    domain: Arc<Domain>,
}

/// Whose memory a region is.
#[derive(Debug)]
pub(crate) enum Backing {
    Host,
    File(#[expect(dead_code, reason = "it is only kept open")] Arc<File>),
    Peer(Revoker),
}

/// What a program asks of a region.
#[derive(Debug)]
pub(crate) struct Wish {
    pub(crate) uses: Flags,
    pub(crate) key: u64,
    /// Whom findings name.
    pub(crate) caller: String,
}

impl Wish {
    fn is_read_only(&self) -> bool {
        self.uses.intersects(USES_THAT_READ) && !self.uses.intersects(USES_THAT_WRITE)
    }

    /// The library's form of it, with `more` rights than libfabric has names for.
    pub(crate) fn registration(&self, domain: &Domain, more: Access) -> Registration {
        let mut access = more;
        access.set(Access::REMOTE_READ, self.uses.contains(Flags::REMOTE_READ));
        access.set(Access::REMOTE_WRITE, self.uses.contains(Flags::REMOTE_WRITE));
        let how = Registration::new(access).caller(&self.caller);
        let how = if self.is_read_only() { how.read_only() } else { how };
        match domain.addressing {
            Addressing::Basic => how.locatable(),
            Addressing::Scalable => how.key(RemoteKey(self.key)),
        }
    }
}

impl MemoryRegion {
    pub(crate) fn register(domain: &Arc<Domain>, buffer: Buffer, wish: &Wish) -> Result<Arc<Self>> {
        let region = buffer.register(&domain.nic, wish.registration(domain, Access::NONE))?;
        Self::adopt(domain, region, buffer.address(), wish, Backing::Host)
    }

    /// Takes over a region that was made from [`Wish::registration`].
    pub(crate) fn adopt(
        domain: &Arc<Domain>,
        region: Region,
        start: usize,
        wish: &Wish,
        backing: Backing,
    ) -> Result<Arc<Self>> {
        let key = region.locating_key().map_or(wish.key, |key| key.0);
        let (is_read_only, domain) = (wish.is_read_only(), Arc::clone(domain));
        let counted = Mutex::default();
        let this = Arc::new(Self { region, key, start, is_read_only, backing, counted, domain });
        if !this.region.descriptor().access().is_empty() {
            lock(&this.domain.arrivals).add_region(&this)?;
        }
        Ok(this)
    }

    /// Has `counter` count the writes and atomics that peers do to it.
    pub(crate) fn bind(&self, counter: &Counter, flags: Flags) -> Result {
        self.domain.check_is(&counter.domain)?;
        if flags != Flags::REMOTE_WRITE {
            return Err(Error::new(Code::EBADFLAGS, "a region counts only FI_REMOTE_WRITE"));
        }
        let kinds = &[huygens::Arrivals::Writes, huygens::Arrivals::FetchingAtomics];
        let _no_other_binding = lock(&self.domain.arrivals);
        self.check_uncounted(kinds)?;
        self.count(kinds, counter)
    }

    /// The NIC cannot take a counter off a region, so a binding is checked whole before it begins.
    fn check_uncounted(&self, kinds: &[huygens::Arrivals]) -> Result {
        lock(&self.counted).iter().find(|kind| kinds.contains(kind)).map_or(Ok(()), |kind| {
            Err(Error::invalid(format_args!(
                "a region has a counter for {kind:?} already; use that, or register the memory again"
            )))
        })
    }

    fn count(&self, kinds: &[huygens::Arrivals], counter: &Counter) -> Result {
        let in_nic = counter.in_nic()?;
        for &kind in kinds {
            self.region.count(kind, in_nic)?;
            lock(&self.counted).push(kind);
        }
        Ok(())
    }

    #[inline]
    fn slice_for(&self, buffer: Buffer, usage: Usage) -> Option<Slice<'_>> {
        let start = buffer.address().checked_sub(self.start)?;
        let end = start.checked_add(buffer.len()).filter(|&end| end <= self.region.len())?;
        (usage == Usage::Source || !self.is_read_only).then(|| self.region.slice(start..end))
    }
}

/// The counters that endpoints have for peers' accesses. A region is the domain's, and an access
/// passes through no endpoint, so each counts the accesses to every region.
#[derive(Debug, Default)]
pub(crate) struct Arrivals {
    regions: Vec<Weak<MemoryRegion>>,
    counters: Vec<(&'static [huygens::Arrivals], Weak<Counter>)>,
}

impl Arrivals {
    const WRITES: &[huygens::Arrivals] = &[huygens::Arrivals::Writes];
    const READS: &[huygens::Arrivals] =
        &[huygens::Arrivals::Reads, huygens::Arrivals::FetchingAtomics];

    fn add_region(&mut self, region: &Arc<MemoryRegion>) -> Result {
        for (kinds, counter) in &self.counters {
            counter.upgrade().map_or(Ok(()), |counter| region.count(kinds, &counter))?;
        }
        if self.regions.len() == self.regions.capacity() {
            self.regions.retain(|region| region.strong_count() > 0);
        }
        self.regions.push(Arc::downgrade(region));
        Ok(())
    }

    /// Has `counter` count the kinds of remote access in `flags`, if any.
    pub(crate) fn add_counter(&mut self, flags: Flags, counter: &Arc<Counter>) -> Result {
        self.counters.retain(|(_, counter)| counter.strong_count() > 0);
        let regions: Vec<_> = self.regions.iter().filter_map(Weak::upgrade).collect();
        let mut new = Vec::new();
        for (flag, kinds) in
            [(Flags::REMOTE_READ, Self::READS), (Flags::REMOTE_WRITE, Self::WRITES)]
        {
            match self.counters.iter().find(|(counted, _)| *counted == kinds) {
                _ if !flags.contains(flag) => {}
                Some((_, other)) if other.as_ptr() == Arc::as_ptr(counter) => {}
                Some(_) => {
                    return Err(Error::invalid(
                        "a domain's endpoints share one counter for each kind of remote access; bind the same one, or bind counters to regions",
                    ));
                }
                None => {
                    regions.iter().try_for_each(|region| region.check_uncounted(kinds))?;
                    new.push(kinds);
                }
            }
        }
        for kinds in new {
            regions.iter().try_for_each(|region| region.count(kinds, counter))?;
            self.counters.push((kinds, Arc::downgrade(counter)));
        }
        Ok(())
    }
}

/// What the NIC does with a local buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Source,
    Sink,
}

/// One local buffer of an operation, with the region that its descriptor names.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part<'call> {
    pub(crate) buffer: Buffer,
    pub(crate) region: Option<&'call MemoryRegion>,
}

/// A part as the NIC can reach it. It may be dropped once its operation is posted.
#[derive(Debug)]
pub(crate) enum Lent<'call> {
    Registered(Slice<'call>),
    Cached(Region),
}

impl<'call> Part<'call> {
    /// Where it is in its descriptor's region, if that serves.
    #[inline(always)]
    pub(crate) fn registered(&self, usage: Usage) -> Option<Slice<'call>> {
        self.region?
            .slice_for(self.buffer, usage)
            .filter(|_| self.buffer.len() <= MAX_MESSAGE_BYTES)
    }

    /// A descriptor is only a short cut: without one that serves, the cache registers the buffer.
    #[inline]
    pub(crate) fn lend(&self, domain: &'call Domain, usage: Usage) -> Result<Lent<'call>> {
        if let Some(slice) = self.registered(usage) {
            return Ok(Lent::Registered(slice));
        }
        if self.buffer.len() == 0 {
            return Ok(Lent::Registered((&domain.empty).into()));
        }
        self.check_is_the_hosts()?;
        let how = Registration::new(Access::NONE);
        let how = if usage == Usage::Source { how.read_only() } else { how };
        self.buffer.register_cached(&domain.nic, how).map(Lent::Cached)
    }
}

impl Lent<'_> {
    #[inline]
    pub(crate) fn slice(&self) -> Slice<'_> {
        match self {
            Self::Registered(slice) => *slice,
            Self::Cached(region) => region.into(),
        }
    }
}

/// Gives `post` the parts as the NIC can reach them: at least one slice.
#[inline]
pub(crate) fn with_slices<T>(
    parts: &[Part<'_>],
    domain: &Domain,
    usage: Usage,
    post: impl FnOnce(&[Slice<'_>]) -> Result<T>,
) -> Result<T> {
    match parts {
        [] => post(&[(&domain.empty).into()]),
        [part] => post(&[part.lend(domain, usage)?.slice()]),
        _ => {
            let lent = parts.iter().map(|part| part.lend(domain, usage));
            let lent = lent.collect::<Result<Vec<_>>>()?;
            post(&lent.iter().map(Lent::slice).collect::<SmallVec<[_; MAX_PARTS]>>())
        }
    }
}

/// Gives `post` the parts' bytes in one piece.
#[inline]
pub(crate) fn with_bytes<T>(
    parts: &[Part<'_>],
    post: impl FnOnce(&[u8]) -> Result<T>,
) -> Result<T> {
    parts.iter().try_for_each(Part::check_is_the_hosts)?;
    match parts {
        [part] => post(part.buffer.bytes()),
        _ => post(&parts.iter().map(|part| part.buffer.bytes()).collect::<Vec<_>>().concat()),
    }
}

/// How many bytes they have, if one operation can move that many.
#[inline(always)]
pub(crate) fn length_of(parts: &[Part<'_>]) -> Result<usize> {
    let length = match parts {
        [part] => part.buffer.len(),
        _ => parts.iter().map(|part| part.buffer.len()).fold(0, usize::saturating_add),
    };
    if length <= MAX_MESSAGE_BYTES { Ok(length) } else { Err(too_long(length)) }
}

#[cold]
fn too_long(length: usize) -> Error {
    let reason = format_args!("one operation moves under 4 GiB, not {length} bytes; split it");
    Error::new(Code::EMSGSIZE, reason)
}
