//! Receivers that run out of room.

use std::collections::BTreeMap;
use std::time::Duration;

use huygens::{Chip, Domain, ErrorKind, Incoming, MessengerOptions, Outgoing, Selector};
use huygens_cassini::ReturnCode;
use huygens_sim_testkit::{Cluster, Machine, Node, Packet};

use super::{LONG, PATIENCE, Party, SETTLE, Two, body, received};
use crate::{contents, heap};

const SMALL_LIMIT: usize = 64 << 10;
/// The small receiver's overflow buffers, and the charge for the arrivals that can be unread.
const OVERSHOOT: usize = (64 << 10) + 256 * 512;
/// For each node: its queued sends, or its early messages, and the model's tables.
const HEAP_GROWTH: isize = 1 << 20;

pub(crate) fn small() -> MessengerOptions {
    MessengerOptions::default().unexpected_bytes(SMALL_LIMIT)
}

pub(crate) fn refusals(cluster: &Cluster) -> usize {
    let is_refusal = |it: &Packet| it.return_code() == Some(ReturnCode::PT_DISABLED);
    cluster.take_trace().into_iter().filter(is_refusal).count()
}

fn length_of(number: u64) -> usize {
    match number % 1000 {
        0 => LONG,
        1..10 => 3000,
        other => other as usize % 150,
    }
}

/// The receiver asks only for what a probe has found, so every message is unexpected.
fn flood(chip: Chip, senders: usize, each: u64) {
    let mut cluster = Cluster::new(3);
    let mut join =
        || Party::new(cluster.add_node_with(chip, &Domain::builder()).unwrap(), &small());
    let (receiver, senders) = (join(), (0..senders).map(|_| join()).collect::<Vec<_>>());
    let (mut posted, mut expected) = (vec![0; senders.len()], BTreeMap::new());
    let (sink, mut most_held, mut refused) = (receiver.room(LONG), 0, 0);
    let (heap_at_start, mut most_growth) = (heap::held(), 0);
    cluster.start_trace();
    while expected.values().sum::<u64>() < each * senders.len() as u64 {
        for (sender, number) in senders.iter().zip(&mut posted) {
            while *number < each {
                let (bytes, peer) = (body(*number, length_of(*number)), sender.peer(&receiver));
                let region = (bytes.len() > 150).then(|| sender.holding(&bytes));
                let outgoing = region
                    .as_ref()
                    .map_or(Outgoing::inject(&bytes, peer), |it| Outgoing::new(it, peer));
                match sender.messenger.post_send(outgoing.with_data(*number).quiet()) {
                    Ok(_) => *number += 1,
                    Err(error) if error.kind() == ErrorKind::QueueFull => break,
                    Err(error) => panic!("{error}"),
                }
            }
        }
        cluster.run_for(Duration::from_micros(300));
        refused += refusals(&cluster);
        most_growth = most_growth.max(heap::held() - heap_at_start);
        most_held = most_held.max(receiver.messenger.unexpected_bytes().unwrap());
        assert!(cluster.elapsed() < PATIENCE, "stuck at {expected:?}");
        for _ in 0..100 {
            if receiver.messenger.probe(Selector::plain()).unwrap().is_none() {
                break;
            }
            let envelope = receiver
                .messenger
                .receive(Incoming::new(&sink, Selector::plain()), PATIENCE)
                .unwrap();
            let number = expected.entry(envelope.source).or_insert(0);
            assert_eq!((envelope.data, envelope.length), (Some(*number), length_of(*number)));
            let mut bytes = vec![0; envelope.length];
            sink.read(0, &mut bytes).unwrap();
            assert_eq!(bytes, body(*number, envelope.length));
            *number += 1;
        }
    }
    cluster.run_for(SETTLE);
    println!("at most {most_held} bytes held, {most_growth} of heap, and {refused} refusals");
    assert!(most_growth < HEAP_GROWTH * (1 + senders.len().cast_signed()));
    assert!(expected.values().all(|&count| count == each));
    assert!(
        senders.iter().all(|sender| sender.messenger.poll().unwrap().is_none()),
        "a send failed"
    );
    assert_eq!(receiver.messenger.probe(Selector::plain()).unwrap(), None);
    assert_eq!(receiver.messenger.unexpected_bytes().unwrap(), 0);
    assert!((SMALL_LIMIT..SMALL_LIMIT + OVERSHOOT).contains(&most_held), "{most_held}");
    assert!(refused > 100, "flow control hardly ran: {refused} refusals");
    assert_eq!(receiver.domain.telemetry().unwrap()["events_dropped_ordinary_cntr"], 0);
}

#[test]
fn a_hundred_thousand_unexpected_messages_arrive_once_and_in_order_in_bounded_memory() {
    flood(Chip::Cassini1, 4, 25_000);
}

#[test]
fn a_cassini_2_which_counts_one_more_drop_recovers_too() {
    flood(Chip::Cassini2, 3, 1500);
}

/// Sends until the receiver is full and the sender has stalled.
fn fill(sender: &Party, receiver: &Party, cluster: &Cluster) {
    for _ in 0..1000 {
        sender
            .messenger
            .post_send(Outgoing::inject(&[], sender.peer(receiver)).tagged(1).quiet())
            .unwrap();
    }
    cluster.run_for(SETTLE);
    assert!(receiver.messenger.unexpected_bytes().unwrap() >= SMALL_LIMIT);
}

