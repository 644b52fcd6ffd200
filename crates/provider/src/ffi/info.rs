//! `fi_getinfo`, and reading the `fi_info` that a program hands back.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use nix::libc;

use super::host::Host;
use super::{Out, announce, array, nic, required, status};
use crate::abi::{self, Code, DomainAttributes, Flags, Info};
use crate::addresses::{NAME_BYTES, Name};
use crate::error::{Error, Result};
use crate::nic::Nic;
use crate::offer::{NAME, Terms, refusal};
use crate::settings::Settings;

/// Before it, `mr_mode` and error entries had other rules.
const OLDEST_VERSION: u32 = abi::version(1, 5);

pub(super) extern "C" fn get(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    _flags: Flags,
    hints: Option<&Info>,
    out: Out<'_, *mut Info>,
) -> c_int {
    status(|| {
        let out = required(out, "info")?;
        if version < OLDEST_VERSION {
            return Err(refusal("ask for version 1.5 of the interface, or a later one"));
        }
        if !node.is_null() || !service.is_null() || hints.is_some_and(|it| !it.src_addr.is_null()) {
            return Err(refusal("names cannot be chosen or looked up; exchange fi_getname's"));
        }
        let offers = match hints {
            Some(hints) => vec![offer_for(hints)?],
            None => Terms::widest().iter().map(Terms::offer).collect::<Result<_>>()?,
        };
        let destination = hints.map(destination).transpose()?.flatten();
        let default = Settings::of_process().and_then(|it| it.device()).map_err(announce)?;
        let list = offers.iter().try_rfold(ptr::null_mut(), |rest, terms| {
            allocate(
                terms,
                Nic::named(terms.device.as_ref().unwrap_or(&default)),
                destination,
                rest,
            )
        })?;
        out.write(list);
        Ok(())
    })
}

/// What is offered to a program that has this `fi_info` as its hints.
pub(super) fn offer_for(info: &Info) -> Result<Terms> {
    // SAFETY: by libfabric's contract, each part and each name is null or valid.
    let (terms, fabric, device) = unsafe {
        let text = |text: *mut c_char| (!text.is_null()).then(|| CStr::from_ptr(text));
        let terms = Terms {
            capabilities: info.caps,
            address_format: info.addr_format,
            transmit: info.tx_attr.as_ref().copied().unwrap_or_default(),
            receive: info.rx_attr.as_ref().copied().unwrap_or_default(),
            endpoint: info.ep_attr.as_ref().copied().unwrap_or_default(),
            domain: info.domain_attr.as_ref().copied().unwrap_or_default(),
            device: None,
        };
        let device = text(terms.domain.name);
        (terms, info.fabric_attr.as_ref().and_then(|fabric| text(fabric.name)), device)
    };
    if fabric.is_some_and(|fabric| fabric != NAME) {
        return Err(refusal("the only fabric is \"huygens\""));
    }
    let device = device.map(|name| name.to_string_lossy().parse().map_err(refusal)).transpose()?;
    Terms { device, ..terms }.offer()
}

/// Like [`offer_for`], where the program should have had `info` from us.
pub(super) fn terms_of(info: Option<&Info>) -> Result<Terms> {
    offer_for(required(info, "info")?).map_err(|error| Error { code: Code::EINVAL, ..error })
}

fn destination(hints: &Info) -> Result<Option<Name>> {
    if hints.dest_addr.is_null() {
        return Ok(None);
    }
    // SAFETY: libfabric's contract.
    let bytes = unsafe { array(hints.dest_addr, hints.dest_addrlen, "dest_addr") }?;
    let name = bytes.try_into().ok().map(Name).filter(|name| name.parts().is_ok());
    name.map(Some).ok_or_else(|| refusal("dest_addr is not a name from this provider"))
}

/// Puts an entry in front of the list `rest`, or else frees that. All of an entry but its NIC is
/// freed by libfabric, with `free`.
fn allocate(
    terms: &Terms,
    nic: Nic,
    destination: Option<Name>,
    rest: *mut Info,
) -> Result<*mut Info> {
    let (host, no_memory) = (Host::get()?, Error::routine(Code::ENOMEM));
    // SAFETY: libfabric gives a zeroed `fi_info` with all its parts, each at least as long as ours.
    unsafe {
        let Some(info) = (host.duplicate_info)(ptr::null()).as_mut() else {
            (host.free_info)(rest);
            return Err(no_memory);
        };
        info.next = rest;
        let (device, fabric) = (libc::strdup(nic.name.as_ptr()), libc::strdup(NAME.as_ptr()));
        info.caps = terms.capabilities;
        info.tx_attr.write(terms.transmit);
        info.rx_attr.write(terms.receive);
        info.ep_attr.write(terms.endpoint);
        info.domain_attr.write(DomainAttributes { name: device, ..terms.domain });
        (*info.fabric_attr).name = fabric;
        info.nic = nic::allocate(nic);
        if let Some(Name(name)) = destination {
            info.dest_addr = libc::malloc(NAME_BYTES).cast();
            info.dest_addrlen = super::copy_out(&name, info.dest_addr, NAME_BYTES);
        }
        if device.is_null() || fabric.is_null() || destination.is_some() && info.dest_addr.is_null()
        {
            (host.free_info)(info);
            return Err(no_memory);
        }
        Ok(info)
    }
}
