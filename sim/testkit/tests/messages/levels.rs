//! How far a message has come when its send completes.

use std::time::Duration;

use huygens::{
    Domain, ErrorKind, Incoming, Level, Messenger, MessengerOptions, Outgoing, Port, Selector,
};
use huygens_sim_testkit::{Cluster, Faults, Machine, Node};

use super::{LONG, PATIENCE, Party, SETTLE, Two, body, contents};

fn join(cluster: &mut Cluster, machine: &Machine) -> (Party, Node) {
    let node = cluster.start(machine).unwrap();
    (Party::new((*node).clone(), &MessengerOptions::default()), node)
}

#[test]
fn only_a_short_send_until_delivery_has_the_receivers_nic_flush() {
    let Two { sender, receiver, peer, cluster: _cluster } = Two::new();
    let flushes = || receiver.domain.telemetry().unwrap()["dmawr_flush_reqs"];
    let source = sender.holding(&body(1, Messenger::MAX_EAGER_BYTES));
    for outgoing in [Outgoing::inject(&[1], peer), Outgoing::new(&source, peer)] {
        for level in [Level::Transmit, Level::Delivery, Level::Inject] {
            let before = flushes();
            sender.messenger.send(outgoing.until(level), PATIENCE).unwrap();
            assert_eq!(flushes() - before, u64::from(level == Level::Delivery), "{level:?}");
        }
    }
}

#[test]
fn a_receiver_that_closes_at_once_has_given_its_receipt() {
    for seed in 0..12 {
        let mut cluster = Cluster::new(seed);
        let [(sender, _), (receiver, _)] =
            [(); 2].map(|()| join(&mut cluster, &Machine::default()));
        cluster.set_faults(&Faults::none().loss(0.2));
        let (source, sink) = (sender.holding(&body(1, LONG)), receiver.room(100));
        let outgoing = Outgoing::new(&source, sender.peer(&receiver)).until(Level::Delivery);
        sender.messenger.post_send(outgoing).unwrap();
        let cut = receiver.messenger.receive(Incoming::new(&sink, Selector::plain()), PATIENCE);
        assert_eq!(cut.unwrap_err().kind(), ErrorKind::Truncated);
        drop((sink, receiver));
        sender.next().result.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}

#[test]
fn a_long_send_until_delivery_fails_if_its_data_left_and_never_arrived() {
    let mut cluster = Cluster::new(1);
    let hasty = Machine::default().settings(Domain::builder().peer_timeout(Duration::from_secs(1)));
    let [(sender, _), (receiver, deaf)] =
        [Machine::default(), hasty].map(|machine| join(&mut cluster, &machine));
    // Its rest is one packet, so one request reads all of it.
    let (source, sink) = (sender.holding(&body(1, LONG)), receiver.room(3000));
    let outgoing = Outgoing::new(&source, sender.peer(&receiver));
    for level in [Level::Transmit, Level::Delivery] {
        sender.messenger.post_send(outgoing.until(level)).unwrap();
        cluster.run_for(SETTLE);
        // The get is on its way when the losses begin, so only its answer is lost.
        cluster.set_faults_of(deaf.id(), &Faults::none().delay(SETTLE));
        receiver.messenger.post_receive(Incoming::new(&sink, Selector::plain())).unwrap();
        cluster.run_for(SETTLE / 2);
        cluster.set_faults_of(deaf.id(), &Faults::none().loss(1.0));
        assert_eq!(receiver.next().result.unwrap_err().kind(), ErrorKind::Unreachable);
        cluster.set_faults_of(deaf.id(), &Faults::none());
        assert_eq!(sender.next().result.is_ok(), level == Level::Transmit, "{level:?}");
    }
}

#[test]
fn a_message_cannot_be_committed() {
    let two = Two::new();
    let refusal =
        two.sender.messenger.post_send(Outgoing::inject(&[], two.peer).until(Level::Commit));
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_send_until_matched_waits_for_its_receive_whoever_matches_it() {
    let Two { sender, receiver, cluster: _cluster, .. } = Two::new();
    let peer = sender.domain.peer(&receiver.domain.address(), Port::default()).unwrap();
    for length in [0, 1, 2048, 2049, LONG] {
        let (source, sink) = (sender.holding(&body(1, length)), receiver.room(length));
        let outgoing = Outgoing::new(&source, peer).until_matched();
        let post_receive =
            || receiver.messenger.post_receive(Incoming::new(&sink, Selector::plain()));
        for (is_expected, is_probed) in [(false, false), (false, true), (true, false)] {
            sink.write(0, &vec![0; length]).unwrap();
            if is_expected {
                post_receive().unwrap();
            }
            sender.messenger.post_send(outgoing).unwrap();
            if !is_expected {
                assert!(sender.messenger.wait(PATIENCE).unwrap().is_none(), "{length}");
                if is_probed {
                    receiver.messenger.probe(Selector::plain()).unwrap().unwrap();
                }
                post_receive().unwrap();
            }
            receiver.next().result.and(sender.next().result).unwrap();
            assert_eq!(contents(&sink), body(1, length));
        }
    }
    let refusal = sender.messenger.post_send(Outgoing::inject(&[], peer).until_matched());
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidInput);
}
