//! `fi_fabric` and `fi_domain`.

use std::ffi::c_int;
use std::sync::Arc;

use super::object::{AnyHandle, Class, Handle, close};
use super::{
    Out, addresses, announce, array, atomics, collectives, counter, endpoint, extension, info,
    queues, region, required, status,
};
use crate::abi::{
    Code, Context, DomainTable, FabricAttributes, FabricTable, Fid, FidDomain, FidFabric, Flags,
    Info, ObjectClass, ObjectTable, RegistrationTable,
};
use crate::completion_queue::CompletionQueue;
use crate::counter::Counter;
use crate::domain::{Domain, Fabric};
use crate::error::{Error, Result};
use crate::event_queue::EventQueue;

impl Class for Fabric {
    type Header = FidFabric;
    const CLASS: ObjectClass = ObjectClass::FABRIC;
    const OPERATIONS: &ObjectTable =
        table!(ObjectTable { close: close::<Fabric>, ops_open: extension::open });

    fn header(fid: Fid) -> FidFabric {
        let ops = table!(FabricTable {
            domain: open_domain,
            eq_open: queues::open_event_queue,
            trywait: try_wait,
        });
        FidFabric { fid, ops, api_version: 0 }
    }
}

impl Class for Domain {
    type Header = FidDomain;
    const CLASS: ObjectClass = ObjectClass::DOMAIN;
    const OPERATIONS: &ObjectTable =
        table!(ObjectTable { close: close::<Domain>, bind, ops_open: extension::open });

    fn header(fid: Fid) -> FidDomain {
        let ops = table!(DomainTable {
            av_open: addresses::open,
            cq_open: queues::open_completion_queue,
            endpoint: endpoint::open,
            cntr_open: counter::open,
            query_atomic: atomics::query,
            query_collective: collectives::query,
        });
        let mr = table!(RegistrationTable {
            reg: region::register,
            regv: region::register_vectors,
            regattr: region::register_with,
        });
        FidDomain { fid, ops, mr }
    }
}

pub(super) extern "C" fn open_fabric(
    _attributes: Option<&FabricAttributes>,
    out: Out<'_, Handle<Fabric>>,
    context: Context,
) -> c_int {
    status(|| Handle::open(out, context, || Ok(Arc::default())).map(drop))
}

extern "C" fn open_domain(
    fabric: Handle<Fabric>,
    info: Option<&Info>,
    out: Out<'_, Handle<Domain>>,
    context: Context,
) -> c_int {
    let open = || {
        let domain = Domain::open(fabric.share(), &info::terms_of(info)?);
        domain.map(Arc::new).map_err(announce)
    };
    status(|| Handle::open(out, context, open).map(drop))
}

/// A domain has no events of its own, since nothing that it does is asynchronous.
extern "C" fn bind(_: Handle<Domain>, queue: Option<AnyHandle>, flags: Flags) -> c_int {
    status(|| {
        flags.only(Flags::empty(), "binding a domain")?;
        let queue = required(queue, "the queue")?.downcast::<EventQueue>();
        queue.map(drop).ok_or_else(|| Error::invalid("a domain binds only to an event queue"))
    })
}

extern "C" fn try_wait(
    _: Handle<Fabric>,
    objects: *const Option<AnyHandle>,
    count: c_int,
) -> c_int {
    status(|| {
        // SAFETY: libfabric's contract.
        for &object in unsafe { array(objects, count.try_into().unwrap_or(0), "fids") }? {
            may_sleep(required(object, "a fid")?)?
                .then_some(())
                .ok_or(Error::routine(Code::EAGAIN))?;
        }
        Ok(())
    })
}

fn may_sleep(object: AnyHandle) -> Result<bool> {
    (object.downcast::<CompletionQueue>().map(|queue| queue.may_sleep()))
        .or_else(|| object.downcast::<EventQueue>().map(|queue| queue.may_sleep()))
        .or_else(|| object.downcast::<Counter>().map(|counter| counter.may_sleep()))
        .unwrap_or_else(|| Err(Error::invalid("only our queues and counters can be waited for")))
}
