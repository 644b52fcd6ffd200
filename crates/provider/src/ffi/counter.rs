//! `fi_cntr`.

use std::ffi::c_int;
use std::sync::Arc;

use super::object::{Class, Handle, close};
use super::{Out, guard, queues, required, status, timeout};
use crate::abi::{
    Command, Context, CounterAttributes, CounterTable, Fid, FidCounter, ObjectClass, ObjectTable,
};
use crate::counter::{Counter, Tally};
use crate::domain::Domain;

impl Class for Counter {
    type Header = FidCounter;
    const CLASS: ObjectClass = ObjectClass::CNTR;
    const OPERATIONS: &ObjectTable = table!(ObjectTable { close: close::<Counter>, control });

    fn header(fid: Fid) -> FidCounter {
        let ops = table!(CounterTable {
            read: read::<false>,
            readerr: read::<true>,
            add: add::<false>,
            adderr: add::<true>,
            set: set::<false>,
            seterr: set::<true>,
            wait,
        });
        FidCounter { fid, ops }
    }
}

const fn tally(is_of_failures: bool) -> Tally {
    if is_of_failures { Tally::Failures } else { Tally::Successes }
}

pub(super) extern "C" fn open(
    domain: Handle<Domain>,
    attributes: Option<&CounterAttributes>,
    out: Out<'_, Handle<Counter>>,
    context: Context,
) -> c_int {
    let open = || Counter::new(domain.share(), required(attributes, "attr")?).map(Arc::new);
    status(|| Handle::open(out, context, open).map(drop))
}

extern "C" fn control(this: Handle<Counter>, command: Command, out: Out<'_, c_int>) -> c_int {
    status(|| queues::control(&this.waiter, command, out))
}

/// It cannot return a status, so a device that has failed reads as no successes and one failure.
extern "C" fn read<const FAILURES: bool>(this: Handle<Counter>) -> u64 {
    guard(|| this.read(tally(FAILURES))).unwrap_or(FAILURES.into())
}

extern "C" fn add<const FAILURES: bool>(this: Handle<Counter>, amount: u64) -> c_int {
    this.add(tally(FAILURES), amount);
    0
}

extern "C" fn set<const FAILURES: bool>(this: Handle<Counter>, value: u64) -> c_int {
    status(|| this.set(tally(FAILURES), value))
}

extern "C" fn wait(this: Handle<Counter>, threshold: u64, milliseconds: c_int) -> c_int {
    status(|| this.wait(threshold, timeout(milliseconds)))
}
