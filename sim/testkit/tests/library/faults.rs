//! Links that go down, and NICs that lose events, vanish or are reset.

use std::time::Duration;

use huygens::{Atomic, Error, ErrorKind, Level, Operation, ReturnCode};
use huygens_sim_testkit::{Cluster, Faults, Machine};

use crate::{EVERY_RIGHT, Pair, contents, pattern};

const NOW: Duration = Duration::ZERO;
const PEER_TIMEOUT: Duration = Duration::from_secs(10);

fn milliseconds(count: u64) -> Duration {
    Duration::from_millis(count)
}

impl Pair {
    fn afflict_initiator(&self, faults: &Faults) {
        self.cluster.set_faults_of(self.initiator.address().node(), faults);
    }

    fn post_additions(&mut self, count: u64) {
        for _ in 0..count {
            self.endpoint.post(Operation::atomic(Atomic::Sum(1_u64), self.remote.at(0))).unwrap();
        }
    }

    fn add(&mut self) -> Result<u64, Error> {
        self.endpoint.fetch_atomic(Atomic::Sum(1_u64), self.remote.at(0))
    }

    fn take_results(&mut self) -> Vec<Result<(), Error>> {
        self.endpoint.wait_until_idle().unwrap();
        std::iter::from_fn(|| self.endpoint.poll().unwrap()).map(|it| it.result).collect()
    }
}

#[test]
fn a_delay_slows_both_ways_and_one_beyond_the_packet_timeout_repeats_nothing() {
    for delay in [Duration::from_micros(300), milliseconds(400)] {
        let mut pair = Pair::new(8);
        pair.afflict_initiator(&Faults::none().delay(delay));
        let start = pair.cluster.elapsed();
        assert!((0..3).all(|count| pair.add().unwrap() == count));
        let each = pair.cluster.elapsed().saturating_sub(start) / 3;
        assert!((2 * delay..2 * delay + delay / 2).contains(&each), "{each:?}");
        pair.cluster.run_for(3 * delay);
        assert_eq!(pair.region.load_u64(0).unwrap(), 3);
        let repeats = pair.target.telemetry().unwrap()["trs_hit_on_req"];
        assert_eq!(repeats > 0, delay > milliseconds(1));
    }
}

#[test]
fn a_flapping_link_loses_no_operation() {
    let mut pair = Pair::new(8);
    let flap = Faults::none().flap(Duration::from_micros(170), Duration::from_micros(60));
    pair.cluster.set_faults(&flap);
    assert!((0..1000).all(|count| pair.add().unwrap() == count));
    assert!(pair.cluster.fault_counts().lost > 10);
}

#[test]
fn a_partition_that_heals_in_time_only_delays_and_holds_up_no_other_peer() {
    let mut pair = Pair::new(4 << 20);
    let neighbour = pair.cluster.add_node().unwrap();
    let near = neighbour.allocate(8, EVERY_RIGHT).unwrap();
    let (start, outage) = (pair.cluster.elapsed(), PEER_TIMEOUT * 8 / 10);
    let far_side = [pair.target.address().node()];
    pair.cluster.set_faults(&Faults::none().partition(&far_side, NOW..outage));

    // More packets than a connection's window, so the message cannot simply be sent and forgotten.
    let data = pair.buffer(&pattern(4 << 20));
    pair.endpoint.post(Operation::put(&data, pair.remote.at(0))).unwrap();
    let remote = pair.initiator.connect(&near.descriptor()).unwrap();
    pair.endpoint.atomic_write(7, remote.at(0)).unwrap();
    assert!(pair.cluster.elapsed() < start + milliseconds(20));

    assert!(matches!(pair.take_results()[..], [Ok(())]));
    assert!(pair.cluster.elapsed() > start + outage);
    assert!(contents(&pair.region) == pattern(4 << 20));
}

#[test]
fn a_partition_that_lasts_fails_each_operation_once_within_the_peer_timeout() {
    let mut pair = Pair::new(8);
    pair.add().unwrap();
    pair.afflict_initiator(&Faults::none().partition(&[], NOW..2 * PEER_TIMEOUT));
    let start = pair.cluster.elapsed();
    pair.post_additions(100);
    pair.cluster.run_for(PEER_TIMEOUT / 2);
    pair.post_additions(100);
    let results = pair.take_results();
    let waited = pair.cluster.elapsed().saturating_sub(start);
    assert!((PEER_TIMEOUT * 9 / 10..PEER_TIMEOUT).contains(&waited), "{waited:?}");
    assert_eq!(results.len(), 200);
    for error in results.into_iter().map(Result::unwrap_err) {
        let expected = (ErrorKind::Unreachable, Some(ReturnCode::UNDELIVERABLE));
        assert_eq!((error.kind(), error.return_code()), expected);
    }
    let resent = pair.initiator.telemetry().unwrap()["retry_srb_requests"];
    assert!((20..64).contains(&resent), "the pauses grow, and one packet probes: {resent}");

    pair.cluster.run_for(2 * PEER_TIMEOUT);
    assert_eq!(pair.add().unwrap(), 1, "the connection goes on past the gap");
}

