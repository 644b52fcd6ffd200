//! Making regions: what a caller can ask of one, and where its memory comes from.

use std::borrow::Cow;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::Arc;

use huygens_bus::{Caller, DmaAccess, Label, Memory, PAGE_BYTES, Platform, Signal};
use huygens_objects::Mapping;

use crate::agent::Subject;
use crate::control::Listing;
use crate::descriptor::Traits;
use crate::error::Lift;
use crate::{
    Access, Domain, Error, LocatingKey, PersistentMemory, Region, RegionDescriptor, RemoteKey,
};

/// How memory is to be registered. An [`Access`] converts to one with only rights.
///
/// | Mode | Key | Peers' addresses start at |
/// |---|---|---|
/// | basic, the default | chosen here, and unguessable | the region's virtual address |
/// | basic and [`Self::locatable`] | chosen here, and tells a peer the base | the same |
/// | scalable, by [`Self::key`] | the caller's | 0 |
///
/// ```
/// use huygens::{Access, Domain, RegionDescriptor, Registration, RemoteKey};
///
/// let (domain, key) = (Domain::open()?, RemoteKey(7));
/// let halo = domain.allocate(4096, Registration::new(Access::REMOTE_WRITE).key(key).name("halo"))?;
///
/// // A peer needs only the domain's address, and the key that both have agreed on.
/// let remote = domain.connect(&RegionDescriptor::scalable(domain.address(), key))?;
/// domain.endpoint()?.atomic_write(42, remote.at(8))?;
/// assert_eq!(halo.load_u64(8)?, 42);
/// # Ok::<(), huygens::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Registration {
    pub(crate) access: Access,
    mode: Mode,
    is_read_only: bool,
    name: Cow<'static, str>,
    caller: Option<String>,
    is_relaxed: bool,
    is_internal: bool,
    counter: Option<crate::Counter>,
    /// What the memory is part of, if it is persistent.
    pub(crate) storage: Option<PersistentMemory>,
    /// Raised whenever a chain's atomic write has been made.
    pub(crate) watcher: Option<Arc<Signal>>,
}

/// Where a region's key comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Basic,
    Locatable,
    Scalable(RemoteKey),
}

impl Registration {
    /// A basic registration that gives peers these rights.
    pub fn new(access: Access) -> Self {
        Self { access, ..Self::default() }
    }

    /// Makes it scalable, under this key. No other open region of the domain that gives rights may
    /// have it.
    pub fn key(self, key: RemoteKey) -> Self {
        Self { mode: Mode::Scalable(key), ..self }
    }

    /// Makes it basic, with a [key](Region::locating_key) that lets a peer do without the
    /// descriptor. That key is easier to guess: of 57 random bits, it loses as many as the region's
    /// size has.
    pub fn locatable(self) -> Self {
        Self { mode: Mode::Locatable, ..self }
    }

    /// Says that nothing will write the memory through the region, which memory that is mapped
    /// read-only needs. The region can be the source of puts and of peers' gets.
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// Lets peers' puts become visible in any order, which is faster on some hosts. Only a flush
    /// then orders a put before a later write. A [chain](crate::Operation::chain) has one built in.
    pub fn relaxed_ordering(self) -> Self {
        Self { is_relaxed: true, ..self }
    }

    /// Has `counter` count each access of a peer's, once its data has moved. A flush is one too.
    /// [`Region::count`] tells the kinds apart.
    pub fn counted_by(self, counter: &crate::Counter) -> Self {
        Self { counter: Some(counter.clone()), ..self }
    }

