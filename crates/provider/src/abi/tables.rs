//! The tables of functions through which C calls an object.

use super::Code;

/// A function that C calls, with the signature that its place in a table has there.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub(crate) struct Function(pub(crate) *const ());

impl Function {
    /// libfabric calls through a table without looking for null. This fits any place that returns
    /// a status: C's callers remove their own arguments, and read an `int` from the same register.
    pub(crate) const UNSUPPORTED: Self = Self(unsupported as *const ());
}

extern "C" fn unsupported() -> isize {
    -Code::ENOSYS.0 as isize
}

tables! {
    ObjectTable = "fi_ops" { close, bind, control, ops_open, tostr, ops_set }
    FabricTable = "fi_ops_fabric" { domain, passive_ep, eq_open, wait_open, trywait, domain2 }
    DomainTable = "fi_ops_domain" {
        av_open, cq_open, endpoint, scalable_ep, cntr_open, poll_open, stx_ctx, srx_ctx, query_atomic,
        query_collective, endpoint2,
    }
    RegistrationTable = "fi_ops_mr" { reg, regv, regattr }
    VectorTable = "fi_ops_av" { insert, insertsvc, insertsym, remove, lookup, straddr, av_set }
    EventQueueTable = "fi_ops_eq" { read, readerr, write, sread, strerror }
    CompletionQueueTable = "fi_ops_cq" { read, readfrom, readerr, sread, sreadfrom, signal, strerror }
    CounterTable = "fi_ops_cntr" { read, readerr, add, set, wait, adderr, seterr }
    EndpointTable = "fi_ops_ep" { cancel, getopt, setopt, tx_ctx, rx_ctx, rx_size_left, tx_size_left }
    ConnectionTable = "fi_ops_cm" {
        setname, getname, getpeer, connect, listen, accept, reject, shutdown, join,
    }
    MessageTable = "fi_ops_msg" { recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata }
    TaggedTable = "fi_ops_tagged" { recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata }
    RmaTable = "fi_ops_rma" { read, readv, readmsg, write, writev, writemsg, inject, writedata, injectdata }
    AtomicTable = "fi_ops_atomic" {
        write, writev, writemsg, inject, readwrite, readwritev, readwritemsg, compwrite, compwritev,
        compwritemsg, writevalid, readwritevalid, compwritevalid,
    }
    CollectiveTable = "fi_ops_collective" {
        barrier, broadcast, alltoall, allreduce, allgather, reduce_scatter, reduce, scatter, gather, msg,
        barrier2,
    }
    SetTable = "fi_ops_av_set" { set_union, intersect, diff, insert, remove, addr }
    ExtensionTable = "fi_huygens_ops" {
        open_file, persist, flush, verify, register_peer, revoke, reserve, switch_bytes, use_topology,
    }
}
