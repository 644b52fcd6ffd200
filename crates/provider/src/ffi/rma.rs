//! `fi_rma`.

use std::ffi::c_void;

use super::buffer::{Descriptor, part, parts, with_parts};
use super::object::Handle;
use super::{array, posted_on, required};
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
    posted_on(&this, || this.read(&[unsafe { part(start, length, descriptor) }?], target, request))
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
    posted_on(&this, || this.read(&unsafe { parts(vectors, descriptors, count) }?, target, request))
}

extern "C" fn read_message(
    this: Handle<Endpoint>,
    message: Option<&RmaMessage>,
    flags: Flags,
) -> isize {
    posted_on(&this, || {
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
    posted_on(&this, || this.write(&[unsafe { part(start, length, descriptor) }?], target, request))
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
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        this.write(&unsafe { parts(vectors, descriptors, count) }?, target, request)
    })
}

extern "C" fn write_message(
    this: Handle<Endpoint>,
    message: Option<&RmaMessage>,
    flags: Flags,
) -> isize {
    posted_on(&this, || {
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
    posted_on(&this, || this.write(&[unsafe { part(start, length, None) }?], target, request))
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
    posted_on(&this, || this.write(&[unsafe { part(start, length, descriptor) }?], target, request))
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
    posted_on(&this, || this.write(&[unsafe { part(start, length, None) }?], target, request))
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

#[cfg(test)]
mod tests {
    use std::mem::MaybeUninit;
    use std::sync::Arc;
    use std::time::{Duration, Instant};

    use super::super::object::close;
    use super::*;
    use crate::abi::Code;
    use crate::endpoint::tests::{enabled, parts, region};

    #[test]
    fn a_call_that_is_refused_starts_the_writes_that_waited_for_it() {
        let (endpoint, _queue, own) = enabled();
        let (window, target) = (region(&endpoint, 1), Target { address: 0, key: 1 });
        let (mut place, share) = (MaybeUninit::uninit(), || Ok(Arc::clone(&endpoint)));
        let handle = Handle::open(Some(&mut place), Context::default(), share).unwrap();
        let first = Request::flagged(own, Context(1), Flags::MORE | Flags::DELIVERY_COMPLETE, 0);
        endpoint.write(&parts(), target, first).unwrap();
        assert_eq!(write_message(handle, None, Flags::empty()), -Code::EINVAL.0 as isize);

        let deadline = Instant::now() + Duration::from_secs(10);
        while window.region.load_u64(0).unwrap() == 0 {
            assert!(Instant::now() < deadline, "the write never started");
            endpoint.domain.nic.progress().unwrap();
        }
        assert_eq!(close(handle), 0);
    }
}