    /// What [findings](Domain::findings) call the region.
    pub fn name(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Whom findings name as having registered it, in place of the line of Rust that does. It is
    /// for bindings, whose own line would tell their users nothing.
    pub fn caller(self, caller: impl Into<String>) -> Self {
        Self { caller: Some(caller.into()), ..self }
    }

    /// Makes it the library's own, which hooks do not see.
    pub(crate) fn internal(self) -> Self {
        Self { is_internal: true, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.is_read_only && self.access.contains(Access::REMOTE_WRITE) {
            return Err(Error::invalid(
                "a read-only region cannot give REMOTE_WRITE; leave out one or the other",
            ));
        }
        if self.access.contains(Access::REMOTE_PERSIST) && self.storage.is_none() {
            return Err(Error::invalid(
                "ordinary memory cannot give REMOTE_PERSIST; register a file or device DAX with register_persistent",
            ));
        }
        Ok(())
    }

    fn traits(&self) -> Traits {
        let platform = self.storage.as_ref().map(PersistentMemory::platform);
        Traits { is_steered: platform == Some(Platform::Steered), is_relaxed: self.is_relaxed }
    }

    pub(crate) fn dma_access(&self) -> DmaAccess {
        if self.is_read_only { DmaAccess::Read } else { DmaAccess::ReadWrite }
    }

    pub(crate) fn label(&self, line: &'static Location<'static>) -> Label {
        let caller = self.caller.clone().map_or(Caller::Source(line), Caller::Foreign);
        Label { name: self.name.clone(), caller }
    }
}

impl From<Access> for Registration {
    fn from(access: Access) -> Self {
        Self::new(access)
    }
}

impl Domain {
    /// Makes a region of fresh zeroed memory, aligned to a page.
    ///
    /// # Errors
    /// If the registration is not valid or its key is in use, or the host or the NIC has no room.
    #[track_caller]
    pub fn allocate(&self, bytes: usize, how: impl Into<Registration>) -> Result<Region, Error> {
        self.make_region(self.0.nic.allocate_memory(bytes).lift()?, &how.into())
    }

    /// Makes a region that takes over `bytes`, and frees them with it. Whether an atomic on it
    /// is aligned depends on where the allocator put them.
    ///
    /// # Errors
    /// As [`Self::allocate`].
    #[track_caller]
    pub fn register(
        &self,
        bytes: impl Into<Box<[u8]>>,
        how: impl Into<Registration>,
    ) -> Result<Region, Error> {
        self.make_region(bytes.into().into(), &how.into())
    }

    /// Makes a region of memory that the caller goes on owning. It may have any alignment.
    ///
    /// # Errors
    /// As [`Self::allocate`], and if the kernel will not pin the memory.
    ///
    /// # Safety
    /// The range must stay valid for reads, and for writes unless the registration is
    /// [read-only](Registration::read_only), until the region has been dropped and every operation
    /// or message posted with it has completed, or its endpoint or every clone of its messenger has
    /// been dropped. Forgetting either makes that forever. No Rust reference to a part of the range
    /// may be live while the NIC, a receive or the region's methods write that part, and no mutable
    /// one while they read it.
    #[expect(unsafe_code, reason = "passes the caller's promise on to the seam")]
    #[track_caller]
    pub unsafe fn register_raw(
        &self,
        start: NonNull<u8>,
        bytes: usize,
        how: impl Into<Registration>,
    ) -> Result<Region, Error> {
        // SAFETY: the region, and the operations posted with it, hold the only handles.
        self.make_region(unsafe { Memory::from_raw(start, bytes) }, &how.into())
    }

    /// Makes a region with a mapping of its own.
    #[track_caller]
    pub(crate) fn make_region(&self, memory: Memory, how: &Registration) -> Result<Region, Error> {
        let base = memory.address();
        self.region_on(self.map(memory, how)?, base, how)
    }

    /// Checks a registration, and maps memory for it.
    #[track_caller]
    pub(crate) fn map(&self, mut memory: Memory, how: &Registration) -> Result<Placement, Error> {
        how.check()?;
        if memory.is_empty() {
            // Its address may lie in no page at all, and a mapping has at least one.
            memory = self.0.nic.allocate_memory(0).lift()?;
        }
        let caller = Location::caller();
        memory.set_label(how.label(caller));
        let mapping = Arc::new(self.map_with_room(&memory, how.dma_access())?);
        let pinned = if memory.is_peer() { 0 } else { memory.covering_bytes(PAGE_BYTES as u64) };
        let listing = self.list(&memory, pinned as usize, how, caller);
        Ok(Placement { mapping, memory, _listing: listing })
    }

    /// Gives mapped memory a key and rights, which are the region's own even where its mapping is
    /// shared. In basic mode, peers know the first byte by `virtual_address`.
    pub(crate) fn region_on(
        &self,
        placement: Placement,
        virtual_address: u64,
        how: &Registration,
    ) -> Result<Region, Error> {
        let (address, length) = (self.address(), placement.memory.len() as u64);
        let (key, base) = match how.mode {
            Mode::Basic => {
                (RemoteKey::unguessable(self.0.host.scheduler.random()), virtual_address)
            }
            Mode::Locatable => (self.draw_locatable_key(length), virtual_address),
            Mode::Scalable(key) => (key, 0),
        };
        let locating_key =
            (how.mode == Mode::Locatable).then(|| LocatingKey::of(key, base)).transpose()?;
        let (access, traits) = (how.access, how.traits());
        let descriptor = RegionDescriptor { address, key, base, length, access, traits };
        let service = if access.intersects(Access::SERVED_BY_AGENT) {
            let (storage, watcher) = (how.storage.clone(), how.watcher.clone());
            Some((
                self.agent()?,
                Subject { memory: placement.memory.clone(), storage, access, watcher },
            ))
        } else {
            None
        };
        let counter = how.counter.as_ref().map(|counter| counter.for_use_in(self)).transpose()?;
        let exposure = (!access.is_empty())
            .then(|| self.0.portal.expose(&placement, &descriptor, service, counter))
            .transpose()?;
        let mut region = Region::new(self, placement, descriptor, exposure, how.dma_access());
        region.locating_key = locating_key;
        if !how.is_internal {
            self.report_region(&region);
        }
        Ok(region)
    }

    /// A large region has few enough random bits to meet another's key.
    fn draw_locatable_key(&self, length: u64) -> RemoteKey {
        let draw = || LocatingKey::draw(self.0.host.scheduler.random(), length);
        Some(draw()).filter(|&key| !self.0.portal.has_key(key)).unwrap_or_else(draw)
    }
}

/// A region's bytes, and the mapping that holds them and perhaps more.
#[derive(Debug)]
pub(crate) struct Placement {
    pub(crate) mapping: Arc<Mapping>,
    /// Lies within the mapping's memory.
    pub(crate) memory: Memory,
    pub(crate) _listing: Option<Listing>,
}

impl Placement {
    /// How the NIC names the first byte.
    #[inline]
    pub(crate) fn address(&self) -> huygens_cassini::NicAddress {
        self.mapping.address().offset(self.memory.address() - self.mapping.memory().address())
    }
}
