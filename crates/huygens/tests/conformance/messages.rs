//! Sends and receives.

use std::os::fd::BorrowedFd;
use std::thread;

use huygens::{
    Access, ErrorKind, Incoming, MessageEvent, Messenger, MessengerOptions, Outgoing, Peer, Port,
    Registration, Selector,
};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::rig::{PATIENCE, Pair, assert_holds, pattern};

crate::cases![
    messages_of_each_protocol_arrive_before_or_after_their_receives,
    a_message_can_be_claimed_and_truncated_and_a_receive_cancelled,
    a_small_receiver_gets_every_message_in_order_while_threads_share_the_sender,
    a_receive_for_multiple_messages_can_be_cancelled_after_the_first,
    a_read_only_source_is_sent_by_each_protocol,
    a_write_with_data_wakes_a_sleeping_target,
];

/// The initiator's messenger, the target's, and the way from the first to the second.
pub(crate) fn messengers(pair: &Pair) -> (Messenger, Messenger, Peer) {
    let options = MessengerOptions::default().unexpected_bytes(16 << 10).port(Port::new(1));
    let (sender, receiver) =
        (pair.initiator.messenger().unwrap(), pair.target.messenger_with(&options).unwrap());
    let peer = sender.connect_to(&pair.target.address(), Port::new(1)).unwrap();
    (sender, receiver, peer)
}

fn messages_of_each_protocol_arrive_before_or_after_their_receives(pair: &Pair) {
    let (sender, receiver, peer) = messengers(pair);
    let lengths = [0, 100, Messenger::MAX_EAGER_BYTES, 100_000];
    for (length, is_early) in
        lengths.into_iter().flat_map(|length| [(length, false), (length, true)])
    {
        let (bytes, selector) = (pattern(length, 1), Selector::tagged(0x10).ignoring(0xf));
        let (source, sink) =
            (pair.buffer(&bytes), pair.target.allocate(length, Access::NONE).unwrap());
        let post = || receiver.post_receive(Incoming::new(&sink, selector)).unwrap();
        let id = (!is_early).then(post);
        let outgoing = if length == 100 {
            Outgoing::inject(&bytes, peer)
        } else {
            Outgoing::new(&source, peer)
        };
        sender.post_send(outgoing.tagged(0x17).with_data(99)).unwrap();
        let is_eager = length <= Messenger::MAX_EAGER_BYTES;
        let sent = is_eager.then(|| sender.wait(PATIENCE).unwrap());
        let id = id.unwrap_or_else(post);
        let completion = receiver.wait(PATIENCE).unwrap().unwrap();
        let MessageEvent::Received { envelope, .. } = completion.event else {
            panic!("{completion:?}")
        };
        assert_eq!(
            (completion.id, envelope.tag, envelope.data, envelope.length),
            (id, Some(0x17), Some(99), length)
        );
        assert_eq!(envelope.source.node(), pair.initiator.address().node());
        completion.result.unwrap();
        assert_holds(&sink, &bytes);
        sent.unwrap_or_else(|| sender.wait(PATIENCE).unwrap()).unwrap().result.unwrap();
    }
}

fn a_message_can_be_claimed_and_truncated_and_a_receive_cancelled(pair: &Pair) {
    let (sender, receiver, peer) = messengers(pair);
    let (bytes, sink) = (pattern(20_000, 2), pair.target.allocate(10_000, Access::NONE).unwrap());
    sender.post_send(Outgoing::new(&pair.buffer(&bytes), peer).tagged(1)).unwrap();
    sender.send(Outgoing::inject(&[], peer), PATIENCE).unwrap();
    receiver.receive(Incoming::new(&sink, Selector::plain()), PATIENCE).unwrap();
    let claim = receiver.claim(Selector::tagged(1)).unwrap().unwrap();
    assert_eq!(claim.envelope.length, 20_000);

    receiver
        .cancel(receiver.post_receive(Incoming::new(&sink, Selector::tagged(1))).unwrap())
        .unwrap();
    assert_eq!(
        receiver.wait(PATIENCE).unwrap().unwrap().result.unwrap_err().kind(),
        ErrorKind::Cancelled
    );
    assert_eq!(
        receiver.receive(Incoming::claimed(&sink, claim), PATIENCE).unwrap_err().kind(),
        ErrorKind::Truncated
    );
    assert_holds(&sink, &bytes[..10_000]);
    sender.wait(PATIENCE).unwrap().unwrap().result.unwrap();
}

