//! A cable that loses, delays, reorders and duplicates packets. It wraps any other.
//!
//! It acts on its own NIC's requests and on the responses to them. Each of the two has its own
//! stream of chance, so a seed fixes the fate of the n-th request whatever the timing.

use std::collections::BTreeMap;
use std::time::Duration;

use huygens_bus::{Timestamp, VolatileSlice};
use huygens_cassini::NodeId;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::{Cable, Departure, Filling, Receiver, Reception, Request, RequestKind, Response};

/// The longest that a reordered packet or a duplicate lags behind its place.
const LONGEST_LAG: Duration = Duration::from_micros(20);
/// With this many requests held, the cable takes no more.
const CAPACITY: usize = 4096;
/// A held packet that finds no room is offered again after this long.
const RETRY: Duration = Duration::from_micros(100);
/// And is lost if it has found none for this long.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// What happens to packets. The shares run from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PacketFaults {
    /// The share that is lost.
    pub loss: f64,
    /// The share that lags, so that later ones overtake it.
    pub reordering: f64,
    /// The share that arrives twice.
    pub duplication: f64,
    /// Added to every packet's way.
    pub delay: Duration,
}

/// How many packets have met each fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FaultCounts {
    /// Lost by chance, or to a link that was down.
    pub lost: u64,
    /// Made to lag.
    pub reordered: u64,
    /// Delivered twice.
    pub duplicated: u64,
}

impl std::ops::Add for FaultCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            lost: self.lost + other.lost,
            reordered: self.reordered + other.reordered,
            duplicated: self.duplicated + other.duplicated,
        }
    }
}

/// The state that lasts from step to step.
#[derive(Debug)]
pub struct Mischief {
    /// What it does to the packets to come.
    pub faults: PacketFaults,
    /// What it has done.
    pub counts: FaultCounts,
    requests: Lane<Request>,
    responses: Lane<Response>,
    now: Timestamp,
}

#[derive(Debug)]
struct Lane<Header> {
    random: ChaCha8Rng,
    /// Drawn for a packet that then had to wait.
    drawn: Option<Fate>,
    /// By when each is due, and then by the order in which they came.
    held: BTreeMap<(Timestamp, u64), (NodeId, Header, Vec<u8>)>,
    holds: u64,
    releases: u64,
}

#[derive(Clone, Copy, Debug)]
struct Fate {
    is_lost: bool,
    lag: Option<Duration>,
    duplicate_lag: Option<Duration>,
}

impl Fate {
    const LOST: Self = Self { is_lost: true, lag: None, duplicate_lag: None };

    fn is_plain(self, faults: &PacketFaults) -> bool {
        let is_untouched = !self.is_lost && self.lag.is_none() && self.duplicate_lag.is_none();
        is_untouched && faults.delay.is_zero()
    }
}

impl<Header: Copy> Lane<Header> {
    fn new(seed: u64, stream: u64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(stream);
        Self { random, drawn: None, held: BTreeMap::new(), holds: 0, releases: 0 }
    }

    /// The next packet's fate. It stays the same until `drawn` is cleared.
    fn fate(&mut self, faults: &PacketFaults) -> Fate {
        let random = &mut self.random;
        *self.drawn.get_or_insert_with(|| {
            let mut strike = |share: f64| {
                let lag = random.random_range(Duration::from_nanos(1)..=LONGEST_LAG);
                (random.random::<f64>() < share).then_some(lag)
            };
            Fate {
                is_lost: strike(faults.loss).is_some(),
                lag: strike(faults.reordering),
                duplicate_lag: strike(faults.duplication),
            }
        })
    }

    fn inflict(
        &mut self,
        fate: Fate,
        due: Timestamp,
        packet: &(NodeId, Header, Vec<u8>),
        counts: &mut FaultCounts,
    ) {
        if fate.is_lost {
            counts.lost += 1;
            return;
        }
        counts.reordered += u64::from(fate.lag.is_some());
        counts.duplicated += u64::from(fate.duplicate_lag.is_some());
        for lag in [fate.lag.unwrap_or_default()].into_iter().chain(fate.duplicate_lag) {
            self.holds += 1;
            self.held.insert((due + lag, self.holds), packet.clone());
        }
    }

