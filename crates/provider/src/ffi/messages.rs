//! `fi_msg` and `fi_tagged`.

use std::ffi::c_void;

use super::buffer::{Descriptor, part, parts};
use super::object::Handle;
use super::{posted_on, required};
use crate::abi::{
    Context, FabricAddress, Flags, IoVector, Message, MessageTable, TaggedMessage, TaggedTable,
};
use crate::endpoint::{Endpoint, Match, Request};

pub(super) const PLAIN: &MessageTable = table!(MessageTable {
    recv: receive,
    recvv: receive_vectors,
    recvmsg: receive_message,
    send,
    sendv: send_vectors,
    sendmsg: send_message,
    inject,
    senddata: send_data,
    injectdata: inject_data,
});

pub(super) const TAGGED: &TaggedTable = table!(TaggedTable {
    recv: tagged_receive,
    recvv: tagged_receive_vectors,
    recvmsg: tagged_receive_message,
    send: tagged_send,
    sendv: tagged_send_vectors,
    sendmsg: tagged_send_message,
    inject: tagged_inject,
    senddata: tagged_send_data,
    injectdata: tagged_inject_data,
});

extern "C" fn receive(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    descriptor: Descriptor,
    peer: FabricAddress,
    context: Context,
) -> isize {
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        let part = unsafe { part(start, length, descriptor) }?;
        this.receive(&[part], None, Request::plain(peer, context))
    })
}

extern "C" fn receive_vectors(
    this: Handle<Endpoint>,
    vectors: *const IoVector,
    descriptors: *const *mut c_void,
    count: usize,
    peer: FabricAddress,
    context: Context,
) -> isize {
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        let parts = unsafe { parts(vectors, descriptors, count) }?;
        this.receive(&parts, None, Request::plain(peer, context))
    })
}

extern "C" fn receive_message(
    this: Handle<Endpoint>,
    message: Option<&Message>,
    flags: Flags,
) -> isize {
    posted_on(&this, || {
        let message = required(message, "msg")?;
        let request = Request::flagged(message.addr, message.context, flags, message.data);
        // SAFETY: libfabric's contract.
        this.receive(
            &unsafe { parts(message.msg_iov, message.desc, message.iov_count) }?,
            None,
            request,
        )
    })
}

extern "C" fn send(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    descriptor: Descriptor,
    peer: FabricAddress,
    context: Context,
) -> isize {
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        let part = unsafe { part(start, length, descriptor) }?;
        this.send(&[part], None, Request::plain(peer, context))
    })
}

extern "C" fn send_vectors(
    this: Handle<Endpoint>,
    vectors: *const IoVector,
    descriptors: *const *mut c_void,
    count: usize,
    peer: FabricAddress,
    context: Context,
) -> isize {
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        let parts = unsafe { parts(vectors, descriptors, count) }?;
        this.send(&parts, None, Request::plain(peer, context))
    })
}

extern "C" fn send_message(
    this: Handle<Endpoint>,
    message: Option<&Message>,
    flags: Flags,
) -> isize {
    posted_on(&this, || {
        let message = required(message, "msg")?;
        let request = Request::flagged(message.addr, message.context, flags, message.data);
        // SAFETY: libfabric's contract.
        this.send(
            &unsafe { parts(message.msg_iov, message.desc, message.iov_count) }?,
            None,
            request,
        )
    })
}

extern "C" fn inject(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    peer: FabricAddress,
) -> isize {
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        this.send(&[unsafe { part(start, length, None) }?], None, Request::inject(peer))
    })
}

extern "C" fn send_data(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    descriptor: Descriptor,
    data: u64,
    peer: FabricAddress,
    context: Context,
) -> isize {
    let request = Request::plain(peer, context).with_data(data);
    // SAFETY: libfabric's contract.
    posted_on(&this, || this.send(&[unsafe { part(start, length, descriptor) }?], None, request))
}

