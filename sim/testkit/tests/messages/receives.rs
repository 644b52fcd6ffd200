//! The ways in which a message meets its receive.

use std::collections::BTreeSet;
use std::time::Duration;

use huygens::{
    Access, Domain, ErrorKind, Incoming, MessageEvent, MessengerOptions, Outgoing, Port, Selector,
    Translation,
};
use huygens_sim_testkit::{Cluster, Packet, PacketKind};

use super::{LONG, PATIENCE, Party, SETTLE, Two, body, received};
use crate::contents;

#[test]
fn a_long_message_stays_at_its_sender_until_the_receivers_nic_gets_it() {
    let Two { sender, receiver, peer, cluster } = Two::new();
    let (source, sink) = (sender.holding(&body(1, 100_000)), receiver.room(100_000));
    cluster.start_trace();
    let id = sender.messenger.post_send(Outgoing::new(&source, peer).with_context(9)).unwrap();
    assert!(sender.messenger.wait(SETTLE).unwrap().is_none());
    assert_eq!(cluster.take_trace().len(), 2, "one packet and its answer");

    let commands = || receiver.domain.telemetry().unwrap()["success_tx_cntr"];
    let before = commands();
    receiver.messenger.receive(Incoming::new(&sink, Selector::plain()), PATIENCE).unwrap();
    let is_get = |it: &Packet| it.kind() == PacketKind::Get;
    assert_eq!(cluster.take_trace().into_iter().filter(is_get).count(), 48);
    assert_eq!(commands(), before, "software issued no get");
    assert_eq!(contents(&sink), contents(&source));
    let sent = sender.next();
    assert_eq!(
        (sent.id, sent.context, sent.event, sent.result.is_ok()),
        (id, 9, MessageEvent::Sent, true)
    );
}

#[test]
fn a_thousand_long_messages_can_wait_and_be_received_in_reverse() {
    let Two { sender, receiver, peer, .. } = Two::new();
    let (source, sink) = (sender.holding(&body(1, LONG + 1000)), receiver.room(LONG));
    for tag in 0..1000 {
        let outgoing = Outgoing::new(source.slice(tag..tag + LONG), peer).tagged(tag as u64);
        sender.messenger.post_send(outgoing.quiet()).unwrap();
    }
    for tag in (0..1000).rev() {
        receiver
            .messenger
            .receive(Incoming::new(&sink, Selector::tagged(tag as u64)), PATIENCE)
            .unwrap();
        assert!(contents(&sink) == contents(&source)[tag..][..LONG], "message {tag}");
    }
}

#[test]
fn one_buffer_takes_hundreds_of_long_messages_at_once() {
    for is_early in [false, true] {
        let Two { sender, receiver, peer, cluster } = Two::new();
        let (source, sink) = (sender.holding(&body(1, LONG + 600)), receiver.room(600 * LONG));
        let post = || {
            receiver
                .messenger
                .post_receive(Incoming::new(&sink, Selector::plain()).multiple(1))
                .unwrap()
        };
        let id = (!is_early).then(post);
        for start in 0..600 {
            sender
                .messenger
                .post_send(Outgoing::new(source.slice(start..start + LONG), peer))
                .unwrap();
        }
        cluster.run_for(SETTLE);
        let id = id.unwrap_or_else(post);
        let offsets: BTreeSet<_> = (0..600).map(|_| received(&receiver.next()).1).collect();
        assert!(offsets.into_iter().eq((0..600).map(|index| index * LONG)));
        let last = receiver.next();
        assert_eq!((last.id, last.event), (id, MessageEvent::Released));
        assert!(contents(&sink).chunks(LONG).eq(contents(&source).windows(LONG).take(600)));
    }
}

#[test]
fn cancelling_a_buffer_waits_for_the_message_that_is_landing_in_it() {
    let mut outcomes = BTreeSet::new();
    for delay in (0..4000).step_by(100) {
        let Two { sender, receiver, peer, cluster } = Two::new();
        let (source, sink) = (sender.holding(&body(1, 8000)), receiver.room(20_000));
        let id = receiver
            .messenger
            .post_receive(Incoming::new(&sink, Selector::plain()).multiple(1))
            .unwrap();
        sender.messenger.post_send(Outgoing::new(&source, peer)).unwrap();
        cluster.run_for(Duration::from_nanos(delay));
        receiver.messenger.cancel(id).unwrap();
        let was_first = receiver.next().event == MessageEvent::Released;
        if !was_first {
            assert_eq!(receiver.next().result.unwrap_err().kind(), ErrorKind::Cancelled);
        }
        cluster.run_for(SETTLE);
        assert_eq!(contents(&sink)[..8000], if was_first { vec![0; 8000] } else { body(1, 8000) });
        assert_eq!(receiver.messenger.probe(Selector::plain()).unwrap().is_some(), was_first);
        outcomes.insert(was_first);
    }
    assert_eq!(outcomes.len(), 2);
}

