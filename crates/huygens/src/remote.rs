//! A peer's region, and places in it.

use std::ops::RangeBounds;

use huygens_cassini::{Destination, NodeId, PortalIndex, ProcessId};
use huygens_driver::Device;

use crate::descriptor::Traits;
use crate::error::Lift;
use crate::exposure::{READ_INDEX, WRITE_INDEX};
use crate::region::Span;
use crate::{Access, Domain, Error, ErrorKind, RegionDescriptor};

/// A peer's region, which any endpoint of the domain that connected to it can use.
#[derive(Clone, Copy, Debug)]
pub struct RemoteRegion {
    pub(crate) writes: Destination,
    pub(crate) reads: Destination,
    pub(crate) process: ProcessId,
    pub(crate) match_bits: u64,
    pub(crate) base: u64,
    pub(crate) length: u64,
    pub(crate) access: Access,
    pub(crate) traits: Traits,
    /// The incarnation of the domain that connected.
    pub(crate) connected_by: u64,
}

/// An offset in a [`RemoteRegion`], at which an operation starts.
#[derive(Clone, Copy, Debug)]
pub struct RemotePlace<'region> {
    pub(crate) region: &'region RemoteRegion,
    pub(crate) offset: u64,
}

/// Part of a [`RemoteRegion`], to be flushed or verified. `&RemoteRegion` converts to all of it.
#[derive(Clone, Copy, Debug)]
pub struct RemoteRange<'region> {
    pub(crate) region: &'region RemoteRegion,
    pub(crate) span: Span,
}

impl Domain {
    /// Makes a peer's region usable from this domain. It sends nothing, so a peer that is not
    /// there is found out by the first operation.
    ///
    /// # Errors
    /// If the descriptor is impossible, or its domain is on a fabric that this one is not.
    pub fn connect(&self, descriptor: &RegionDescriptor) -> Result<RemoteRegion, Error> {
        self.check_process()?;
        descriptor.check()?;
        let RegionDescriptor { address, base, length, access, traits, .. } = *descriptor;
        self.0.host.network.connect(address.node, &address.route).lift()?;
        let connected_by = self.0.address.incarnation;
        Ok(RemoteRegion {
            writes: address.destination(WRITE_INDEX),
            reads: address.destination(READ_INDEX),
            process: address.process,
            match_bits: descriptor.match_bits(),
            base,
            length,
            access,
            traits,
            connected_by,
        })
    }
}

impl RemoteRegion {
    /// Its size in bytes.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The place `offset` bytes into it, in either mode of registration.
    #[inline]
    pub fn at(&self, offset: u64) -> RemotePlace<'_> {
        RemotePlace { region: self, offset }
    }

    /// The place that has this address: in basic mode a virtual address of the region's owner, and
    /// in scalable mode an offset.
    ///
    /// # Errors
    /// If it lies before the region. One that lies after it fails the operation.
    #[inline(always)]
    pub fn at_address(&self, address: u64) -> Result<RemotePlace<'_>, Error> {
        let base = self.base;
        address.checked_sub(base).map(|offset| self.at(offset)).ok_or_else(
            #[cold]
            #[inline(never)]
            move || {
                let message = format_args!(
                    "address {address:#x} lies before the remote region, which starts at {base:#x}"
                );
                Error::new(ErrorKind::OutOfBounds, message)
            },
        )
    }

    /// Part of it.
    pub fn range(&self, range: impl RangeBounds<u64>) -> RemoteRange<'_> {
        let span = Span::from_bounds(
            range.start_bound().cloned(),
            range.end_bound().cloned(),
            self.length,
        );
        RemoteRange { region: self, span }
    }

    #[inline]
    pub(crate) fn node(&self) -> NodeId {
        self.writes.address.node()
    }

    /// The same for every connection to one region, and for no other region.
    pub(crate) fn identity(&self) -> (u64, NodeId) {
        (self.match_bits, self.node())
    }

    /// How commands name a portal of its domain.
    pub(crate) fn destination(&self, index: PortalIndex) -> Destination {
        Destination::unicast(self.node(), self.process, index, Device::PROCESS_BITS)
    }
}

impl<'region> RemotePlace<'region> {
    /// How far into its region it is.
    pub fn offset(self) -> u64 {
        self.offset
    }

    /// The `length` bytes that start here.
    pub fn range(self, length: u64) -> RemoteRange<'region> {
        RemoteRange { region: self.region, span: Span::new(self.offset, length) }
    }

    /// All from here to the end of the region, which only its target need know.
    pub fn onwards(self) -> RemoteRange<'region> {
        self.region.range(self.offset..)
    }
}

impl<'region> From<&'region RemoteRegion> for RemoteRange<'region> {
    fn from(region: &'region RemoteRegion) -> Self {
        region.range(..)
    }
}
