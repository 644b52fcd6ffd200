//! `fi_atomic`. No descriptor is needed, since the CPU copies operands and results.

use std::ffi::{c_int, c_void};

use super::object::Handle;
use super::{Buffer, Out, array, posted_on, required, status};
use crate::abi::{
    AtomicAttributes, AtomicMessage, AtomicTable, Code, Context, Datatype, ElementVector,
    FabricAddress, Flags, Operator,
};
use crate::domain::Domain;
use crate::endpoint::{AtomicCall, Endpoint, Family, Request, Target, element_bytes};
use crate::error::{Error, Result};

pub(super) const TABLE: &AtomicTable = table!(AtomicTable {
    write: apply,
    writev: apply_vectors,
    writemsg: apply_message,
    inject,
    readwrite: fetch,
    readwritev: fetch_vectors,
    readwritemsg: fetch_message,
    compwrite: compare,
    compwritev: compare_vectors,
    compwritemsg: compare_message,
    writevalid: can_apply,
    readwritevalid: can_fetch,
    compwritevalid: can_compare,
});

type Unused = *const c_void;

/// An array of buffers, and its length.
type Vectors = (*const ElementVector, usize);

/// The local side of an atomic: its operand, and then by its family a result and a comparand.
#[derive(Clone, Copy)]
struct Operands {
    datatype: Datatype,
    operator: Operator,
    operand: Vectors,
    result: Option<Vectors>,
    compare: Option<Vectors>,
}

impl Operands {
    fn new(datatype: Datatype, operator: Operator, operand: Vectors) -> Self {
        Self { datatype, operator, operand, result: None, compare: None }
    }

    #[inline(never)]
    fn post(self, endpoint: &Endpoint, target: Target, request: Request) -> Result {
        self.post_inline(endpoint, target, request)
    }

    #[inline(always)]
    fn post_inline(self, endpoint: &Endpoint, target: Target, request: Request) -> Result {
        let Self { datatype, operator, operand, result, compare } = self;
        let family = match (result, compare) {
            (None, _) => Family::Plain,
            (_, None) => Family::Fetch,
            _ => Family::Compare,
        };
        let bytes = element_bytes(family, datatype, operator).ok_or_else(|| {
            Error::new(Code::EOPNOTSUPP, "the NIC cannot do that atomic; ask fi_query_atomic")
        })?;
        let element = |(vectors, count): Vectors| {
            // SAFETY: these are only ever made of a caller's arguments, under libfabric's contract.
            match *unsafe { array(vectors, count, "an atomic's buffers") }? {
                // SAFETY: the same.
                [ElementVector { addr, count: 1 }] => unsafe { Buffer::new(addr, bytes) },
                _ => Err(Error::new(Code::EMSGSIZE, "an atomic is on exactly one element")),
            }
        };
        let operand = (operator != Operator::ATOMIC_READ).then(|| element(operand)).transpose()?;
        let (compare, result) =
            (compare.map(element).transpose()?, result.map(element).transpose()?);
        let call = AtomicCall { datatype, operator, bytes, operand, compare, result };
        endpoint.atomic(&call, target, request)
    }
}

#[inline]
fn post_message(
    endpoint: &Endpoint,
    message: Option<&AtomicMessage>,
    (result, compare): (Option<Vectors>, Option<Vectors>),
    flags: Flags,
) -> Result {
    let message = required(message, "msg")?;
    // SAFETY: libfabric's contract.
    let &[remote] = (unsafe { array(message.rma_iov, message.rma_iov_count, "rma_iov") })? else {
        return Err(Error::invalid("an atomic has one remote range"));
    };
    let operands =
        Operands::new(message.datatype, message.op, (message.msg_iov, message.iov_count));
    let request = Request::flagged(message.addr, message.context, flags, message.data);
    let target = Target { address: remote.addr, key: remote.key };
    Operands { result, compare, ..operands }.post(endpoint, target, request)
}

extern "C" fn apply(
    this: Handle<Endpoint>,
    addr: *mut u8,
    count: usize,
    _: Unused,
    peer: FabricAddress,
    address: u64,
    key: u64,
    datatype: Datatype,
    operator: Operator,
    context: Context,
) -> isize {
    let operand = ElementVector { addr, count };
    let operands = Operands::new(datatype, operator, (&raw const operand, 1));
    posted_on(&this, || {
        operands.post(&this, Target { address, key }, Request::plain(peer, context))
    })
}

extern "C" fn apply_vectors(
    this: Handle<Endpoint>,
    vectors: *const ElementVector,
    _: Unused,
    count: usize,
    peer: FabricAddress,
    address: u64,
    key: u64,
    datatype: Datatype,
    operator: Operator,
    context: Context,
) -> isize {
    let operands = Operands::new(datatype, operator, (vectors, count));
    posted_on(&this, || {
        operands.post(&this, Target { address, key }, Request::plain(peer, context))
    })
}

extern "C" fn apply_message(
    this: Handle<Endpoint>,
    message: Option<&AtomicMessage>,
    flags: Flags,
) -> isize {
    posted_on(&this, || post_message(&this, message, (None, None), flags))
}

extern "C" fn inject(
    this: Handle<Endpoint>,
    addr: *mut u8,
    count: usize,
    peer: FabricAddress,
    address: u64,
    key: u64,
    datatype: Datatype,
    operator: Operator,
) -> isize {
    let operand = ElementVector { addr, count };
    let operands = Operands::new(datatype, operator, (&raw const operand, 1));
    posted_on(&this, || operands.post(&this, Target { address, key }, Request::inject(peer)))
}

