//! Completions, back-pressure, flush and fence.

use std::time::Duration;

use huygens::{Atomic, Comparison, Complex, ErrorKind, Operation, RemoteKey};
use huygens_sim_testkit::{Packet, PacketKind};

use crate::{Pair, contents, pattern};

const A_WHILE: Duration = Duration::from_millis(1);

/// The trace as `q` for each request and `r` for each response.
fn shape(trace: &[Packet]) -> String {
    trace
        .iter()
        .map(|packet| if packet.kind() == PacketKind::Response { 'r' } else { 'q' })
        .collect()
}

#[test]
fn a_full_queue_is_back_pressure() {
    for depth in [1, 7, 256, 4096] {
        let pair = Pair::new(8);
        let mut endpoint = pair.initiator.endpoint_with_depth(depth).unwrap();
        let add = Operation::atomic(Atomic::Sum(1_u64), pair.remote.at(0));
        for round in 1..=3 {
            for context in 0..depth as u64 {
                endpoint.fence();
                endpoint.post(add.with_context(context)).unwrap();
            }
            assert_eq!(endpoint.post(add).unwrap_err().kind(), ErrorKind::QueueFull);
            // Completions that nobody has taken still count.
            endpoint.wait_until_idle().unwrap();
            assert_eq!(endpoint.post(add).unwrap_err().kind(), ErrorKind::QueueFull);
            for context in 0..depth as u64 {
                let completion = endpoint.poll().unwrap().unwrap();
                assert_eq!((completion.context, completion.result.is_ok()), (context, true));
            }
            assert_eq!(pair.region.load_u64(0).unwrap(), round * depth as u64);
        }
        assert_eq!(pair.initiator.telemetry().unwrap()["events_dropped_ordinary_cntr"], 0);
    }
}

#[test]
fn a_blocking_call_on_a_full_queue_waits_and_keeps_the_other_completions() {
    let pair = Pair::new(8);
    let mut endpoint = pair.initiator.endpoint_with_depth(2).unwrap();
    let add = Operation::atomic(Atomic::Sum(1_u64), pair.remote.at(0));
    let posted = [(); 2].map(|()| endpoint.post(add).unwrap());
    endpoint.fence();
    assert_eq!(endpoint.fetch_atomic(Atomic::Sum(0_u64), pair.remote.at(0)).unwrap(), 2);
    assert_eq!([(); 2].map(|()| endpoint.poll().unwrap().unwrap().id), posted);
    assert!(endpoint.wait(A_WHILE).unwrap().is_none());
}

#[test]
fn quiet_operations_report_only_failures_and_need_no_polling() {
    let mut pair = Pair::new(8);
    let add = Operation::atomic(Atomic::Sum(1_u64), pair.remote.at(0)).quiet();
    let mut posted = 0;
    while posted < 2000 {
        match pair.endpoint.post(add) {
            Ok(_) => posted += 1,
            Err(error) => assert_eq!(error.kind(), ErrorKind::QueueFull),
        }
    }
    pair.endpoint.wait_until_idle().unwrap();
    let forged = pair.initiator.connect(&pair.region.descriptor().with_key(RemoteKey(1))).unwrap();
    let failing = pair.endpoint.post(Operation::inject(b"x", forged.at(0)).quiet()).unwrap();
    assert_eq!(pair.endpoint.wait(A_WHILE).unwrap().unwrap().id, failing);
    assert_eq!(pair.region.load_u64(0).unwrap(), 2000);
}

#[test]
fn waiting_ends_at_its_timeout() {
    let mut pair = Pair::new(8);
    let start = pair.cluster.elapsed();
    assert!(pair.endpoint.wait(Duration::from_secs(3)).unwrap().is_none());
    let waited = pair.cluster.elapsed().saturating_sub(start);
    assert!((3.0..3.01).contains(&waited.as_secs_f64()), "{waited:?}");
}

#[test]
fn injected_bytes_are_copied_when_posted() {
    let mut pair = Pair::new(512);
    let mut bytes = [1; 256];
    pair.endpoint.post(Operation::inject(&bytes, pair.remote.at(0))).unwrap();
    // The fence keeps the NIC from reading the second until long after it is posted.
    pair.endpoint.fence();
    bytes.fill(2);
    pair.endpoint.post(Operation::inject(&bytes, pair.remote.at(256))).unwrap();
    bytes.fill(3);
    pair.endpoint.wait_until_idle().unwrap();
    assert_eq!(contents(&pair.region), [[1; 256], [2; 256]].concat());
}

#[test]
fn a_fence_holds_back_what_follows_even_after_a_failure() {
    let mut pair = Pair::new(16);
    pair.cluster.start_trace();
    for (is_fenced, expected) in [(false, "qqrr"), (true, "qrqr")] {
        pair.endpoint.post(Operation::atomic_write(1, pair.remote.at(1))).unwrap();
        if is_fenced {
            pair.endpoint.fence();
        }
        pair.endpoint.atomic_write(2, pair.remote.at(8)).unwrap();
        assert_eq!(shape(&pair.cluster.take_trace()), expected);
        assert_eq!(
            pair.endpoint.poll().unwrap().unwrap().result.unwrap_err().kind(),
            ErrorKind::Misaligned
        );
    }
}

