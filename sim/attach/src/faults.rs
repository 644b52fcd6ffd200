//! What can be made to go wrong with a simulated NIC and its link, and when.

use std::ops::Range;
use std::time::Duration;

use huygens_bus::Timestamp;
use huygens_cassini::NodeId;
use huygens_sim_fabric::Cable;
use huygens_sim_fabric::faults::{FaultCounts, FaultyCable, Mischief, PacketFaults};
use huygens_sim_nic::Nic;

/// The faults of one NIC. The default has none.
///
/// Shares run from 0 to 1, and apply to each request that the NIC sends, and again to each
/// response that comes back. Times count from when the NIC is given the faults.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Faults {
    packets: PacketFaults,
    /// A period, and for how long at its end the link is down.
    flap: Option<(Duration, Duration)>,
    partition: Range<Duration>,
    side: Vec<NodeId>,
    overflow: Range<Duration>,
    vanish: Option<Duration>,
    reset: Option<Duration>,
}

impl Faults {
    /// No faults, to add some to.
    pub fn none() -> Self {
        Self::default()
    }

    /// Loses this share of packets.
    pub fn loss(mut self, share: f64) -> Self {
        self.packets.loss = share;
        self
    }

    /// Holds this share of packets back for up to 20 µs, so that later ones overtake them.
    pub fn reordering(mut self, share: f64) -> Self {
        self.packets.reordering = share;
        self
    }

    /// Delivers this share of packets twice. Restricted atomics are spared.
    pub fn duplication(mut self, share: f64) -> Self {
        self.packets.duplication = share;
        self
    }

    /// Makes every packet take this much longer.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.packets.delay = delay;
        self
    }

    /// Takes the link down for the last `down` of every `period`.
    pub fn flap(self, period: Duration, down: Duration) -> Self {
        Self { flap: Some((period, down)).filter(|_| !period.is_zero()), ..self }
    }

    /// For a time, lets nothing pass between the nodes of `side` and the rest. With no nodes
    /// named, the NIC is alone on its side.
    pub fn partition(self, side: &[NodeId], during: Range<Duration>) -> Self {
        Self { side: side.to_vec(), partition: during, ..self }
    }

    /// For a time, every event finds its queue full.
    pub fn overflow(self, during: Range<Duration>) -> Self {
        Self { overflow: during, ..self }
    }

    /// Takes the NIC off its bus for good: it does nothing, and every read gives all ones.
    pub fn vanish_after(self, time: Duration) -> Self {
        Self { vanish: Some(time), ..self }
    }

    /// Resets the NIC under its driver, which loses every queue and every packet under way.
    pub fn reset_after(self, time: Duration) -> Self {
        Self { reset: Some(time), ..self }
    }

    /// A packet timeout that the delay, both ways, stays well within, even once it is rounded down.
    pub(crate) fn packet_timeout(&self, least: Duration) -> Duration {
        least + 8 * self.packets.delay
    }

    fn is_cut(&self, own: NodeId, other: NodeId, age: Duration) -> bool {
        let is_down = self.flap.is_some_and(|(period, down)| {
            age.as_nanos() % period.as_nanos() + down.as_nanos() >= period.as_nanos()
        });
        let is_across = match self.side.as_slice() {
            [] => own != other,
            side => side.contains(&own) != side.contains(&other),
        };
        is_down || is_across && self.partition.contains(&age)
    }
}

/// One NIC's faults at work.
#[derive(Debug)]
pub(crate) struct Saboteur {
    faults: Faults,
    node: NodeId,
    start: Timestamp,
    now: Timestamp,
    mischief: Mischief,
}

impl Saboteur {
    pub(crate) fn new(node: NodeId, seed: u64) -> Self {
        let (start, now) = Default::default();
        Self { faults: Faults::none(), node, start, now, mischief: Mischief::new(seed) }
    }

    /// One that is at work from `now` on, unless there are no faults.
    pub(crate) fn if_needed(
        node: NodeId,
        faults: &Faults,
        seed: u64,
        now: Timestamp,
    ) -> Option<Self> {
        (*faults != Faults::none()).then(|| {
            tracing::info!("the faults of node {node} have seed {seed}");
            let mut saboteur = Self::new(node, seed);
            saboteur.set_faults(faults, now);
            saboteur
        })
    }

    /// Packets that are being held still arrive.
    pub(crate) fn set_faults(&mut self, faults: &Faults, now: Timestamp) {
        (self.faults, self.mischief.faults) = (faults.clone(), faults.packets);
        (self.start, self.now) = (now, now);
    }

    pub(crate) fn counts(&self) -> FaultCounts {
        self.mischief.counts
    }

    /// Does to the NIC what is due, and has `step` step it on the cable that results.
    #[inline(never)]
    pub(crate) fn step<C: Cable>(
        &mut self,
        nic: &mut Nic,
        cable: &mut C,
        now: Timestamp,
        step: impl FnOnce(&mut Nic, &mut FaultyCable<'_, C>) -> bool,
    ) -> bool {
        self.now = now;
        let (age, faults, node) = (self.start.until(now), &mut self.faults, self.node);
        if faults.reset.take_if(|time| *time <= age).is_some() {
            nic.pulse_reset();
        }
        if faults.vanish.take_if(|time| *time <= age).is_some() {
            nic.vanish();
        }
        nic.set_event_queues_full(faults.overflow.contains(&age));
        let is_cut = |other| faults.is_cut(node, other, age);
        step(nic, &mut self.mischief.around(cable, now, &is_cut))
    }

    /// When something needs the next step.
    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        let Faults { overflow, vanish, reset, .. } = &self.faults;
        let times = [Some(overflow.start), Some(overflow.end), *vanish, *reset].into_iter();
        let to_come = times.flatten().map(|time| self.start + time).filter(|&time| time > self.now);
        to_come.chain(self.mischief.next_deadline()).min()
    }
}
