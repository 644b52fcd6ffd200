//! `fi_mr`.

use std::ffi::c_int;
use std::sync::Arc;

use super::object::{AnyHandle, Class, Handle, close};
use super::{Buffer, Out, array, caller, required, status};
use crate::abi::{
    Code, Command, Context, Fid, FidRegion, Flags, IoVector, ObjectClass, ObjectTable,
    RegionAttributes,
};
use crate::counter::Counter;
use crate::domain::Domain;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::region::{MemoryRegion, Wish};

impl Class for MemoryRegion {
    type Header = FidRegion;
    const CLASS: ObjectClass = ObjectClass::MR;
    const OPERATIONS: &ObjectTable =
        table!(ObjectTable { close: close::<MemoryRegion>, bind, control });

    fn header(fid: Fid) -> FidRegion {
        FidRegion { fid, ..FidRegion::default() }
    }

    /// Nothing keeps a region for longer than a call.
    fn close(_: &Arc<Self>) -> Result {
        Ok(())
    }
}

/// Gives C a region, whose descriptor is its own handle.
pub(super) fn hand_out(
    out: Out<'_, Handle<MemoryRegion>>,
    context: Context,
    make: impl FnOnce() -> Result<Arc<MemoryRegion>>,
) -> Result {
    let region = Handle::open(out, context, make)?;
    let (object, key) = (region.as_ptr(), region.key);
    // SAFETY: it has just been made, and its caller has not got it yet.
    let header = unsafe { &mut (*object).header };
    (header.mem_desc, header.key) = (object.cast(), key);
    Ok(())
}

pub(super) extern "C" fn register(
    domain: Handle<Domain>,
    iov_base: *mut u8,
    iov_len: usize,
    access: Flags,
    offset: u64,
    key: u64,
    flags: Flags,
    out: Out<'_, Handle<MemoryRegion>>,
    context: Context,
) -> c_int {
    let vector = IoVector { iov_base, iov_len };
    register_vectors(domain, &raw const vector, 1, access, offset, key, flags, out, context)
}

pub(super) extern "C" fn register_vectors(
    domain: Handle<Domain>,
    mr_iov: *const IoVector,
    iov_count: usize,
    access: Flags,
    offset: u64,
    requested_key: u64,
    flags: Flags,
    out: Out<'_, Handle<MemoryRegion>>,
    context: Context,
) -> c_int {
    let rest = RegionAttributes::default();
    let attributes =
        RegionAttributes { mr_iov, iov_count, access, offset, requested_key, context, ..rest };
    register_with(domain, Some(&attributes), flags, out)
}

pub(super) extern "C" fn register_with(
    domain: Handle<Domain>,
    attributes: Option<&RegionAttributes>,
    flags: Flags,
    out: Out<'_, Handle<MemoryRegion>>,
) -> c_int {
    status(|| {
        let attributes = required(attributes, "attr")?;
        flags.only(Flags::RMA_EVENT | Flags::RMA_PMEM, "registering memory")?;
        let (vector, wish) = read_attributes(attributes)?;
        // SAFETY: libfabric's contract.
        let buffer = unsafe { Buffer::new(vector.iov_base, vector.iov_len) }?;
        hand_out(out, attributes.context, || {
            if flags.contains(Flags::RMA_PMEM) {
                let addresses = buffer.address()..buffer.address().saturating_add(buffer.len());
                MemoryRegion::register_persistent(&domain, addresses, &wish)
            } else {
                MemoryRegion::register(&domain, buffer, &wish)
            }
        })
    })
}

/// `attributes` must be a caller's.
pub(super) fn read_attributes(attributes: &RegionAttributes) -> Result<(IoVector, Wish)> {
    if attributes.iov_count != 1 || attributes.offset != 0 || attributes.auth_key_size != 0 {
        return Err(Error::invalid("a region is one buffer, with no offset and no auth_key"));
    }
    if attributes.iface != 0 {
        return Err(Error::new(Code::ENOSYS, "only FI_HMEM_SYSTEM memory can be registered"));
    }
    // SAFETY: libfabric's contract.
    let vector = unsafe { array(attributes.mr_iov, 1, "mr_iov") }?[0];
    let (uses, key) = (attributes.access, attributes.requested_key);
    Ok((vector, Wish { uses, key, caller: caller::describe() }))
}

/// A region is its whole domain's, so binding it to an endpoint changes nothing.
extern "C" fn bind(this: Handle<MemoryRegion>, other: Option<AnyHandle>, flags: Flags) -> c_int {
    status(|| {
        let other = required(other, "the object to bind")?;
        match (other.downcast::<Counter>(), other.downcast::<Endpoint>()) {
            (Some(counter), _) => this.bind(&counter, flags),
            (_, Some(_)) => Ok(()),
            _ => Err(Error::invalid("a region binds only to a counter or an endpoint")),
        }
    })
}

/// It is enabled from the start.
extern "C" fn control(_: Handle<MemoryRegion>, command: Command) -> c_int {
    if command == Command::ENABLE { 0 } else { -Code::ENOSYS.0 }
}
