//! What a caller can ask of a region.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;

use huygens_bus::{Caller, DmaAccess, Label, Platform, Signal};

use crate::descriptor::Traits;
use crate::{Access, Error, PersistentMemory, RemoteKey};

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
    pub(crate) mode: Mode,
    is_read_only: bool,
    name: Cow<'static, str>,
    caller: Option<String>,
    is_relaxed: bool,
    pub(crate) is_internal: bool,
    pub(crate) counter: Option<crate::Counter>,
    /// What the memory is part of, if it is persistent.
    pub(crate) storage: Option<PersistentMemory>,
    /// Raised whenever a chain's atomic write has been made.
    pub(crate) watcher: Option<Arc<Signal>>,
}

/// Where a region's key comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mode {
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

    /// Makes it basic, with a [key](crate::Region::locating_key) that lets a peer do without the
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
    /// [`Region::count`](crate::Region::count) tells the kinds apart.
    pub fn counted_by(self, counter: &crate::Counter) -> Self {
        Self { counter: Some(counter.clone()), ..self }
    }

    /// What [findings](crate::Domain::findings) call the region.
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

    pub(crate) fn traits(&self) -> Traits {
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
