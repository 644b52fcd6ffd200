//! Peers that go silent and come back, or whose port another messenger takes.

use std::time::Duration;

use huygens::{Domain, ErrorKind, Incoming, MessengerOptions, Outgoing, Selector};
use huygens_sim_testkit::{Cluster, Machine, Node};

use super::{LONG, PATIENCE, Party, SETTLE, Two, body, contents};

const PEER_TIMEOUT: Duration = Duration::from_secs(1);

fn two() -> Two {
    Two::with(&Domain::builder().peer_timeout(PEER_TIMEOUT), &MessengerOptions::default())
}

fn replace(Party { messenger, domain }: Party) -> Party {
    drop(messenger);
    Party::new(domain, &MessengerOptions::default())
}

fn join(cluster: &mut Cluster) -> (Party, Node) {
    let machine = Machine::default().settings(Domain::builder().peer_timeout(PEER_TIMEOUT));
    let node = cluster.start(&machine).unwrap();
    (Party::new((*node).clone(), &MessengerOptions::default()), node)
}

#[test]
fn long_sends_to_a_replaced_peer_fail_and_those_to_its_successor_go_on_waiting() {
    let Two { sender, receiver, peer, cluster } = two();
    let source = sender.holding(&body(1, LONG));
    let post = |context| {
        for _ in 0..20 {
            sender.messenger.post_send(Outgoing::new(&source, peer).with_context(context)).unwrap();
        }
        cluster.run_for(SETTLE);
    };
    post(1);
    let receiver = replace(receiver);
    post(2);
    for _ in 0..20 {
        let sent = sender.next();
        assert_eq!((sent.context, sent.result.unwrap_err().kind()), (1, ErrorKind::Unreachable));
    }
    assert!(cluster.elapsed() < PEER_TIMEOUT);

    let claim = receiver.messenger.claim(Selector::plain()).unwrap().unwrap();
    assert!(sender.messenger.wait(30 * PEER_TIMEOUT).unwrap().is_none());
    let sink = receiver.room(LONG);
    let rest = [Incoming::new(&sink, Selector::plain()); 19];
    for incoming in rest.into_iter().chain([Incoming::claimed(&sink, claim)]) {
        receiver.messenger.receive(incoming, PATIENCE).unwrap();
        sender.next().result.unwrap();
    }
}

#[test]
fn a_long_send_fails_once_its_receiver_has_given_up_getting_it() {
    let mut cluster = Cluster::new(1);
    let (receiver, link) = join(&mut cluster);
    // It is patient enough to ping only after the link is back.
    let sender = Party::new(cluster.add_node().unwrap(), &MessengerOptions::default());
    let source = sender.holding(&body(1, LONG));
    sender.messenger.post_send(Outgoing::new(&source, sender.peer(&receiver))).unwrap();
    cluster.run_for(SETTLE);
    link.cut_link();
    let sink = receiver.room(LONG);
    let outcome = receiver.messenger.receive(Incoming::new(&sink, Selector::plain()), PATIENCE);
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unreachable);
    link.restore_link();
    assert_eq!(sender.next().result.unwrap_err().kind(), ErrorKind::Unreachable);
}

#[test]
fn the_long_message_of_a_replaced_sender_is_not_finished_with_its_successors_data() {
    let Two { sender, receiver, peer, cluster } = two();
    let sources = [1, 2].map(|number| sender.holding(&body(number, LONG)));
    sender.messenger.post_send(Outgoing::new(&sources[0], peer)).unwrap();
    let sender = replace(sender);
    sender.messenger.post_send(Outgoing::new(&sources[1], peer)).unwrap();
    cluster.run_for(SETTLE);
    let sink = receiver.room(LONG);
    let receive = || receiver.messenger.receive(Incoming::new(&sink, Selector::plain()), PATIENCE);
    assert_eq!(receive().unwrap_err().kind(), ErrorKind::Unreachable);
    receive().unwrap();
    assert_eq!(contents(&sink), body(2, LONG));
}

#[test]
fn sends_that_found_the_port_closed_all_fail_and_none_reaches_the_next_messenger() {
    let Two { sender, receiver, peer, cluster } = two();
    sender.messenger.send(Outgoing::inject(&[], peer), PATIENCE).unwrap();
    drop(receiver.messenger);
    for _ in 0..5 {
        sender.messenger.post_send(Outgoing::inject(&[], peer).with_data(1)).unwrap();
    }
    cluster.run_for(SETTLE);
    sender.messenger.post_send(Outgoing::inject(&[], peer).with_data(2)).unwrap();
    cluster.run_for(SETTLE);
    let receiver = Party::new(receiver.domain, &MessengerOptions::default());
    (0..5)
        .for_each(|_| assert_eq!(sender.next().result.unwrap_err().kind(), ErrorKind::Unreachable));
    sender.next().result.unwrap();
    assert_eq!(receiver.messenger.probe(Selector::plain()).unwrap().unwrap().data, Some(2));
}

#[test]
fn one_silent_peer_does_not_hold_up_the_sends_to_another() {
    let Two { sender, peer, mut cluster, receiver: _receiver } = two();
    let (silent, link) = join(&mut cluster);
    let to_silent = Outgoing::inject(&[], sender.peer(&silent));
    sender.messenger.send(to_silent, PATIENCE).unwrap();
    link.cut_link();
    for _ in 0..500 {
        sender.messenger.post_send(to_silent).unwrap();
    }
    sender.messenger.send(Outgoing::inject(&[], peer), SETTLE).unwrap();
}
