//! Counters, and the operations that they set off.

use std::time::Duration;

use huygens::{
    Access, Count, ErrorKind, Incoming, Operation, Outgoing, Registration, RemoteKey, Selector,
};

use crate::messages::messengers;
use crate::rig::{PATIENCE, Pair, assert_holds, pattern};

crate::cases![
    counters_count_operations_at_both_ends_and_failures_apart,
    an_arrival_triggers_a_put_back_and_dropping_the_endpoint_discards_the_rest,
    counters_count_messages,
];

fn counters_count_operations_at_both_ends_and_failures_apart(pair: &Pair) {
    let (here, there) = (pair.initiator.counter().unwrap(), pair.target.counter().unwrap());
    let counted = Registration::new(Access::REMOTE_READ | Access::REMOTE_WRITE).counted_by(&there);
    let (window, remote) = pair.connected(pair.target.allocate(9000, counted).unwrap());
    let wrong = pair.initiator.connect(&window.descriptor().with_key(RemoteKey(1))).unwrap();
    let (source, sink, mut endpoint) =
        (pair.buffer(&pattern(8000, 1)), pair.buffer(&[0; 8]), pair.endpoint());
    for operation in [
        Operation::put(&source, remote.at(0)),
        Operation::get(&sink, remote.at(8000)),
        Operation::atomic_write(1, remote.at(8800)),
        Operation::put(&source, wrong.at(0)),
    ] {
        endpoint.post(operation.quiet().counted_by(&here)).unwrap();
    }
    assert_eq!(here.wait(4, PATIENCE).unwrap(), Count { successes: 3, failures: 1 });
    assert_eq!(there.wait(3, PATIENCE).unwrap(), Count { successes: 3, failures: 0 });
    here.set(Count { successes: 1 << 40, failures: 0 }).unwrap();
    here.add(2).unwrap();
    assert_eq!(here.read().unwrap(), Count { successes: (1 << 40) + 2, failures: 0 });
    assert_eq!(there.wait(4, Duration::from_millis(1)).unwrap_err().kind(), ErrorKind::TimedOut);
    let flush = Operation::flush(&remote).counted_by(&here);
    assert_eq!(endpoint.post(flush).unwrap_err().kind(), ErrorKind::InvalidInput);
}

fn an_arrival_triggers_a_put_back_and_dropping_the_endpoint_discards_the_rest(pair: &Pair) {
    let (arrived, returned) = (pair.target.counter().unwrap(), pair.initiator.counter().unwrap());
    let writable = |counter| Registration::new(Access::REMOTE_WRITE).counted_by(counter);
    let (relay, remote) = pair.connected(pair.target.allocate(5000, writable(&arrived)).unwrap());
    let home = pair.initiator.allocate(5000, writable(&returned)).unwrap();
    let (way_back, mut relaying) =
        (pair.target.connect(&home.descriptor()).unwrap(), pair.target.endpoint().unwrap());
    let put_back = Operation::put(&relay, way_back.at(0));
    let id = relaying.post(put_back.after(&arrived, 1)).unwrap();
    relaying.post(put_back.after(&arrived, 2)).unwrap();
    let mut other = pair.target.endpoint().unwrap();
    assert_eq!(
        other.post(put_back.after(&arrived, 3)).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );

    pair.endpoint().put(&pair.buffer(&pattern(5000, 2)), remote.at(0)).unwrap();
    returned.wait(1, PATIENCE).unwrap();
    assert_holds(&home, &pattern(5000, 2));
    assert_eq!(relaying.wait(PATIENCE).unwrap().unwrap().id, id);
    drop(relaying);
    // It may get the dropped endpoint's queue, on which a leftover would then fire.
    other.post(put_back.after(&arrived, 3)).unwrap();
    arrived.add(2).unwrap();
    other.wait(PATIENCE).unwrap().unwrap().result.unwrap();
    assert_eq!(returned.read().unwrap().successes, 2);
}

fn counters_count_messages(pair: &Pair) {
    let (sender, receiver, peer) = messengers(pair);
    let (sent, arrived) = (pair.initiator.counter().unwrap(), pair.target.counter().unwrap());
    let (source, sink) =
        (pair.buffer(&pattern(20_000, 3)), pair.target.allocate(20_008, Access::NONE).unwrap());
    receiver
        .post_receive(Incoming::new(&sink, Selector::plain()).multiple(1).counted_by(&arrived))
        .unwrap();
    for length in [8, 20_000] {
        sender
            .post_send(Outgoing::new(source.slice(..length), peer).quiet().counted_by(&sent))
            .unwrap();
    }
    assert_eq!(arrived.wait(2, PATIENCE).unwrap(), Count { successes: 2, failures: 0 });
    assert_holds(&sink, &[pattern(8, 3), pattern(20_000, 3)].concat());
    assert_eq!(sent.wait(2, PATIENCE).unwrap(), Count { successes: 2, failures: 0 });
}