fn a_receive_for_multiple_messages_can_be_cancelled_after_the_first(pair: &Pair) {
    let ((sender, receiver, peer), sink) =
        (messengers(pair), pair.target.allocate(4, Access::NONE).unwrap());
    let id = receiver.post_receive(Incoming::new(&sink, Selector::plain()).multiple(1)).unwrap();
    sender.send(Outgoing::inject(&[1, 2], peer), PATIENCE).unwrap();
    receiver.wait(PATIENCE).unwrap().unwrap().result.unwrap();
    receiver.cancel(id).unwrap();
    let last = receiver.wait(PATIENCE).unwrap().unwrap();
    assert_eq!((last.id, last.result.unwrap_err().kind()), (id, ErrorKind::Cancelled));
    assert_holds(&sink, &[1, 2, 0, 0]);
}

/// Our stand-in for libcxi gives such memory another address context, as HPE's does huge pages.
fn a_read_only_source_is_sent_by_each_protocol(pair: &Pair) {
    let (sender, receiver, peer) = messengers(pair);
    for length in [3000, 100_000] {
        let bytes = pattern(length, 7);
        let source =
            pair.initiator.register(bytes.clone(), Registration::default().read_only()).unwrap();
        let sink = pair.target.allocate(length, Access::NONE).unwrap();
        sender.post_send(Outgoing::new(&source, peer)).unwrap();
        receiver.receive(Incoming::new(&sink, Selector::plain()), PATIENCE).unwrap();
        sender.wait(PATIENCE).unwrap().unwrap().result.unwrap();
        assert_holds(&sink, &bytes);
    }
}

fn a_small_receiver_gets_every_message_in_order_while_threads_share_the_sender(pair: &Pair) {
    const EACH: u64 = 40;
    let (sender, receiver, peer) = messengers(pair);
    let (source, sink) =
        (pair.buffer(&pattern(4000, 3)), pair.target.allocate(4000, Access::NONE).unwrap());
    thread::scope(|scope| {
        for tag in 0..2 {
            let outgoing = Outgoing::new(&source, peer).tagged(tag).quiet();
            let sender = &sender;
            scope.spawn(move || {
                (0..EACH)
                    .try_for_each(|it| sender.post_send(outgoing.with_data(it)).map(drop))
                    .unwrap();
            });
        }
    });
    let mut expected = [0; 2];
    for _ in 0..2 * EACH {
        let envelope = receiver
            .receive(Incoming::new(&sink, Selector::tagged(0).ignoring(1)), PATIENCE)
            .unwrap();
        let next = &mut expected[envelope.tag.unwrap() as usize];
        assert_eq!(envelope.data, Some(std::mem::replace(next, *next + 1)));
    }
    assert_holds(&sink, &pattern(4000, 3));
}

fn a_write_with_data_wakes_a_sleeping_target(pair: &Pair) {
    let is_readable = |descriptor: BorrowedFd<'_>, timeout| {
        poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], timeout) == Ok(1)
    };
    let ((sender, receiver, peer), (window, remote)) = (messengers(pair), pair.window(5000));
    let (bytes, descriptor) = (pattern(5000, 4), receiver.wait_descriptor().unwrap());
    assert!(receiver.prepare_to_sleep().unwrap() && !is_readable(descriptor, PollTimeout::ZERO));
    sender
        .post_send(Outgoing::write(&pair.buffer(&bytes), remote.at(0), peer).with_data(5))
        .unwrap();
    assert!(is_readable(descriptor, PATIENCE.try_into().unwrap()));
    assert_holds(&window, &bytes);
    let event = receiver.take().unwrap().unwrap().event;
    assert!(matches!(event, MessageEvent::Written(it) if it.data == Some(5)), "{event:?}");
}