#[test]
fn a_full_receiver_is_left_in_peace_and_still_takes_what_it_expects_from_others() {
    let Two { sender, receiver, mut cluster, .. } = Two::with(&Domain::builder(), &small());
    fill(&sender, &receiver, &cluster);
    cluster.start_trace();
    cluster.run_for(Duration::from_secs(1));
    assert_eq!(cluster.take_trace().len(), 0);

    let other = Party::new(cluster.add_node().unwrap(), &small());
    let (source, sink) = (other.holding(&body(1, LONG)), receiver.room(LONG));
    other.messenger.post_send(Outgoing::new(&source, other.peer(&receiver)).tagged(2)).unwrap();
    cluster.run_for(SETTLE);
    assert_eq!(refusals(&cluster), 1);
    receiver.messenger.post_receive(Incoming::new(&sink, Selector::tagged(2))).unwrap();
    assert_eq!(received(&receiver.next()).2, LONG);
    assert_eq!(contents(&sink), contents(&source));
    other.next().result.unwrap();
}

/// Has the full `receiver` refuse a new sender, whose link is cut before it can report that.
fn lose_a_sender(receiver: &Party, cluster: &mut Cluster, patience: Duration) -> (Party, Node) {
    let machine = Machine::default().settings(Domain::builder().peer_timeout(patience));
    let node = cluster.start(&machine).unwrap();
    let lost = Party::new((*node).clone(), &small());
    cluster.start_trace();
    lost.messenger.post_send(Outgoing::inject(&[], lost.peer(receiver))).unwrap();
    while refusals(cluster) == 0 {
        assert!(cluster.elapsed() < patience);
        cluster.run_for(Duration::from_nanos(100));
    }
    node.cut_link();
    (lost, node)
}

#[test]
fn an_expected_message_that_is_on_its_way_does_not_pass_one_that_was_refused() {
    let timeout = Duration::from_millis(100);
    let gaps = (0..2000).step_by(250).map(Duration::from_nanos);
    for (gap, has_late_report) in gaps.flat_map(|gap| [(gap, false), (gap, true)]) {
        let Two { sender, receiver, mut cluster, .. } =
            Two::with(&Domain::builder().peer_timeout(timeout), &small());
        let (other, sink) = (Party::new(cluster.add_node().unwrap(), &small()), receiver.room(0));
        let message = |tag| Outgoing::inject(&[], other.peer(&receiver)).tagged(tag);
        // Only a peer that has been reached is sent more than one message at a time.
        other.messenger.send(message(1), PATIENCE).unwrap();
        fill(&sender, &receiver, &cluster);
        let _late = has_late_report.then(|| {
            let (late, node) = lose_a_sender(&receiver, &mut cluster, 30 * timeout);
            cluster.run_for(3 * timeout);
            node.restore_link();
            cluster.run_for(10 * timeout);
            (late, node)
        });
        receiver.messenger.post_receive(Incoming::new(&sink, Selector::tagged(3))).unwrap();
        other.messenger.post_send(message(2)).unwrap();
        cluster.run_for(gap);
        other.messenger.post_send(message(3)).unwrap();
        assert!(receiver.messenger.wait(SETTLE).unwrap().is_none(), "{gap:?} behind");

        receiver.messenger.receive(Incoming::new(&sink, Selector::tagged(2)), SETTLE).unwrap();
        assert_eq!(received(&receiver.next()).0.tag, Some(3));
    }
}

#[test]
fn a_stalled_sender_outwaits_a_slow_receiver_and_notices_a_dead_one() {
    let settings = Domain::builder().peer_timeout(Duration::from_millis(100));
    let Two { sender, receiver, cluster, .. } = Two::with(&settings, &small());
    fill(&sender, &receiver, &cluster);
    assert!(sender.messenger.wait(Duration::from_secs(2)).unwrap().is_none());
    drop(receiver);
    assert_eq!(sender.next().result.unwrap_err().kind(), ErrorKind::Unreachable);
}

#[test]
fn a_sender_that_is_cut_off_before_it_reports_a_refusal_holds_the_others_up_for_two_timeouts() {
    let timeout = Duration::from_millis(100);
    let Two { sender, receiver, mut cluster, .. } =
        Two::with(&Domain::builder().peer_timeout(timeout), &small());
    fill(&sender, &receiver, &cluster);
    let other = Party::new(cluster.add_node().unwrap(), &small());
    let _lost = lose_a_sender(&receiver, &mut cluster, timeout);
    let (since, sink) = (cluster.elapsed(), receiver.room(0));
    other.messenger.post_send(Outgoing::inject(&[], other.peer(&receiver)).tagged(2)).unwrap();
    receiver.messenger.receive(Incoming::new(&sink, Selector::tagged(2)), PATIENCE).unwrap();
    assert!((since + timeout..since + 3 * timeout).contains(&cluster.elapsed()));
}

#[test]
fn completions_that_nobody_takes_hold_the_senders_back_and_none_is_lost() {
    let Two { sender, receiver, peer, cluster } = Two::with(&Domain::builder(), &small().depth(16));
    let sink = receiver.room(8);
    receiver.messenger.post_receive(Incoming::new(&sink, Selector::plain()).multiple(1)).unwrap();
    let send =
        |number| sender.messenger.post_send(Outgoing::inject(&[], peer).with_data(number).quiet());
    let posted = (0..5000).take_while(|&number| {
        send(number).is_ok() || {
            cluster.run_for(SETTLE);
            send(number).is_ok()
        }
    });
    let posted = posted.count() as u64;
    assert!((64..1000).contains(&posted), "{posted}");
    for number in 0..posted {
        assert_eq!(received(&receiver.next()).0.data, Some(number));
    }
}