extern "C" fn inject_data(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    data: u64,
    peer: FabricAddress,
) -> isize {
    let request = Request::inject(peer).with_data(data);
    // SAFETY: libfabric's contract.
    posted_on(&this, || this.send(&[unsafe { part(start, length, None) }?], None, request))
}

extern "C" fn tagged_receive(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    descriptor: Descriptor,
    peer: FabricAddress,
    tag: u64,
    ignored: u64,
    context: Context,
) -> isize {
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        let part = unsafe { part(start, length, descriptor) }?;
        this.receive(&[part], Some(Match { tag, ignored }), Request::plain(peer, context))
    })
}

extern "C" fn tagged_receive_vectors(
    this: Handle<Endpoint>,
    vectors: *const IoVector,
    descriptors: *const *mut c_void,
    count: usize,
    peer: FabricAddress,
    tag: u64,
    ignored: u64,
    context: Context,
) -> isize {
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        let parts = unsafe { parts(vectors, descriptors, count) }?;
        this.receive(&parts, Some(Match { tag, ignored }), Request::plain(peer, context))
    })
}

extern "C" fn tagged_receive_message(
    this: Handle<Endpoint>,
    message: Option<&TaggedMessage>,
    flags: Flags,
) -> isize {
    posted_on(&this, || {
        let message = required(message, "msg")?;
        let request = Request::flagged(message.addr, message.context, flags, message.data);
        let tags = Match { tag: message.tag, ignored: message.ignore };
        // A search has no buffers, whatever the message says.
        let count =
            if flags.intersects(Flags::PEEK | Flags::DISCARD) { 0 } else { message.iov_count };
        // SAFETY: libfabric's contract.
        this.receive(&unsafe { parts(message.msg_iov, message.desc, count) }?, Some(tags), request)
    })
}

extern "C" fn tagged_send(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    descriptor: Descriptor,
    peer: FabricAddress,
    tag: u64,
    context: Context,
) -> isize {
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        let part = unsafe { part(start, length, descriptor) }?;
        this.send(&[part], Some(tag), Request::plain(peer, context))
    })
}

extern "C" fn tagged_send_vectors(
    this: Handle<Endpoint>,
    vectors: *const IoVector,
    descriptors: *const *mut c_void,
    count: usize,
    peer: FabricAddress,
    tag: u64,
    context: Context,
) -> isize {
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        let parts = unsafe { parts(vectors, descriptors, count) }?;
        this.send(&parts, Some(tag), Request::plain(peer, context))
    })
}

extern "C" fn tagged_send_message(
    this: Handle<Endpoint>,
    message: Option<&TaggedMessage>,
    flags: Flags,
) -> isize {
    posted_on(&this, || {
        let message = required(message, "msg")?;
        let request = Request::flagged(message.addr, message.context, flags, message.data);
        // SAFETY: libfabric's contract.
        this.send(
            &unsafe { parts(message.msg_iov, message.desc, message.iov_count) }?,
            Some(message.tag),
            request,
        )
    })
}

extern "C" fn tagged_inject(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    peer: FabricAddress,
    tag: u64,
) -> isize {
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        this.send(&[unsafe { part(start, length, None) }?], Some(tag), Request::inject(peer))
    })
}

extern "C" fn tagged_send_data(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    descriptor: Descriptor,
    data: u64,
    peer: FabricAddress,
    tag: u64,
    context: Context,
) -> isize {
    let request = Request::plain(peer, context).with_data(data);
    posted_on(&this, || {
        // SAFETY: libfabric's contract.
        this.send(&[unsafe { part(start, length, descriptor) }?], Some(tag), request)
    })
}

extern "C" fn tagged_inject_data(
    this: Handle<Endpoint>,
    start: *mut u8,
    length: usize,
    data: u64,
    peer: FabricAddress,
    tag: u64,
) -> isize {
    let request = Request::inject(peer).with_data(data);
    // SAFETY: libfabric's contract.
    posted_on(&this, || this.send(&[unsafe { part(start, length, None) }?], Some(tag), request))
}
