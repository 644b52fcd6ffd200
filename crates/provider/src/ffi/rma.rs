//! `fi_rma`.

use std::ffi::c_void;

use super::buffer::{Descriptor, part, parts, with_parts};
use super::object::Handle;
use super::{array, posted, required};
use crate::abi::{Context, FabricAddress, Flags, IoVector, RmaMessage, RmaTable};
use crate::endpoint::{Endpoint, Request, Target};
use crate::error::{Error, Result};
use crate::region::{Part, length_of};

pub(super) const TABLE: &RmaTable = table!(RmaTable {
    read,
    readv: read_vectors,
    readmsg: read_message,
    write,
    writev: write_vectors,
    writemsg: write_message,
    inject,
    writedata: write_data,
    injectdata: inject_data,
});

extern "C" fn read(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    descriptor: Descriptor,
    peer: FabricAddress,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    let target = Target { address, key };
    let request = Request::plain(peer, context);
    // SAFETY: libfabric's contract.
    posted(|| this.read(&[unsafe { part(start, length, descriptor) }?], target, request))
}

extern "C" fn read_vectors(
    this: Handle<Endpoint>,
    vectors: *const IoVector,
    descriptors: *const *mut c_void,
    count: usize,
    peer: FabricAddress,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    let target = Target { address, key };
    let request = Request::plain(peer, context);
    // SAFETY: libfabric's contract.
    posted(|| this.read(&unsafe { parts(vectors, descriptors, count) }?, target, request))
}

extern "C" fn read_message(
    this: Handle<Endpoint>,
    message: Option<&RmaMessage>,
    flags: Flags,
) -> isize {
    posted(|| {
        unpack(
            message,
            flags,
            #[inline(always)]
            |parts, target, request| this.read(parts, target, request),
        )
    })
}

extern "C" fn write(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    descriptor: Descriptor,
    peer: FabricAddress,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    let target = Target { address, key };
    let request = Request::plain(peer, context);
    // SAFETY: libfabric's contract.
    posted(|| this.write(&[unsafe { part(start, length, descriptor) }?], target, request))
}

extern "C" fn write_vectors(
    this: Handle<Endpoint>,
    vectors: *const IoVector,
    descriptors: *const *mut c_void,
    count: usize,
    peer: FabricAddress,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    let target = Target { address, key };
    let request = Request::plain(peer, context);
    // SAFETY: libfabric's contract.
    posted(|| this.write(&unsafe { parts(vectors, descriptors, count) }?, target, request))
}

extern "C" fn write_message(
    this: Handle<Endpoint>,
    message: Option<&RmaMessage>,
    flags: Flags,
) -> isize {
    posted(|| {
        unpack(
            message,
            flags,
            #[inline(always)]
            |parts, target, request| this.write(parts, target, request),
        )
    })
}

extern "C" fn inject(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    peer: FabricAddress,
    address: u64,
    key: u64,
) -> isize {
    let target = Target { address, key };
    let request = Request::inject(peer);
    // SAFETY: libfabric's contract.
    posted(|| this.write(&[unsafe { part(start, length, None) }?], target, request))
}

extern "C" fn write_data(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    descriptor: Descriptor,
    data: u64,
    peer: FabricAddress,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    let target = Target { address, key };
    let request = Request::plain(peer, context).with_data(data);
    // SAFETY: libfabric's contract.
    posted(|| this.write(&[unsafe { part(start, length, descriptor) }?], target, request))
}

extern "C" fn inject_data(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    data: u64,
    peer: FabricAddress,
    address: u64,
    key: u64,
) -> isize {
    let target = Target { address, key };
    let request = Request::inject(peer).with_data(data);
    // SAFETY: libfabric's contract.
    posted(|| this.write(&[unsafe { part(start, length, None) }?], target, request))
}

#[inline(always)]
fn unpack(
    message: Option<&RmaMessage>,
    flags: Flags,
    post: impl FnOnce(&[Part<'_>], Target, Request) -> Result,
) -> Result {
    let message = required(message, "msg")?;
    // SAFETY: libfabric's contract.
    let remote = unsafe { array(message.rma_iov, message.rma_iov_count, "rma_iov") }?;
    let remote = match *remote {
        [remote] => Some(remote),
        _ => None,
    };
    // SAFETY: libfabric's contract.
    unsafe {
        with_parts(
            message.msg_iov,
            message.desc,
            message.iov_count,
            #[inline(always)]
            |parts| match remote {
                Some(remote) if remote.len >= length_of(parts)? => {
                    let request =
                        Request::flagged(message.addr, message.context, flags, message.data);
                    post(parts, Target { address: remote.addr, key: remote.key }, request)
                }
                _ => Err(Error::invalid(
                    "give one remote range, as long as the local buffers together",
                )),
            },
        )
    }
}
