//! `fi_collective`. No descriptor is needed, since the CPU copies inputs and results.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use huygens::Collective;

use super::object::Handle;
use super::{Buffer, array, posted_on, required, status};
use crate::abi::{
    AtomicAttributes, Code, CollectiveAttributes, CollectiveKind, CollectiveMessage,
    CollectiveTable, Context, Datatype, ElementVector, FabricAddress, Flags, Operator,
};
use crate::collective::{CollectiveCall, Shape};
use crate::domain::Domain;
use crate::endpoint::{Endpoint, Request};
use crate::error::{Error, Result};

pub(super) const TABLE: &CollectiveTable = table!(CollectiveTable {
    barrier,
    barrier2: barrier_with_flags,
    broadcast,
    alltoall: all_to_all,
    allreduce,
    allgather,
    reduce_scatter,
    reduce,
    scatter,
    gather,
    msg: message,
});

type Unused = *const c_void;

/// Those of any collective, as a caller has given them.
#[derive(Clone, Copy)]
struct Arguments {
    kind: CollectiveKind,
    input: *mut u8,
    result: *mut u8,
    count: usize,
    /// How many elements the input and the result have room for, if the caller has said.
    rooms: [usize; 2],
    datatype: Datatype,
    operator: Operator,
    group: FabricAddress,
    root: FabricAddress,
    flags: Flags,
    context: Context,
}

impl Arguments {
    fn new(kind: CollectiveKind, group: FabricAddress, flags: Flags, context: Context) -> Self {
        Self {
            kind,
            input: null_mut(),
            result: null_mut(),
            count: 0,
            rooms: [usize::MAX; 2],
            datatype: Datatype::VOID,
            operator: Operator::NOOP,
            group,
            root: FabricAddress::NONE,
            flags,
            context,
        }
    }

    /// The endpoint's defaults can ask for a completion too.
    fn post_with_defaults(self, endpoint: &Endpoint) -> isize {
        posted_on(endpoint, || {
            let flags = self.flags | endpoint.defaults(Flags::SEND)? & Flags::COMPLETION;
            Self { flags, ..self }.post(endpoint)
        })
    }

    fn post(self, endpoint: &Endpoint) -> Result {
        let shape = Shape::of(&endpoint.domain, self.kind, self.datatype, self.operator)?;
        let buffer = |start, room: usize, bytes| {
            if bytes > room.saturating_mul(shape.element_bytes()) {
                let reason = format_args!("the collective needs a buffer of {bytes} bytes");
                return Err(Error::new(Code::EMSGSIZE, reason));
            }
            // SAFETY: by libfabric's contract, a buffer is as long as its collective needs.
            unsafe { Buffer::new(start, bytes) }
        };
        let call = CollectiveCall {
            shape,
            count: self.count,
            input: &|bytes| buffer(self.input, self.rooms[0], bytes),
            result: &|bytes| buffer(self.result, self.rooms[1], bytes),
        };
        let request = Request::flagged(self.group, self.context, self.flags - Flags::COLLECTIVE, 0);
        endpoint.collective(&call, self.root, request)
    }
}

pub(super) extern "C" fn query(
    domain: Handle<Domain>,
    kind: CollectiveKind,
    attributes: Option<&mut CollectiveAttributes>,
    flags: Flags,
) -> c_int {
    status(|| {
        flags.only(Flags::empty(), "asking about a collective")?;
        let attributes = required(attributes, "attr")?;
        let shape = Shape::of(&domain, kind, attributes.datatype, attributes.op)?;
        attributes.datatype_attr =
            AtomicAttributes { count: shape.max_count(), size: shape.element_bytes() };
        (attributes.max_members, attributes.mode) = (Collective::MAX_MEMBERS, 0);
        Ok(())
    })
}

extern "C" fn barrier(this: Handle<Endpoint>, group: FabricAddress, context: Context) -> isize {
    barrier_with_flags(this, group, Flags::empty(), context)
}

extern "C" fn barrier_with_flags(
    this: Handle<Endpoint>,
    group: FabricAddress,
    flags: Flags,
    context: Context,
) -> isize {
    Arguments::new(CollectiveKind::BARRIER, group, flags, context).post_with_defaults(&this)
}

extern "C" fn broadcast(
    this: Handle<Endpoint>,
    input: *mut u8,
    count: usize,
    _: Unused,
    group: FabricAddress,
    root: FabricAddress,
    datatype: Datatype,
    flags: Flags,
    context: Context,
) -> isize {
    let rest = Arguments::new(CollectiveKind::BROADCAST, group, flags, context);
    Arguments { input, result: input, count, datatype, root, ..rest }.post_with_defaults(&this)
}

