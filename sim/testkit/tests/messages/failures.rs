//! Bad arguments, and peers that go away.

use std::time::Duration;

use huygens::{
    Access, Count, Error, ErrorKind, Incoming, Messenger, MessengerOptions, Operation, Outgoing,
    Registration, Selector,
};
use huygens_sim_testkit::Faults;

use super::{LONG, PATIENCE, SETTLE, Two, body};

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn what_is_not_valid_is_refused_with_the_reason_and_sends_nothing() {
    use ErrorKind::{AccessDenied, InvalidInput, OutOfBounds};
    let Two { sender, receiver, peer, cluster } = Two::new();
    let (own, foreign, messenger) = (sender.room(8), receiver.room(8), &sender.messenger);
    let read_only = sender.domain.allocate(8, Registration::new(Access::NONE).read_only()).unwrap();
    let window = receiver.domain.allocate(4, Access::REMOTE_WRITE).unwrap();
    let remote = sender.domain.connect(&window.descriptor()).unwrap();
    let (counter, too_large) = (receiver.domain.counter().unwrap(), Messenger::MAX_TAG + 1);
    cluster.start_trace();
    for (outgoing, kind, words) in [
        (Outgoing::inject(&[0; 193], peer), InvalidInput, "only 192"),
        (Outgoing::new(&own, peer).tagged(too_large), InvalidInput, "too large"),
        (Outgoing::new(&foreign, peer), InvalidInput, "another domain"),
        (Outgoing::new(&own, peer).counted_by(&counter), InvalidInput, "another domain"),
        (Outgoing::new(own.slice(..9), peer), OutOfBounds, "0..9"),
        (Outgoing::write(&own, remote.at(0), peer), OutOfBounds, "remote region"),
        (Outgoing::write(&own, remote.at(0), peer).tagged(1), InvalidInput, "no tag"),
        (Outgoing::write(&own, remote.at(0), sender.peer(&sender)), InvalidInput, "its peer's"),
    ] {
        assert_fails(messenger.post_send(outgoing), kind, words);
    }
    for (incoming, kind, words) in [
        (Incoming::new(&own, Selector::tagged(too_large)), InvalidInput, "too large"),
        (Incoming::new(&own, Selector::plain()).multiple(0), InvalidInput, "min_free"),
        (Incoming::new(&own, Selector::plain()).multiple(1 << 24), InvalidInput, "min_free"),
        (Incoming::new(&read_only, Selector::plain()), AccessDenied, "read-only"),
    ] {
        assert_fails(messenger.post_receive(incoming), kind, words);
    }
    assert_fails(messenger.probe(Selector::tagged(too_large)), InvalidInput, "too large");
    assert_fails(
        sender.domain.messenger_with(&MessengerOptions::default().depth(0)),
        InvalidInput,
        "depth",
    );
    assert!(messenger.wait(SETTLE).unwrap().is_none());
    assert_eq!(cluster.take_trace().len(), 0);
}

#[test]
fn a_claim_is_received_once() {
    let Two { sender, receiver, peer, .. } = Two::new();
    sender.messenger.send(Outgoing::inject(b"once", peer), PATIENCE).unwrap();
    let (claim, sink) =
        (receiver.messenger.claim(Selector::plain()).unwrap().unwrap(), receiver.room(4));
    assert_eq!(receiver.messenger.probe(Selector::plain()).unwrap(), None);
    assert_eq!(
        receiver.messenger.receive(Incoming::claimed(&sink, claim), PATIENCE).unwrap(),
        claim.envelope
    );
    assert_fails(
        receiver.messenger.post_receive(Incoming::claimed(&sink, claim)),
        ErrorKind::InvalidInput,
        "already",
    );
}

#[test]
fn every_send_to_a_peer_that_has_died_fails_within_a_few_timeouts() {
    for keeps_its_domain in [false, true] {
        let Two { sender, receiver, peer, cluster } = Two::new();
        let source = sender.holding(&body(1, LONG));
        sender.messenger.post_send(Outgoing::new(&source, peer)).unwrap();
        cluster.run_for(SETTLE);
        let _domain = keeps_its_domain.then(|| receiver.domain.clone());
        drop(receiver);
        assert_fails(sender.next().result, ErrorKind::Unreachable, "a message to node 2");
        for length in [8, LONG].repeat(200) {
            sender
                .messenger
                .post_send(Outgoing::new(source.slice(..length), peer).quiet())
                .unwrap();
        }
        (0..400).for_each(|_| assert_fails(sender.next().result, ErrorKind::Unreachable, "node 2"));
        assert!(cluster.elapsed() < Duration::from_secs(30), "{:?}", cluster.elapsed());
    }
}

