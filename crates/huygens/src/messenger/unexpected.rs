//! Messages that came before their receives.
//!
//! The NIC keeps their headers, and matches them when a receive is appended. When it has many, or
//! for a probe, software takes them over. Those that software has are older than any in the NIC,
//! so a receive looks here first.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};

use huygens_cassini::ReturnCode;
use huygens_cassini::event::TargetLongEvent;

use super::wire::{self, Pattern, RendezvousId};
use super::{Claim, Envelope, Peer};

/// What is charged for keeping a message, apart from its data.
const OVERHEAD_BYTES: usize = 512;

/// The eager part of a message, and whether it arrived whole. Its header may be known first.
pub(super) type Parcel = Arc<OnceLock<(Box<[u8]>, ReturnCode)>>;

/// What the PUT and the `PUT_OVERFLOW` of one message have in common.
type Key = (u64, u64, u32, u32);

#[derive(Debug)]
pub(super) struct Early {
    pub(super) header: TargetLongEvent,
    pub(super) parcel: Parcel,
}

#[derive(Debug)]
pub(super) struct Unexpected {
    /// Parcels that have only data or only a header, oldest first. Messages that share a key are
    /// matched in that order.
    unpaired: BTreeMap<Key, VecDeque<Parcel>>,
    /// The messages that have landed, less the headers that the NIC has given up.
    headers_in_nic: isize,
    taken_over: VecDeque<Early>,
    claimed: BTreeMap<u64, Early>,
    /// How many of the messages are each rendezvous: one, unless its sender has been replaced.
    rendezvous: BTreeMap<(Peer, RendezvousId), usize>,
    last_claim: u64,
    bytes: usize,
    limit: usize,
    is_full: bool,
}

impl Unexpected {
    /// Claims are numbered from `first_claim`, so that another messenger's are not mistaken.
    pub(super) fn new(limit: usize, first_claim: u64) -> Self {
        Self {
            unpaired: BTreeMap::new(),
            headers_in_nic: 0,
            taken_over: VecDeque::new(),
            claimed: BTreeMap::new(),
            rendezvous: BTreeMap::new(),
            last_claim: first_claim,
            bytes: 0,
            limit,
            is_full: false,
        }
    }

    pub(super) fn headers_in_nic(&self) -> usize {
        self.headers_in_nic.max(0).cast_unsigned()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// From reaching the limit until a quarter of it is free again.
    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    /// Keeps what has landed in an overflow buffer, and says whether its header was waiting for it.
    pub(super) fn add_data(&mut self, put: &TargetLongEvent, data: Box<[u8]>) -> bool {
        self.headers_in_nic += 1;
        self.bytes += OVERHEAD_BYTES + data.len();
        self.is_full |= self.bytes >= self.limit;
        if let Some(name) = rendezvous_name(put) {
            *self.rendezvous.entry(name).or_default() += 1;
        }
        let (parcel, was_awaited) = self.pair(put, |parcel| parcel.get().is_none());
        parcel.get_or_init(|| (data, put.return_code()));
        was_awaited
    }

    /// Finds the data for a header that has left the NIC.
    pub(super) fn add_header(&mut self, header: TargetLongEvent) -> Early {
        self.headers_in_nic -= 1;
        Early { header, parcel: self.pair(&header, |parcel| parcel.get().is_some()).0 }
    }

    fn pair(
        &mut self,
        event: &TargetLongEvent,
        is_other_half: impl Fn(&Parcel) -> bool,
    ) -> (Parcel, bool) {
        let key = (event.start().0, event.match_bits(), event.initiator().0, event.rlength());
        if let Entry::Occupied(mut waiting) = self.unpaired.entry(key)
            && waiting.get().front().is_some_and(is_other_half)
            && let Some(parcel) = waiting.get_mut().pop_front()
        {
            if waiting.get().is_empty() {
                waiting.remove();
            }
            return (parcel, true);
        }
        let parcel = Parcel::default();
        self.unpaired.entry(key).or_default().push_back(Arc::clone(&parcel));
        (parcel, false)
    }

    /// A message with this much data has been received.
    pub(super) fn release(&mut self, header: &TargetLongEvent, data_bytes: usize) {
        if let Some(name) = rendezvous_name(header)
            && let Some(count @ 2..) = self.rendezvous.remove(&name)
        {
            self.rendezvous.insert(name, count - 1);
        }
        self.bytes -= OVERHEAD_BYTES + data_bytes;
        self.is_full &= self.bytes > self.limit - self.limit / 4;
    }

    pub(super) fn has_rendezvous(&self, sender: Peer, id: RendezvousId) -> bool {
        self.rendezvous.contains_key(&(sender, id))
    }

    pub(super) fn take_over(&mut self, header: TargetLongEvent) {
        let early = self.add_header(header);
        self.taken_over.push_back(early);
    }

    fn position(&self, pattern: &Pattern) -> Option<usize> {
        let mut headers = self.taken_over.iter().map(|early| &early.header);
        headers.position(|header| pattern.accepts(header.match_bits(), header.initiator()))
    }

    pub(super) fn peek(&self, pattern: &Pattern) -> Option<Envelope> {
        Some(wire::envelope(&self.taken_over[self.position(pattern)?].header))
    }

    pub(super) fn take(&mut self, pattern: &Pattern) -> Option<Early> {
        self.taken_over.remove(self.position(pattern)?)
    }

    pub(super) fn claim(&mut self, pattern: &Pattern) -> Option<Claim> {
        let early = self.take(pattern)?;
        self.last_claim = self.last_claim.wrapping_add(1);
        let claim = Claim { envelope: wire::envelope(&early.header), number: self.last_claim };
        self.claimed.insert(claim.number, early);
        Some(claim)
    }

    pub(super) fn take_claimed(&mut self, claim: &Claim) -> Option<Early> {
        self.claimed.remove(&claim.number)
    }
}

fn rendezvous_name(header: &TargetLongEvent) -> Option<(Peer, RendezvousId)> {
    header.rendezvous().then(|| (Peer::from_id(header.initiator()), RendezvousId::of(header)))
}
