//! `fi_av_set`, and joining one.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;

use super::object::{AnyHandle, Class, Handle, close};
use super::{Out, array, required, status};
use crate::abi::{
    Code, Context, EventEntry, FabricAddress, Fid, FidGroup, FidSet, Flags, ObjectClass,
    ObjectTable, SetAttributes, SetTable,
};
use crate::addresses::AddressVector;
use crate::collective::AddressSet;
use crate::endpoint::{Endpoint, Membership};
use crate::error::{Error, Result};

/// What `fi_av_set_addr` gives, for a join's parent. Only a set's own members take part in joining
/// it, so the parent is of no account.
const PARENT: FabricAddress = FabricAddress(1 << 61);

impl Class for AddressSet {
    type Header = FidSet;
    const CLASS: ObjectClass = ObjectClass::AV_SET;
    const OPERATIONS: &ObjectTable = table!(ObjectTable { close: close::<AddressSet> });

    fn header(fid: Fid) -> FidSet {
        let ops = table!(SetTable {
            set_union: unite,
            intersect,
            diff: subtract,
            insert,
            remove,
            addr: address,
        });
        FidSet { fid, ops }
    }
}

impl Class for Membership {
    type Header = FidGroup;
    const CLASS: ObjectClass = ObjectClass::MC;
    const OPERATIONS: &ObjectTable = table!(ObjectTable { close: close::<Membership> });

    fn header(fid: Fid) -> FidGroup {
        FidGroup { fid, fi_addr: FabricAddress::NONE }
    }
}

pub(super) extern "C" fn open(
    vector: Handle<AddressVector>,
    attributes: Option<&SetAttributes>,
    out: Out<'_, Handle<AddressSet>>,
    context: Context,
) -> c_int {
    status(|| {
        let attributes = required(attributes, "attr")?;
        // SAFETY: libfabric's contract.
        let key = unsafe { array(attributes.comm_key, attributes.comm_key_size, "comm_key") }?;
        let make = || AddressSet::new(vector.share(), attributes, key).map(Arc::new);
        Handle::open(out, context, make).map(drop)
    })
}

pub(super) fn set_of(handle: Option<AnyHandle>) -> Result<Handle<AddressSet>> {
    let set = required(handle, "the set")?.downcast();
    set.ok_or_else(|| Error::invalid("that is not one of this provider's address vector sets"))
}

extern "C" fn unite(this: Handle<AddressSet>, other: Option<AnyHandle>) -> c_int {
    status(|| this.unite(&set_of(other)?.share()))
}

extern "C" fn intersect(this: Handle<AddressSet>, other: Option<AnyHandle>) -> c_int {
    status(|| this.intersect(&set_of(other)?.share()))
}

extern "C" fn subtract(this: Handle<AddressSet>, other: Option<AnyHandle>) -> c_int {
    status(|| this.subtract(&set_of(other)?.share()))
}

extern "C" fn insert(this: Handle<AddressSet>, address: FabricAddress) -> c_int {
    status(|| this.insert(address))
}

extern "C" fn remove(this: Handle<AddressSet>, address: FabricAddress) -> c_int {
    status(|| this.remove(address))
}

extern "C" fn address(_: Handle<AddressSet>, out: Out<'_, FabricAddress>) -> c_int {
    status(|| {
        required(out, "coll_addr")?.write(PARENT);
        Ok(())
    })
}

/// With `FI_COLLECTIVE`, `address` is an `fi_collective_addr`, which starts with the set.
pub(super) extern "C" fn join(
    endpoint: Handle<Endpoint>,
    address: *const Option<AnyHandle>,
    flags: Flags,
    out: Out<'_, Handle<Membership>>,
    context: Context,
) -> c_int {
    status(|| {
        let known = Flags::COLLECTIVE | Flags::SEND | Flags::RECV;
        if !flags.only(known, "a join")?.contains(Flags::COLLECTIVE) {
            return Err(Error::new(Code::ENOSYS, "there is no multicast; use fi_join_collective"));
        }
        // SAFETY: libfabric's contract.
        let set = set_of(unsafe { array(address, 1, "addr") }?[0])?;
        // The event names the handle, which must therefore exist first. C gets it only on success.
        let out = required(out, "the place for the new group")?;
        let make = || Ok(Arc::new(Membership::new(endpoint.share())));
        let this = Handle::open(Some(&mut MaybeUninit::uninit()), context, make)?;
        // SAFETY: it has just been made, and its caller has not got it yet.
        unsafe { (*this.as_ptr()).header.fi_addr = this.address };
        let event = EventEntry { fid: this.as_ptr().expose_provenance(), context, data: 0 };
        this.join(&set, event).inspect_err(|_| {
            close(this);
        })?;
        out.write(this);
        Ok(())
    })
}
