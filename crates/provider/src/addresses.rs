//! Endpoints' names, and address vectors. A vector of either type hands out indices.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use huygens::{Address, Peer, Port, RemoteDomain};

use crate::abi::FabricAddress;
use crate::domain::Domain;
use crate::error::{Error, Result};

/// `FI_NAME_MAX`, for which MPI libraries have room. They also need all names to be equally long.
pub(crate) const NAME_BYTES: usize = 64;

/// What `fi_getname` gives: a port, the length of a domain's address, that address, and zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Name(pub(crate) [u8; NAME_BYTES]);

impl Name {
    pub(crate) fn new(address: &Address, port: u8) -> Result<Self> {
        let (address, mut name) = (address.to_bytes(), [0; NAME_BYTES]);
        name[..2].copy_from_slice(&[port, address.len() as u8]);
        let room = name[2..].get_mut(..address.len());
        room.ok_or_else(|| Error::invalid("this device's address is too long for libfabric"))?
            .copy_from_slice(&address);
        Ok(Self(name))
    }

    pub(crate) fn parts(&self) -> Result<(Address, Port)> {
        let [port, length, ref rest @ ..] = self.0;
        let address = Address::from_bytes(rest.get(..length.into()).unwrap_or_default())?;
        Ok((address, Port::new(port)))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            Ok((address, port)) => write!(formatter, "{address}, {port}"),
            Err(_) => formatter.write_str("not a name from this provider"),
        }
    }
}

/// How to reach an endpoint with a message, and its domain's regions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Destination {
    pub(crate) peer: Peer,
    pub(crate) domain: RemoteDomain,
}

#[derive(Debug)]
pub(crate) struct AddressVector {
    table: RwLock<Table>,
    removals: AtomicU64,
    pub(crate) domain: Arc<Domain>,
}

#[derive(Debug, Default)]
struct Table {
    entries: Vec<Option<(Destination, Name)>>,
    /// libfabric has the lowest reused first.
    free: BTreeSet<FabricAddress>,
    /// A name may have been inserted more than once.
    by_peer: BTreeSet<(Peer, FabricAddress)>,
}

impl AddressVector {
    pub(crate) fn new(domain: Arc<Domain>) -> Self {
        Self { table: RwLock::default(), removals: 0.into(), domain }
    }

    pub(crate) fn insert(&self, name: Name) -> Result<FabricAddress> {
        let ((address, port), nic) = (name.parts()?, &self.domain.nic);
        let (peer, domain) = (nic.peer(&address, port)?, nic.connect_domain(&address)?);
        let mut table = self.write();
        let index = table.free.pop_first().unwrap_or_else(|| {
            table.entries.push(None);
            FabricAddress(table.entries.len() as u64 - 1)
        });
        table.entries[index.0 as usize] = Some((Destination { peer, domain }, name));
        table.by_peer.insert((peer, index));
        Ok(index)
    }

    pub(crate) fn remove(&self, index: FabricAddress) -> Result {
        let mut table = self.write();
        let entry = table.entries.get_mut(index.0 as usize).and_then(Option::take);
        let (destination, _) = entry.ok_or_else(|| unknown(index))?;
        table.by_peer.remove(&(destination.peer, index));
        table.free.insert(index);
        self.removals.fetch_add(1, Release);
        Ok(())
    }

    /// Until this changes, no address that is in use comes to mean something else.
    #[inline]
    pub(crate) fn removals(&self) -> u64 {
        self.removals.load(Acquire)
    }

    #[inline(never)]
    pub(crate) fn destination(&self, index: FabricAddress) -> Result<Destination> {
        self.read().entry(index).map(|entry| entry.0)
    }

    pub(crate) fn name(&self, index: FabricAddress) -> Result<Name> {
        self.read().entry(index).map(|entry| entry.1)
    }

    /// Those in use, in rising order.
    pub(crate) fn indices(&self) -> Vec<FabricAddress> {
        let table = self.read();
        let entries = (0..).map(FabricAddress).zip(&table.entries);
        entries.filter_map(|(index, entry)| entry.as_ref().map(|_| index)).collect()
    }

    pub(crate) fn index_of(&self, peer: Peer) -> FabricAddress {
        let its = (peer, FabricAddress(0))..(peer, FabricAddress::NONE);
        self.read().by_peer.range(its).next().map_or(FabricAddress::NONE, |found| found.1)
    }

    #[inline]
    fn read(&self) -> RwLockReadGuard<'_, Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    #[inline]
    fn entry(&self, index: FabricAddress) -> Result<&(Destination, Name)> {
        self.entries.get(index.0 as usize).and_then(Option::as_ref).ok_or_else(|| unknown(index))
    }
}

#[cold]
fn unknown(FabricAddress(index): FabricAddress) -> Error {
    Error::invalid(format_args!("the address vector has no address {index:#x}; insert it first"))
}