#[test]
fn a_long_message_whose_sender_has_died_fails_its_receive() {
    let Two { sender, receiver, peer, .. } = Two::new();
    sender.messenger.post_send(Outgoing::new(&sender.holding(&body(1, LONG)), peer)).unwrap();
    drop(sender);
    let outcome = receiver
        .messenger
        .receive(Incoming::new(&receiver.room(LONG), Selector::plain()), PATIENCE);
    assert_fails(outcome, ErrorKind::Unreachable, "a message from node 1");
}

#[test]
fn a_send_that_times_out_goes_on_and_completes_in_the_queue() {
    let Two { sender, receiver, peer, .. } = Two::new();
    let outcome =
        sender.messenger.send(Outgoing::new(&sender.holding(&body(1, LONG)), peer), SETTLE);
    assert_fails(outcome, ErrorKind::TimedOut, "still under way");
    receiver
        .messenger
        .receive(Incoming::new(&receiver.room(LONG), Selector::plain()), PATIENCE)
        .unwrap();
    sender.next().result.unwrap();
}

#[test]
fn dropping_a_messenger_under_a_get_leaves_the_next_owner_of_its_addresses_alone() {
    let Two { sender, receiver, peer, cluster } = Two::new();
    sender.messenger.post_send(Outgoing::new(&sender.holding(&body(1, 4 << 20)), peer)).unwrap();
    cluster.run_for(SETTLE);
    receiver
        .messenger
        .post_receive(Incoming::new(&receiver.room(4 << 20), Selector::plain()))
        .unwrap();
    drop(receiver.messenger);
    let next = receiver.domain.allocate(4 << 20, Access::NONE).unwrap();
    sender.next().result.unwrap();
    assert!(crate::contents(&next).iter().all(|&byte| byte == 0));
}

#[test]
fn a_device_that_vanishes_or_is_reset_tells_those_who_wait_or_poll_for_a_message() {
    let faults = [Faults::none().vanish_after(SETTLE), Faults::none().reset_after(SETTLE)];
    for (faults, polls) in faults.iter().flat_map(|it| [(it, false), (it, true)]) {
        let Two { receiver, cluster, .. } = Two::new();
        let messenger = &receiver.messenger;
        messenger.post_receive(Incoming::new(&receiver.room(8), Selector::plain())).unwrap();
        cluster.set_faults_of(receiver.domain.address().node(), faults);
        let error = if polls {
            cluster.run_for(2 * SETTLE);
            (0..10_000).find_map(|_| messenger.poll().err())
        } else {
            messenger.wait(PATIENCE).err()
        };
        assert_eq!(error.map(|it| it.kind()), Some(ErrorKind::Device));
        assert!(cluster.elapsed() < Duration::from_secs(10));
    }
}

#[test]
fn a_receive_that_fails_counts_as_a_failure_which_sets_off_what_waits() {
    let Two { sender, receiver, peer, .. } = Two::new();
    let (counter, sink) = (receiver.domain.counter().unwrap(), receiver.room(1));
    let flag = sender.domain.allocate(8, Access::REMOTE_WRITE).unwrap();
    let remote = receiver.domain.connect(&flag.descriptor()).unwrap();
    let mut endpoint = receiver.domain.endpoint().unwrap();
    endpoint.post(Operation::atomic_write(7, remote.at(0)).after(&counter, 1)).unwrap();
    let incoming = Incoming::new(&sink, Selector::plain()).counted_by(&counter);
    receiver.messenger.post_receive(incoming).unwrap();
    assert!(endpoint.wait(SETTLE).unwrap().is_none());

    sender.messenger.send(Outgoing::inject(b"too long", peer), PATIENCE).unwrap();
    endpoint.wait(PATIENCE).unwrap().unwrap().result.unwrap();
    assert_eq!(counter.read().unwrap(), Count { successes: 0, failures: 1 });
}

#[test]
fn dropping_an_endpoint_frees_the_places_of_its_triggered_operations_in_the_nic() {
    let Two { sender, receiver, cluster, .. } = Two::new();
    let flag = receiver.domain.allocate(8, Access::REMOTE_WRITE).unwrap();
    let remote = sender.domain.connect(&flag.descriptor()).unwrap();
    let counter = sender.domain.counter().unwrap();
    let write = |value| Operation::atomic_write(value, remote.at(0));
    // More in all than the NIC holds.
    for _ in 0..22 {
        let mut endpoint = sender.domain.endpoint().unwrap();
        for _ in 0..100 {
            endpoint.post(write(1).after(&counter, 1)).unwrap();
        }
        cluster.run_for(SETTLE);
    }
    let mut endpoint = sender.domain.endpoint().unwrap();
    endpoint.post(write(2).after(&counter, 0)).unwrap();
    endpoint.wait(PATIENCE).unwrap().unwrap().result.unwrap();
    counter.add(1).unwrap();
    cluster.run_for(SETTLE);
    assert_eq!(flag.load_u64(0).unwrap(), 2);
}
