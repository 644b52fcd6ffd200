//! After a long run of messages a messenger does without interrupts. They must still move.

use std::ptr::NonNull;

use huygens::{ErrorKind, Incoming, Outgoing, Selector};

use super::{LONG, Party, SETTLE, Two, body, contents, received};

/// More than it takes, and than an event queue holds.
const RUN: u64 = 3000;

/// Two that have just been through such a run, in which both only polled.
fn busy_two() -> Two {
    let two = Two::new();
    let sink = two.receiver.room(8);
    let polled = |party: &Party| {
        (0..100_000).find_map(|_| party.messenger.poll().unwrap()).unwrap().result.unwrap();
    };
    for number in 0..RUN {
        two.receiver.messenger.post_receive(Incoming::new(&sink, Selector::plain())).unwrap();
        two.sender.messenger.post_send(Outgoing::inject(&body(number, 8), two.peer)).unwrap();
        polled(&two.receiver);
        polled(&two.sender);
        assert_eq!(contents(&sink), body(number, 8));
    }
    two
}

#[test]
fn a_receive_that_is_posted_and_then_left_alone_gets_its_message() {
    let Two { sender, receiver, peer, cluster } = &mut busy_two();
    let (sink, counter) = (receiver.room(8), receiver.domain.counter().unwrap());
    let incoming = Incoming::new(&sink, Selector::plain()).counted_by(&counter);
    receiver.messenger.post_receive(incoming).unwrap();
    sender.messenger.post_send(Outgoing::inject(&body(1, 8), *peer)).unwrap();
    cluster.run_for(SETTLE / 50);
    assert_eq!(counter.read().unwrap().successes, 0, "or it has had an interrupt");
    cluster.run_for(SETTLE);
    assert_eq!((contents(&sink), counter.read().unwrap().successes), (body(1, 8), 1));
}

#[test]
fn a_flood_moves_between_two_that_have_stopped_polling() {
    let Two { sender, receiver, peer, cluster } = &mut busy_two();
    let (source, counter) = (sender.holding(&body(1, 4096)), sender.domain.counter().unwrap());
    for _ in 0..1000 {
        sender.messenger.post_send(Outgoing::new(&source, *peer).counted_by(&counter)).unwrap();
    }
    cluster.run_for(10 * SETTLE);
    assert_eq!(counter.read().unwrap().successes, 1000);
    assert!(receiver.messenger.unexpected_bytes().unwrap() >= 1000 * 4096);
}

#[test]
fn one_that_goes_to_sleep_hears_of_the_next_message_at_once() {
    let Two { sender, receiver, peer, cluster } = &mut busy_two();
    let (sink, counter) = (receiver.room(8), receiver.domain.counter().unwrap());
    let incoming = Incoming::new(&sink, Selector::plain()).counted_by(&counter);
    receiver.messenger.post_receive(incoming).unwrap();
    assert!(receiver.messenger.prepare_to_sleep().unwrap());
    sender.messenger.post_send(Outgoing::inject(&[1], *peer)).unwrap();
    cluster.run_for(SETTLE / 50);
    assert_eq!(counter.read().unwrap().successes, 1);
}

#[test]
#[expect(unsafe_code, reason = "lends the NIC plain memory")]
fn receives_into_plain_memory_take_what_fits_early_or_late() {
    // More than the messenger has short buffers of its own.
    const AT_ONCE: usize = 70;
    let Two { sender, receiver, peer, cluster: _cluster } = Two::new();
    let sizes = [(0, 8), (5, 8), (8, 8), (256, 9), (200, LONG), (257, 300), (LONG + 1, LONG)];
    for ((room, length), is_early) in sizes.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let send_all = || {
            for number in 0..AT_ONCE as u64 {
                let source = sender.holding(&body(number, length));
                sender.messenger.post_send(Outgoing::new(&source, peer).quiet()).unwrap();
            }
            assert!(sender.messenger.wait(SETTLE).unwrap().is_none());
        };
        is_early.then(send_all);
        let mut sinks = vec![vec![0_u8; room + 1]; AT_ONCE];
        for sink in &mut sinks {
            let start = NonNull::from(&mut sink[..]).cast();
            // SAFETY: the bytes are left alone until the receive has completed.
            let incoming = unsafe { Incoming::cached(start, room, Selector::plain()) };
            let more = receiver.room(1);
            let refusal = receiver.messenger.post_receive(incoming.followed_by(&[(&more).into()]));
            assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidInput);
            receiver.messenger.post_receive(incoming).unwrap();
        }
        (!is_early).then(send_all);
        let fits = room.min(length);
        for completion in (0..AT_ONCE).map(|_| receiver.next()) {
            assert_eq!(
                (received(&completion).2, completion.result.is_ok()),
                (fits, room >= length)
            );
        }
        for (number, sink) in (0..).zip(sinks) {
            assert_eq!(sink, [body(number, fits), vec![0; room + 1 - fits]].concat());
        }
    }
}
