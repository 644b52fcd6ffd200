//! What no C program can bring about, or see.

use std::mem::MaybeUninit;

use super::*;
use crate::abi::{CompletionQueueAttributes, CounterAttributes, FabricAddress};
use crate::addresses::AddressVector;
use crate::completion_queue::CompletionQueue;
use crate::counter::Counter;
use crate::ffi::Buffer;
use crate::region::{MemoryRegion, Part, Wish};

fn endpoint() -> Arc<Endpoint> {
    let terms = Terms { device: "sim".parse().ok(), ..Terms::default() }.offer().unwrap();
    let domain = Arc::new(Domain::open(Arc::default(), &terms).unwrap());
    Arc::new(Endpoint::new(domain, &terms).unwrap())
}

/// An endpoint with one queue, and its own address.
pub(crate) fn enabled() -> (Arc<Endpoint>, Arc<CompletionQueue>, FabricAddress) {
    let endpoint = endpoint();
    let domain = || Arc::clone(&endpoint.domain);
    let queue = CompletionQueue::new(domain(), &CompletionQueueAttributes::default());
    let (queue, addresses) = (Arc::new(queue.unwrap()), Arc::new(AddressVector::new(domain())));
    let own = addresses.insert(endpoint.name().unwrap()).unwrap();
    endpoint.bind(Binding::Addresses(addresses), Flags::empty()).unwrap();
    endpoint.bind(Binding::Completions(Arc::clone(&queue)), Flags::SEND | Flags::RECV).unwrap();
    endpoint.enable().unwrap();
    (endpoint, queue, own)
}

fn counter(endpoint: &Endpoint) -> Arc<Counter> {
    Arc::new(Counter::new(Arc::clone(&endpoint.domain), &CounterAttributes::default()).unwrap())
}

pub(crate) fn region(endpoint: &Endpoint, key: u64) -> Arc<MemoryRegion> {
    let wish = Wish { uses: Flags::REMOTE_READ | Flags::REMOTE_WRITE, key, caller: String::new() };
    MemoryRegion::register(&endpoint.domain, Buffer::leaked(&[0; 8]), &wish).unwrap()
}

pub(crate) fn parts() -> [Part<'static>; 1] {
    [Part { buffer: Buffer::leaked(&[1; 8]), region: None }]
}

#[test]
fn an_operation_that_ends_after_it_was_failed_does_not_end_another() {
    let (endpoint, queue, own) = enabled();
    let (_region, target) = (region(&endpoint, 1), Target { address: 0, key: 1 });
    let tags = |tag| Some(Match { tag, ignored: 0 });
    endpoint.write(&parts(), target, Request::plain(own, Context(1))).unwrap();
    endpoint.receive(&parts(), tags(1), Request::plain(own, Context(2))).unwrap();
    for _ in 0..2 {
        endpoint.active.lock().as_mut().unwrap().fail_all(&Error::routine(Code::EIO));
    }
    let failed = std::iter::from_fn(|| Some(queue.read_failure().ok()?.0.op_context));
    assert_eq!(failed.collect::<Vec<_>>(), [Context(1), Context(2)]);

    for context in [3, 4] {
        endpoint.receive(&parts(), tags(2), Request::plain(own, Context(context))).unwrap();
    }
    endpoint.send(&parts(), Some(1), Request::inject(own)).unwrap();
    let mut room = [MaybeUninit::uninit(); 4];
    let patience = Some(std::time::Duration::from_millis(50));
    let outcome = queue.read_blocking(&mut Reader::new(&queue, &mut room, &mut []), patience);
    assert!(outcome.is_err_and(|error| error.is_again()), "no message has their tag");
    endpoint.close();
}

#[test]
fn a_refused_binding_leaves_nothing_bound() {
    let endpoint = endpoint();
    let [first, second] = [(); 2].map(|()| counter(&endpoint));
    let bind = |counter, flags| endpoint.bind(Binding::Counter(Arc::clone(counter)), flags);
    bind(&first, Flags::RECV).unwrap();
    assert!(bind(&second, Flags::SEND | Flags::RECV).is_err());
    bind(&first, Flags::SEND).unwrap();

    // The later region rules out counting writes, and reads too, since those include its fetches.
    let [free, taken] = [1, 2].map(|key| region(&endpoint, key));
    taken.bind(&first, Flags::REMOTE_WRITE).unwrap();
    assert!(bind(&second, Flags::WRITE | Flags::REMOTE_READ).is_err());
    assert_eq!(Arc::strong_count(&second), 1);
    drop(taken);
    bind(&second, Flags::WRITE | Flags::REMOTE_READ).unwrap();

    assert!(free.bind(&first, Flags::REMOTE_WRITE).is_err(), "its fetches are counted now");
    bind(&first, Flags::REMOTE_WRITE).unwrap();
}

#[test]
fn an_address_that_is_used_again_leads_to_its_new_peer() {
    let ((endpoint, _, address), other) = (enabled(), endpoint());
    let mut active = endpoint.active.lock();
    let directory = &mut active.as_mut().unwrap().addresses;
    let old = directory.destination(address).unwrap().peer;
    directory.vector.remove(address).unwrap();
    assert!(directory.destination(address).is_err());
    assert_eq!(directory.vector.insert(other.name().unwrap()).unwrap(), address);
    assert_ne!(directory.destination(address).unwrap().peer, old);
    drop(active);
    endpoint.close();
}