    /// Offers the packets that are due, and says whether any were taken. One that is not holds up
    /// the others of its node.
    fn release(
        &mut self,
        now: Timestamp,
        mut take: impl FnMut(NodeId, &Header, &mut [u8]) -> bool,
    ) -> bool {
        let (mut blocked, mut gone) = (Vec::new(), Vec::new());
        for (&key, (node, header, payload)) in self.held.range_mut(..=(now, u64::MAX)) {
            let is_blocked = blocked.contains(node);
            if !is_blocked && take(*node, header, payload) || key.0 + LONGEST_WAIT < now {
                gone.push(key);
            } else if !is_blocked {
                blocked.push(*node);
            }
        }
        for key in &gone {
            self.held.remove(key);
            self.releases += 1;
        }
        !gone.is_empty()
    }

    fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        self.held.first_key_value().map(|(&(due, _), _)| if due > now { due } else { now + RETRY })
    }
}

impl Mischief {
    /// It does nothing until it is given [`Self::faults`].
    pub fn new(seed: u64) -> Self {
        Self {
            faults: PacketFaults::default(),
            counts: FaultCounts::default(),
            requests: Lane::new(seed, 0),
            responses: Lane::new(seed, 1),
            now: Timestamp::default(),
        }
    }

    /// When a held packet needs the next step.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let request = self.requests.next_deadline(self.now);
        request.into_iter().chain(self.responses.next_deadline(self.now)).min()
    }

    /// The cable as the NIC sees it for one step. Nothing passes to or from a node that `is_cut`.
    pub fn around<'step, C>(
        &'step mut self,
        cable: &'step mut C,
        now: Timestamp,
        is_cut: &'step dyn Fn(NodeId) -> bool,
    ) -> FaultyCable<'step, C> {
        self.now = now;
        FaultyCable { inner: cable, mischief: self, is_cut }
    }
}

/// A cable, or the receiver at its end, with [`Mischief`] around it.
#[expect(missing_debug_implementations, reason = "it holds a closure, and lasts for one step")]
pub struct FaultyCable<'step, Inner> {
    inner: &'step mut Inner,
    mischief: &'step mut Mischief,
    is_cut: &'step dyn Fn(NodeId) -> bool,
}

impl<C: Cable> Cable for FaultyCable<'_, C> {
    fn burst_packets(&self) -> u8 {
        self.inner.burst_packets()
    }

    fn send(
        &mut self,
        node: NodeId,
        request: &Request,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure {
        let Mischief { faults, counts, requests, now, .. } = &mut *self.mischief;
        let mut fate = if (self.is_cut)(node) { Fate::LOST } else { requests.fate(faults) };
        // Nothing could tell the copy from a second request, and a real fabric makes none.
        if request.restricted && !matches!(request.kind, RequestKind::Put | RequestKind::Get) {
            fate.duplicate_lag = None;
        }
        if fate.is_plain(faults) {
            let departure = self.inner.send(node, request, fill);
            requests.drawn.take_if(|_| departure == Departure::Sent);
            return departure;
        }
        if requests.held.len() >= CAPACITY {
            return Departure::Blocked { progress: requests.releases };
        }
        let mut payload = vec![0; request.payload_bytes.into()];
        let packet = match fill(payload.as_mut_slice().into()) {
            Filling::Done => (node, *request, payload),
            Filling::Failed => (node, request.without_source(), Vec::new()),
            Filling::Later => return Departure::Withheld,
        };
        requests.drawn = None;
        requests.inflict(fate, *now + faults.delay, &packet, counts);
        self.release_requests();
        Departure::Sent
    }

    fn finish_sending(&mut self) {
        self.inner.finish_sending();
    }

    fn receive(&mut self, receiver: &mut impl Receiver) -> bool {
        let sent_any = self.release_requests();
        self.inner.finish_sending();
        let (mischief, is_cut) = (&mut *self.mischief, self.is_cut);
        let took_any = self.inner.receive(&mut FaultyCable { inner: receiver, mischief, is_cut });
        let Mischief { responses, now, .. } = &mut *self.mischief;
        let handed_any = responses.release(*now, |node, response, payload| {
            receiver.response(node, response, payload.into()) == Reception::Done(())
        });
        sent_any || took_any || handed_any
    }
}

impl<C: Cable> FaultyCable<'_, C> {
    fn release_requests(&mut self) -> bool {
        self.mischief.requests.release(self.mischief.now, |node, request, payload| {
            let departure = self.inner.send(node, request, |room| {
                room.copy_from(payload);
                Filling::Done
            });
            !matches!(departure, Departure::Blocked { .. })
        })
    }
}

