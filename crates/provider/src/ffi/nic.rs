//! The `fid_nic` in an `fi_info`, which libfabric copies, prints and frees by calling us.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use super::{Out, copy_text_out, required, status};
use crate::abi::{
    BusAttributes, BusType, Code, Command, DeviceAttributes, Fid, FidNic, LinkAttributes,
    ObjectClass, ObjectTable,
};
use crate::error::Error;
use crate::nic::{NETWORK_TYPE, Nic, PACKET_BYTES};
use crate::offer::NAME;

/// The header points to the attributes, and they to the strings of `nic`.
#[repr(C)]
struct Object {
    header: FidNic,
    device: DeviceAttributes,
    bus: BusAttributes,
    link: LinkAttributes,
    nic: Nic,
}

pub(super) fn allocate(nic: Nic) -> *mut FidNic {
    let ops = table!(ObjectTable { close, control, tostr: describe });
    let fid = Fid { fclass: ObjectClass::NIC, ops, ..Fid::default() };
    let bus_type = if nic.pci.is_some() { BusType::PCI } else { BusType::UNSPEC };
    let object = Box::into_raw(Box::new(Object {
        header: FidNic::default(),
        device: DeviceAttributes::default(),
        bus: BusAttributes { bus_type, attr: nic.pci.unwrap_or_default() },
        link: LinkAttributes {
            address: ptr::null(),
            mtu: PACKET_BYTES,
            speed: nic.bits_per_second,
            state: nic.link,
            network_type: NETWORK_TYPE.as_ptr(),
        },
        nic,
    }));
    // SAFETY: it has just been made, and stays where it is until `close`.
    unsafe {
        let (nic, text) =
            (&(*object).nic, |it: Option<&CStr>| it.map_or(ptr::null(), CStr::as_ptr));
        (*object).device = DeviceAttributes {
            name: nic.name.as_ptr(),
            device_id: text(nic.device_id.as_deref()),
            vendor_id: text(nic.vendor_id.as_deref()),
            driver: NAME.as_ptr(),
            ..DeviceAttributes::default()
        };
        (*object).header = FidNic {
            fid,
            device_attr: &raw mut (*object).device,
            bus_attr: &raw mut (*object).bus,
            link_attr: &raw mut (*object).link,
            prov_attr: ptr::null_mut(),
        };
    }
    object.cast()
}

extern "C" fn close(this: *mut Object) -> c_int {
    // SAFETY: `allocate` made it from a box, and libfabric closes it once.
    drop(unsafe { Box::from_raw(this) });
    0
}

extern "C" fn control(this: &Object, command: Command, copy: Out<'_, *mut FidNic>) -> c_int {
    status(|| {
        if command != Command::DUP {
            return Err(Error::routine(Code::ENOSYS));
        }
        required(copy, "the place for the copy")?.write(allocate(this.nic.clone()));
        Ok(())
    })
}

/// Appends to the text that is there.
extern "C" fn describe(this: &Object, text: *mut c_char, room: usize) -> c_int {
    status(|| {
        // SAFETY: libfabric passes a string in a buffer of `room` bytes.
        unsafe {
            let used = nix::libc::strnlen(text, room);
            copy_text_out(this.nic.to_string().as_bytes(), text.add(used), room - used);
        }
        Ok(())
    })
}
