//! `fi_av`.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use super::object::{Class, Handle, close};
use super::{Out, array, copy_out, copy_text_out, counted, guard, required, sets, status};
use crate::abi::{
    Code, Context, FabricAddress, Fid, FidVector, Flags, ObjectClass, ObjectTable,
    VectorAttributes, VectorTable, VectorType,
};
use crate::addresses::{AddressVector, NAME_BYTES, Name};
use crate::domain::Domain;
use crate::error::Error;

impl Class for AddressVector {
    type Header = FidVector;
    const CLASS: ObjectClass = ObjectClass::AV;
    const OPERATIONS: &ObjectTable = table!(ObjectTable { close: close::<AddressVector> });

    fn header(fid: Fid) -> FidVector {
        let ops = table!(VectorTable {
            insert,
            remove,
            lookup: look_up,
            straddr: describe,
            av_set: sets::open
        });
        FidVector { fid, ops }
    }
}

pub(super) extern "C" fn open(
    domain: Handle<Domain>,
    attributes: Option<&mut VectorAttributes>,
    out: Out<'_, Handle<AddressVector>>,
    context: Context,
) -> c_int {
    status(|| {
        let attributes = required(attributes, "attr")?;
        if !attributes.name.is_null() {
            return Err(Error::new(Code::ENOSYS, "an address vector cannot be shared by name"));
        }
        attributes.flags.only(Flags::SYMMETRIC, "an address vector")?;
        if attributes.r#type == VectorType::UNSPEC {
            attributes.r#type = VectorType::TABLE;
        }
        Handle::open(out, context, || Ok(Arc::new(AddressVector::new(domain.share())))).map(drop)
    })
}

extern "C" fn insert(
    this: Handle<AddressVector>,
    names: *const Name,
    count: usize,
    indices: *mut FabricAddress,
    flags: Flags,
    codes: *mut Code,
) -> c_int {
    counted(|| {
        flags.only(Flags::MORE | Flags::SYNC_ERR, "inserting addresses")?;
        let mut inserted = 0;
        // SAFETY: by libfabric's contract each array has `count` entries, the last if asked for.
        unsafe {
            for (place, &name) in array(names, count, "addr")?.iter().enumerate() {
                let outcome = guard(|| this.insert(name));
                inserted += usize::from(outcome.is_ok());
                if !indices.is_null() {
                    indices.add(place).write(outcome.unwrap_or(FabricAddress::NONE));
                }
                if flags.contains(Flags::SYNC_ERR) && !codes.is_null() {
                    codes.add(place).write(outcome.err().unwrap_or_default());
                }
            }
        }
        Ok(inserted)
    }) as c_int
}

extern "C" fn remove(
    this: Handle<AddressVector>,
    indices: *const FabricAddress,
    count: usize,
    flags: Flags,
) -> c_int {
    status(|| {
        flags.only(Flags::empty(), "removing addresses")?;
        // SAFETY: libfabric's contract.
        unsafe { array(indices, count, "fi_addr") }?.iter().try_for_each(|&it| this.remove(it))
    })
}

extern "C" fn look_up(
    this: Handle<AddressVector>,
    index: FabricAddress,
    into: *mut u8,
    room: Option<&mut usize>,
) -> c_int {
    status(|| {
        let (name, room) = (this.name(index)?, required(room, "addrlen")?);
        // SAFETY: libfabric's contract.
        unsafe { copy_out(&name.0, into, std::mem::replace(room, NAME_BYTES)) };
        Ok(())
    })
}

extern "C" fn describe(
    _: Handle<AddressVector>,
    name: Option<&Name>,
    into: *mut c_char,
    room: Option<&mut usize>,
) -> *const c_char {
    let describe = || {
        let (text, room) = (required(name, "addr")?.to_string(), required(room, "len")?);
        // SAFETY: libfabric's contract.
        unsafe { copy_text_out(text.as_bytes(), into, std::mem::replace(room, text.len() + 1)) };
        Ok(into.cast_const())
    };
    guard(describe).unwrap_or(std::ptr::null())
}