extern "C" fn fetch(
    this: Handle<Endpoint>,
    operand: *mut u8,
    count: usize,
    _: Unused,
    result: *mut u8,
    _: Unused,
    peer: FabricAddress,
    address: u64,
    key: u64,
    datatype: Datatype,
    operator: Operator,
    context: Context,
) -> isize {
    let [operand, result] = [operand, result].map(|addr| ElementVector { addr, count });
    let operands = Operands::new(datatype, operator, (&raw const operand, 1));
    let operands = Operands { result: Some((&raw const result, 1)), ..operands };
    let (target, request) = (Target { address, key }, Request::plain(peer, context));
    posted_on(&this, || match (datatype, operator) {
        // The commonest by far is compiled for itself, which spares it the tables.
        (Datatype::UINT64, Operator::SUM) => {
            let sum = Operands {
                datatype: Datatype::UINT64,
                operator: Operator::SUM,
                compare: None,
                ..operands
            };
            Operands { result: Some((&raw const result, 1)), ..sum }
                .post_inline(&this, target, request)
        }
        _ => operands.post(&this, target, request),
    })
}

extern "C" fn fetch_vectors(
    this: Handle<Endpoint>,
    vectors: *const ElementVector,
    _: Unused,
    count: usize,
    results: *const ElementVector,
    _: Unused,
    result_count: usize,
    peer: FabricAddress,
    address: u64,
    key: u64,
    datatype: Datatype,
    operator: Operator,
    context: Context,
) -> isize {
    let operands = Operands::new(datatype, operator, (vectors, count));
    let operands = Operands { result: Some((results, result_count)), ..operands };
    posted_on(&this, || {
        operands.post(&this, Target { address, key }, Request::plain(peer, context))
    })
}

extern "C" fn fetch_message(
    this: Handle<Endpoint>,
    message: Option<&AtomicMessage>,
    results: *const ElementVector,
    _: Unused,
    result_count: usize,
    flags: Flags,
) -> isize {
    posted_on(&this, || post_message(&this, message, (Some((results, result_count)), None), flags))
}

extern "C" fn compare(
    this: Handle<Endpoint>,
    operand: *mut u8,
    count: usize,
    _: Unused,
    compare: *mut u8,
    _: Unused,
    result: *mut u8,
    _: Unused,
    peer: FabricAddress,
    address: u64,
    key: u64,
    datatype: Datatype,
    operator: Operator,
    context: Context,
) -> isize {
    let vectors = [operand, compare, result].map(|addr| ElementVector { addr, count });
    let [operand, compare, result] = vectors.each_ref().map(|it| (std::ptr::from_ref(it), 1));
    let operands =
        Operands { datatype, operator, operand, result: Some(result), compare: Some(compare) };
    posted_on(&this, || {
        operands.post(&this, Target { address, key }, Request::plain(peer, context))
    })
}

extern "C" fn compare_vectors(
    this: Handle<Endpoint>,
    vectors: *const ElementVector,
    _: Unused,
    count: usize,
    compares: *const ElementVector,
    _: Unused,
    compare_count: usize,
    results: *const ElementVector,
    _: Unused,
    result_count: usize,
    peer: FabricAddress,
    address: u64,
    key: u64,
    datatype: Datatype,
    operator: Operator,
    context: Context,
) -> isize {
    let (result, compare) = (Some((results, result_count)), Some((compares, compare_count)));
    let operands = Operands { datatype, operator, operand: (vectors, count), result, compare };
    posted_on(&this, || {
        operands.post(&this, Target { address, key }, Request::plain(peer, context))
    })
}

extern "C" fn compare_message(
    this: Handle<Endpoint>,
    message: Option<&AtomicMessage>,
    compares: *const ElementVector,
    _: Unused,
    compare_count: usize,
    results: *const ElementVector,
    _: Unused,
    result_count: usize,
    flags: Flags,
) -> isize {
    let others = (Some((results, result_count)), Some((compares, compare_count)));
    posted_on(&this, || post_message(&this, message, others, flags))
}

fn attributes(family: Family, datatype: Datatype, operator: Operator) -> Result<AtomicAttributes> {
    let size = element_bytes(family, datatype, operator).ok_or(Error::routine(Code::EOPNOTSUPP))?;
    Ok(AtomicAttributes { count: 1, size })
}

fn can(family: Family, datatype: Datatype, operator: Operator, count: Out<'_, usize>) -> c_int {
    status(|| {
        required(count, "count")?.write(attributes(family, datatype, operator)?.count);
        Ok(())
    })
}

extern "C" fn can_apply(
    _: Unused,
    datatype: Datatype,
    operator: Operator,
    count: Out<'_, usize>,
) -> c_int {
    can(Family::Plain, datatype, operator, count)
}

extern "C" fn can_fetch(
    _: Unused,
    datatype: Datatype,
    operator: Operator,
    count: Out<'_, usize>,
) -> c_int {
    can(Family::Fetch, datatype, operator, count)
}

extern "C" fn can_compare(
    _: Unused,
    datatype: Datatype,
    operator: Operator,
    count: Out<'_, usize>,
) -> c_int {
    can(Family::Compare, datatype, operator, count)
}

pub(super) extern "C" fn query(
    _: Handle<Domain>,
    datatype: Datatype,
    operator: Operator,
    out: Out<'_, AtomicAttributes>,
    flags: Flags,
) -> c_int {
    status(|| {
        let family = match flags {
            Flags::FETCH_ATOMIC => Family::Fetch,
            Flags::COMPARE_ATOMIC => Family::Compare,
            _ if flags.is_empty() => Family::Plain,
            _ => return Err(Error::routine(Code::EOPNOTSUPP)),
        };
        required(out, "attr")?.write(attributes(family, datatype, operator)?);
        Ok(())
    })
}