#[test]
fn a_buffer_that_is_free_once_sent_is_resent_as_it_was() {
    let mut pair = Pair::new(5000);
    pair.afflict_initiator(&Faults::none().partition(&[], NOW..milliseconds(50)));
    let data = pair.buffer(&pattern(5000));
    pair.endpoint
        .run(Operation::put(&data, pair.remote.at(0)).until(Level::Inject))
        .map(drop)
        .unwrap();
    assert!(contents(&pair.region) == [0; 5000]);
    data.write(0, &[0xee; 5000]).unwrap();
    pair.endpoint.wait_until_idle().unwrap();
    assert!(contents(&pair.region) == pattern(5000));
}

#[test]
fn a_restart_of_either_end_leaves_the_other_able_to_go_on() {
    let mut cluster = Cluster::new(1);
    let [mut near, mut far] = [(); 2].map(|()| cluster.start(&Machine::default()).unwrap());
    for life in 0..6 {
        let region = far.allocate(8, EVERY_RIGHT).unwrap();
        let (remote, mut endpoint) =
            (near.connect(&region.descriptor()).unwrap(), near.endpoint().unwrap());
        for count in 0..5_u64 {
            assert_eq!(endpoint.fetch_atomic(Atomic::Sum(1_u64), remote.at(0)).unwrap(), count);
        }
        let restarted = if life % 3 == 0 { &mut far } else { &mut near };
        *restarted = restarted.restart().unwrap();
    }
}

#[test]
fn lost_completions_are_an_error_and_a_new_endpoint_works() {
    let mut pair = Pair::new(8);
    pair.afflict_initiator(&Faults::none().delay(milliseconds(1)).overflow(NOW..milliseconds(3)));
    let (start, error) = (pair.cluster.elapsed(), pair.add().unwrap_err());
    assert_eq!(error.kind(), ErrorKind::Device);
    assert!(error.to_string().contains("lost events"), "{error}");
    assert!(pair.cluster.elapsed() < start + milliseconds(3));
    assert!(pair.endpoint.poll().is_err());

    pair.cluster.run_for(milliseconds(3));
    pair.endpoint = pair.initiator.endpoint().unwrap();
    assert_eq!(pair.add().unwrap(), 1);
}

#[test]
fn the_retry_handler_makes_up_for_events_that_it_lost() {
    let mut pair = Pair::new(8);
    let outage = NOW..milliseconds(100);
    let faults = Faults::none().overflow(NOW..milliseconds(50)).partition(&[], outage);
    pair.afflict_initiator(&faults);
    pair.post_additions(20);
    assert_eq!(pair.take_results().iter().filter(|result| result.is_ok()).count(), 20);
    assert!(pair.initiator.telemetry().unwrap()["events_dropped_ordinary_cntr"] >= 20);
    assert_eq!(pair.region.load_u64(0).unwrap(), 20);
}

fn device_faults() -> [(Faults, &'static str); 2] {
    let soon = Duration::from_micros(2);
    [
        (Faults::none().vanish_after(soon), "no longer answers"),
        (Faults::none().reset_after(soon), "was reset"),
    ]
}

#[test]
fn a_device_that_vanishes_or_is_reset_under_load_tells_sleepers_and_pollers() {
    type Wait = fn(&mut Pair) -> Result<(), Error>;
    let waits: [Wait; 3] = [
        |pair| pair.endpoint.wait_until_idle(),
        |pair| pair.endpoint.wait(Duration::MAX).map(drop),
        |pair| pair.endpoint.poll().map(drop),
    ];
    for ((faults, reason), wait) in device_faults().iter().flat_map(|it| waits.map(|w| (it, w))) {
        let mut pair = Pair::new(4 << 20);
        let (data, start) = (pair.buffer(&pattern(4 << 20)), pair.cluster.elapsed());
        pair.afflict_initiator(faults);
        pair.endpoint.post(Operation::put(&data, pair.remote.at(0))).unwrap();
        let is_in_time = |pair: &Pair| pair.cluster.elapsed() < start + PEER_TIMEOUT;
        let error = loop {
            assert!(is_in_time(&pair), "{reason}");
            if let Err(error) = wait(&mut pair) {
                break error;
            }
        };
        assert_eq!(error.kind(), ErrorKind::Device, "{error}");
        assert!(error.to_string().contains(reason), "{error}");
        assert_eq!(pair.initiator.allocate(8, EVERY_RIGHT).unwrap_err().kind(), ErrorKind::Device);
        assert_ne!(contents(&pair.region)[0], 0, "the put had begun");

        let Pair { endpoint, initiator, cluster, .. } = pair;
        drop((endpoint, data, initiator));
        assert!(cluster.elapsed() < start + PEER_TIMEOUT, "closing does not wait for it");
    }
}

#[test]
fn the_peers_of_such_a_device_get_an_error_and_no_addition_counts_twice() {
    for (faults, _) in device_faults() {
        let mut pair = Pair::new(8);
        let start = pair.cluster.elapsed();
        pair.cluster.set_faults_of(pair.target.address().node(), &faults);
        let added = (0..1000).take_while(|&count| pair.add().is_ok_and(|old| old == count)).count();
        assert!(pair.cluster.elapsed() < start + PEER_TIMEOUT);
        assert_eq!(pair.add().unwrap_err().kind(), ErrorKind::Unreachable);
        let total = pair.region.load_u64(0).unwrap() as usize;
        assert!(added > 0 && (added..=added + 1).contains(&total), "{added}, {total}");
    }
}