#[test]
fn a_flush_makes_the_target_nic_flush_and_costs_no_extra_round_trip() {
    let mut pair = Pair::new(4096);
    let flushes = |pair: &Pair| pair.target.telemetry().unwrap()["dmawr_flush_reqs"];
    let _ = pair.endpoint.run(Operation::inject(b"acknowledged", pair.remote.at(0))).unwrap();
    assert_eq!(flushes(&pair), 0);

    pair.cluster.start_trace();
    pair.endpoint.post(Operation::inject(b"data", pair.remote.at(100))).unwrap();
    pair.endpoint.flush(pair.remote.range(100..104)).unwrap();
    assert_eq!((flushes(&pair), shape(&pair.cluster.take_trace()).as_str()), (1, "qqrr"));

    // A fetching atomic travels on the other connection, and a flush can follow only one of them.
    let fetch = Operation::fetch_atomic(Atomic::Sum(1_u8), pair.remote.at(0));
    pair.endpoint.post(fetch).unwrap();
    pair.endpoint.flush(&pair.remote).unwrap();
    assert_eq!((flushes(&pair), shape(&pair.cluster.take_trace()).as_str()), (2, "qqrr"));
    pair.endpoint.post(Operation::inject(b"data", pair.remote.at(100))).unwrap();
    pair.endpoint.post(fetch).unwrap();
    pair.endpoint.flush(&pair.remote).unwrap();
    assert_eq!((flushes(&pair), shape(&pair.cluster.take_trace()).as_str()), (3, "qqrrqr"));

    pair.endpoint.put(&pair.buffer(&pattern(4096)), pair.remote.at(0)).unwrap();
    assert_eq!(flushes(&pair), 4, "once for the message, not for each packet");
}

#[test]
fn wide_and_floating_types_reach_memory_as_c_lays_them_out() {
    let Pair { mut endpoint, remote, region, .. } = Pair::new(48);
    let (single, double) =
        (Complex { real: 1.5_f32, imaginary: -2.0 }, Complex { real: 0.25_f64, imaginary: 8.0 });
    let wide =
        Atomic::CompareSwap { operand: 0, comparison: Comparison::Equal, new: u128::MAX - 1 };
    endpoint.atomic(Atomic::Sum(double), remote.at(0)).unwrap();
    endpoint.atomic(wide, remote.at(16)).unwrap();
    endpoint.atomic(Atomic::Swap(single), remote.at(32)).unwrap();
    endpoint.atomic(Atomic::Min(-0.5_f64), remote.at(40)).unwrap();
    let expected = [
        &0.25_f64.to_le_bytes()[..],
        &8.0_f64.to_le_bytes(),
        &(u128::MAX - 1).to_le_bytes(),
        &1.5_f32.to_le_bytes(),
        &(-2.0_f32).to_le_bytes(),
        &(-0.5_f64).to_le_bytes(),
    ];
    assert_eq!(contents(&region), expected.concat());
    assert_eq!(endpoint.fetch_atomic(Atomic::Sum(double), remote.at(0)).unwrap(), double);
    assert_eq!(endpoint.fetch_atomic(wide, remote.at(16)).unwrap(), u128::MAX - 1);
    let completion =
        endpoint.run(Operation::fetch_atomic(Atomic::Sum(single), remote.at(32))).unwrap();
    assert_eq!((completion.fetched(), completion.fetched::<u64>()), (Some(single), None));
}

#[test]
fn dropping_an_endpoint_finishes_what_it_posted() {
    let Pair { mut endpoint, remote, region, .. } = Pair::new(8);
    for _ in 0..100 {
        endpoint.fence();
        endpoint.post(Operation::atomic(Atomic::Sum(1_u64), remote.at(0))).unwrap();
    }
    drop(endpoint);
    assert_eq!(region.load_u64(0).unwrap(), 100);
}

#[test]
fn a_domain_can_reach_its_own_regions() {
    let pair = Pair::new(8);
    let own = pair.target.connect(&pair.region.descriptor()).unwrap();
    pair.target.endpoint().unwrap().atomic_write(5, own.at(0)).unwrap();
    assert_eq!(pair.region.load_u64(0).unwrap(), 5);
}

#[test]
fn taking_a_completion_does_not_run_the_nic() {
    let mut pair = Pair::new(8);
    pair.endpoint.post(Operation::inject(&[1], pair.remote.at(0))).unwrap();
    assert!((0..100).all(|_| pair.endpoint.take().unwrap().is_none()));
    pair.cluster.run_for(Duration::from_millis(1));
    pair.endpoint.take().unwrap().unwrap().result.unwrap();
}