impl<R: Receiver> Receiver for FaultyCable<'_, R> {
    fn request(
        &mut self,
        request: &Request,
        payload: VolatileSlice<'_>,
        reply: VolatileSlice<'_>,
    ) -> Reception<Option<Response>> {
        if (self.is_cut)(request.source) {
            self.mischief.counts.lost += 1;
            return Reception::Done(None);
        }
        self.inner.request(request, payload, reply)
    }

    fn response(
        &mut self,
        node: NodeId,
        response: &Response,
        payload: VolatileSlice<'_>,
    ) -> Reception<()> {
        let Mischief { faults, counts, responses, now, .. } = &mut *self.mischief;
        let fate = if (self.is_cut)(node) { Fate::LOST } else { responses.fate(faults) };
        if fate.is_plain(faults) {
            let reception = self.inner.response(node, response, payload);
            responses.drawn.take_if(|_| reception != Reception::Later);
            return reception;
        }
        let mut packet = (node, *response, vec![0; payload.len()]);
        payload.copy_to(&mut packet.2);
        responses.drawn = None;
        responses.inflict(fate, *now + faults.delay, &packet, counts);
        Reception::Done(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::switch::{Header, Switch};

    struct Deaf;

    impl Receiver for Deaf {
        fn request(
            &mut self,
            _: &Request,
            _: VolatileSlice<'_>,
            _: VolatileSlice<'_>,
        ) -> Reception<Option<Response>> {
            Reception::Done(None)
        }

        fn response(&mut self, _: NodeId, _: &Response, _: VolatileSlice<'_>) -> Reception<()> {
            Reception::Done(())
        }
    }

    /// Sends 200 numbered requests, `gap` apart and each after `stumbles` tries that have to wait.
    /// Gives their numbers as they left.
    fn send_through(faults: PacketFaults, seed: u64, gap: Duration, stumbles: usize) -> Vec<u64> {
        let (node, mut switch, mut now) = (NodeId::ZERO, Switch::new(1), Timestamp::default());
        let mut mischief = Mischief { faults, ..Mischief::new(seed) };
        switch.plug(node);
        switch.start_trace();
        for number in 0..200 {
            let request = Request { header_data: number, ..Request::decode([0; Request::WORDS]) };
            let mut port = switch.port(node);
            let mut cable = mischief.around(&mut port, now, &|_| false);
            for _ in 0..stumbles {
                assert_eq!(cable.send(node, &request, |_| Filling::Later), Departure::Withheld);
            }
            assert_eq!(cable.send(node, &request, |_| Filling::Done), Departure::Sent);
            now = now + gap;
        }
        mischief.around(&mut switch.port(node), now + LONGEST_LAG, &|_| false).receive(&mut Deaf);
        let numbers =
            switch.take_trace().into_iter().filter_map(|crossing| match crossing.header {
                Header::Request(request) => Some(request.header_data),
                Header::Response(_) => None,
            });
        numbers.collect()
    }

    #[test]
    fn each_fault_does_its_own_harm_and_no_other() {
        let (none, gap) = (PacketFaults::default(), Duration::from_micros(1));
        let all: Vec<_> = (0..200).collect();
        assert_eq!(send_through(none, 1, gap, 0), all);

        let left = send_through(PacketFaults { loss: 0.25, ..none }, 1, gap, 0);
        assert!(left.is_sorted() && (130..170).contains(&left.len()), "{left:?}");

        let mut left = send_through(PacketFaults { reordering: 0.25, ..none }, 1, gap, 0);
        assert_ne!(left, all);
        left.sort_unstable();
        assert_eq!(left, all);

        let mut left = send_through(PacketFaults { duplication: 0.1, ..none }, 1, gap, 0);
        assert!((208..235).contains(&left.len()), "{left:?}");
        left.sort_unstable();
        left.dedup();
        assert_eq!(left, all);
    }

    #[test]
    fn a_seed_picks_the_same_packets_whatever_the_timing() {
        let faults =
            PacketFaults { loss: 0.2, reordering: 0.2, duplication: 0.2, ..Default::default() };
        let [first, slower, other] =
            [(7, 0, 0), (7, 50, 2), (8, 0, 0)].map(|(seed, gap, stumbles)| {
                let mut left = send_through(faults, seed, Duration::from_micros(gap), stumbles);
                left.sort_unstable();
                left
            });
        assert_eq!(first, slower);
        assert_ne!(first, other);
    }
}