#[test]
fn a_write_tells_its_peer_once_it_is_visible_and_takes_no_receive() {
    let Two { sender, receiver, peer, .. } = Two::new();
    let window = receiver.domain.allocate(30_008, Access::REMOTE_WRITE).unwrap();
    let (source, sink) = (sender.holding(&body(1, 30_000)), receiver.room(8));
    let remote = sender.domain.connect(&window.descriptor()).unwrap();
    receiver.messenger.post_receive(Incoming::new(&sink, Selector::plain())).unwrap();
    let write = Outgoing::write(&source, remote.at(8), peer).with_data(77);
    sender.messenger.post_send(write).unwrap();
    let MessageEvent::Written(envelope) = receiver.next().event else { panic!("not a write") };
    assert_eq!(
        (envelope.source, envelope.length, envelope.data),
        (receiver.peer(&sender), 30_000, Some(77))
    );
    assert_eq!(contents(&window)[8..], contents(&source));
    sender.next().result.unwrap();

    drop(window);
    assert_eq!(sender.messenger.send(write, PATIENCE).unwrap_err().kind(), ErrorKind::UnknownKey);
    assert!(receiver.messenger.wait(SETTLE).unwrap().is_none());
}

#[test]
fn each_port_has_its_own_messages() {
    let domain = Cluster::new(1).add_node().unwrap();
    let open = |port| domain.messenger_with(&MessengerOptions::default().port(Port::new(port)));
    let (first, last) = (open(0).unwrap(), open(255).unwrap());
    assert!(open(255).unwrap_err().to_string().contains("on port 255 already"));
    let source = domain.register(body(1, LONG), Access::NONE).unwrap();
    let sink = domain.allocate(LONG, Access::NONE).unwrap();
    last.post_send(Outgoing::new(
        &source,
        last.connect_to(&domain.address(), Port::new(0)).unwrap(),
    ))
    .unwrap();
    let anything = Incoming::new(&sink, Selector::plain());
    assert_eq!(last.receive(anything, SETTLE).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(
        first.receive(anything, PATIENCE).unwrap().source,
        last.connect(&domain.address()).unwrap()
    );
    drop(last);
    open(255).unwrap();
}

#[test]
fn sends_wait_in_order_for_a_peer_that_opens_late() {
    let mut cluster = Cluster::new(1);
    let options = MessengerOptions::default();
    let (sender, late) =
        (Party::new(cluster.add_node().unwrap(), &options), cluster.add_node().unwrap());
    let peer = sender.messenger.connect(&late.address()).unwrap();
    for number in 0..300 {
        sender.messenger.post_send(Outgoing::inject(&[1], peer).with_data(number)).unwrap();
    }
    assert!(sender.messenger.wait(Duration::from_secs(1)).unwrap().is_none());
    let receiver = Party::new(late, &options);
    (0..300).for_each(|_| sender.next().result.unwrap());
    let sink = receiver.room(1);
    for number in 0..300 {
        let envelope =
            receiver.messenger.receive(Incoming::new(&sink, Selector::plain()), PATIENCE);
        assert_eq!(envelope.unwrap().data, Some(number));
    }
}

#[test]
fn a_receive_can_match_a_message_whose_data_still_waits_for_a_page() {
    for delay in (0..3000).step_by(150) {
        let settings = Domain::builder().translation(Translation::OnDemand);
        let Two { sender, receiver, peer, cluster } =
            Two::with(&settings, &MessengerOptions::default());
        let (source, sink) = (sender.holding(&body(1, 8000)), receiver.room(8000));
        sender.messenger.post_send(Outgoing::new(&source, peer)).unwrap();
        cluster.run_for(Duration::from_nanos(delay));
        receiver.messenger.receive(Incoming::new(&sink, Selector::plain()), PATIENCE).unwrap();
        assert_eq!(contents(&sink), contents(&source));
    }
}

#[test]
fn threads_that_block_on_one_messenger_each_get_their_own_completions() {
    let settings =
        Domain::builder().device("sim").fabric(format!("blocking-{}", std::process::id()));
    let parties =
        [(); 2].map(|()| Party::new(settings.open().unwrap(), &MessengerOptions::default()));
    let play = |side: usize, tag: u64| {
        let (own, peer) = (&parties[side], parties[side].peer(&parties[1 - side]));
        let (source, sink) = (own.holding(&body(tag, LONG)), own.room(LONG));
        for (turn, length) in [8, 8, LONG, LONG].repeat(25).into_iter().enumerate() {
            if turn % 2 == side {
                let outgoing = Outgoing::new(source.slice(..length), peer).tagged(tag);
                own.messenger.send(outgoing.with_data(turn as u64), PATIENCE).unwrap();
            } else {
                let envelope =
                    own.messenger.receive(Incoming::new(&sink, Selector::tagged(tag)), PATIENCE);
                assert_eq!(envelope.unwrap().data, Some(turn as u64));
                assert_eq!(contents(&sink)[..length], body(tag, length));
            }
        }
    };
    std::thread::scope(|scope| {
        for player in 0..6 {
            scope.spawn(move || play(player % 2, player as u64 / 2));
        }
    });
    assert!(parties.iter().all(|party| party.messenger.poll().unwrap().is_none()));
}