extern "C" fn all_to_all(
    this: Handle<Endpoint>,
    input: *mut u8,
    count: usize,
    _: Unused,
    result: *mut u8,
    _: Unused,
    group: FabricAddress,
    datatype: Datatype,
    flags: Flags,
    context: Context,
) -> isize {
    let rest = Arguments::new(CollectiveKind::ALLTOALL, group, flags, context);
    Arguments { input, result, count, datatype, ..rest }.post_with_defaults(&this)
}

extern "C" fn allreduce(
    this: Handle<Endpoint>,
    input: *mut u8,
    count: usize,
    _: Unused,
    result: *mut u8,
    _: Unused,
    group: FabricAddress,
    datatype: Datatype,
    operator: Operator,
    flags: Flags,
    context: Context,
) -> isize {
    let rest = Arguments::new(CollectiveKind::ALLREDUCE, group, flags, context);
    Arguments { input, result, count, datatype, operator, ..rest }.post_with_defaults(&this)
}

extern "C" fn allgather(
    this: Handle<Endpoint>,
    input: *mut u8,
    count: usize,
    _: Unused,
    result: *mut u8,
    _: Unused,
    group: FabricAddress,
    datatype: Datatype,
    flags: Flags,
    context: Context,
) -> isize {
    let rest = Arguments::new(CollectiveKind::ALLGATHER, group, flags, context);
    Arguments { input, result, count, datatype, ..rest }.post_with_defaults(&this)
}

extern "C" fn reduce_scatter(
    this: Handle<Endpoint>,
    input: *mut u8,
    count: usize,
    _: Unused,
    result: *mut u8,
    _: Unused,
    group: FabricAddress,
    datatype: Datatype,
    operator: Operator,
    flags: Flags,
    context: Context,
) -> isize {
    let rest = Arguments::new(CollectiveKind::REDUCE_SCATTER, group, flags, context);
    Arguments { input, result, count, datatype, operator, ..rest }.post_with_defaults(&this)
}

extern "C" fn reduce(
    this: Handle<Endpoint>,
    input: *mut u8,
    count: usize,
    _: Unused,
    result: *mut u8,
    _: Unused,
    group: FabricAddress,
    root: FabricAddress,
    datatype: Datatype,
    operator: Operator,
    flags: Flags,
    context: Context,
) -> isize {
    let rest = Arguments::new(CollectiveKind::REDUCE, group, flags, context);
    Arguments { input, result, count, datatype, operator, root, ..rest }.post_with_defaults(&this)
}

extern "C" fn scatter(
    this: Handle<Endpoint>,
    input: *mut u8,
    count: usize,
    _: Unused,
    result: *mut u8,
    _: Unused,
    group: FabricAddress,
    root: FabricAddress,
    datatype: Datatype,
    flags: Flags,
    context: Context,
) -> isize {
    let rest = Arguments::new(CollectiveKind::SCATTER, group, flags, context);
    Arguments { input, result, count, datatype, root, ..rest }.post_with_defaults(&this)
}

extern "C" fn gather(
    this: Handle<Endpoint>,
    input: *mut u8,
    count: usize,
    _: Unused,
    result: *mut u8,
    _: Unused,
    group: FabricAddress,
    root: FabricAddress,
    datatype: Datatype,
    flags: Flags,
    context: Context,
) -> isize {
    let rest = Arguments::new(CollectiveKind::GATHER, group, flags, context);
    Arguments { input, result, count, datatype, root, ..rest }.post_with_defaults(&this)
}

extern "C" fn message(
    this: Handle<Endpoint>,
    message: Option<&CollectiveMessage>,
    results: *const ElementVector,
    _: Unused,
    result_count: usize,
    flags: Flags,
) -> isize {
    // SAFETY: libfabric's contract.
    let only = |vectors, count| match *unsafe { array(vectors, count, "a collective's buffers") }? {
        [] => Ok(ElementVector::default()),
        [vector] => Ok(vector),
        _ => {
            Err(Error::invalid("a collective has one buffer for its input, and one for its result"))
        }
    };
    posted_on(&this, || {
        let message = required(message, "msg")?;
        let CollectiveMessage { coll: kind, datatype, op: operator, root_addr: root, .. } =
            *message;
        let input = only(message.msg_iov, message.iov_count)?;
        let result =
            if kind == CollectiveKind::BROADCAST { input } else { only(results, result_count)? };
        let count = if kind == CollectiveKind::SCATTER { result.count } else { input.count };
        let rest = Arguments::new(kind, message.coll_addr, flags, message.context);
        let (rooms, input, result) = ([input.count, result.count], input.addr, result.addr);
        Arguments { input, result, count, rooms, datatype, operator, root, ..rest }.post(&this)
    })
}
