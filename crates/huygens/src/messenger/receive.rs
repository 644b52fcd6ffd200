//! One receive, and the messages that are landing in its buffer.

use huygens_cassini::command::{DmaCommand, ListCommand};
use huygens_cassini::event::TargetLongEvent;
use huygens_cassini::{DmaOpcode, FabricAddress, PortalList, ReturnCode};
use huygens_driver::Device;

use super::completion::{Ticket, explain};
use super::description::{Buffer, Wanted, check_tag};
use super::engine::Withdrawal;
use super::notices::Notices;
use super::queues::{Queues, buffer_id};
use super::unexpected::{Early, Parcel, Unexpected};
use super::wire::{self, Notice, Pattern, RendezvousId};
use super::{Incoming, MessageEvent, Peer};
use crate::cache::Promised;
use crate::{Error, ErrorKind};

/// A list entry's `min_free` has 24 bits.
const MIN_FREE: std::ops::Range<usize> = 1..1 << 24;

pub(super) type Report = (MessageEvent, Result<(), Error>);

#[derive(Debug)]
pub(super) struct Receive {
    pub(super) ticket: Ticket,
    pub(super) buffer: Buffer,
    /// Where its message goes in the end, if `buffer` is a pocket.
    pub(super) destination: Option<Promised>,
    pub(super) pattern: Pattern,
    /// Set if it is for multiple messages.
    pub(super) min_free: Option<u32>,
    pub(super) state: State,
    pub(super) unanswered_commands: u8,
    pub(super) is_cancelling: bool,
    /// Its last completion, if that is to be more than a successful release.
    pub(super) ending: Option<Box<Report>>,
    landings: Vec<Landing>,
    last_landing: u32,
    /// The end of the last message that has a place in the buffer.
    used: u64,
    /// How much of that has been reported. Events may come in any order.
    reported: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum State {
    /// It can take another message.
    Open,
    /// It has had its last, or will have none.
    Spent,
    /// It has been unlinked, and what had matched may still be arriving.
    Withdrawn(Withdrawal),
}

/// The events of one message, which come in any order.
#[derive(Debug, Default)]
struct Landing {
    number: u32,
    /// With its offset and length in the buffer.
    header: Option<(TargetLongEvent, u64, u32)>,
    /// Its eager part, if that is yet to be copied.
    parcel: Option<Parcel>,
    /// For a rendezvous, all that each of its events says of it: the sender and half of the id.
    key: Option<(Peer, u8)>,
    getter: Option<Getter>,
    has_reply: bool,
    failure: Option<ReturnCode>,
}

/// Who gets the rest of a rendezvous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Getter {
    Nic,
    Software { has_asked: bool },
}

impl Receive {
    /// What a receive matches, if it is valid.
    #[inline(always)]
    pub(super) fn pattern_of(incoming: &Incoming<'_>) -> Result<Pattern, Error> {
        Ok(match (incoming.wanted, incoming.min_free) {
            (_, Some(min_free)) if !MIN_FREE.contains(&min_free) => {
                return Err(Error::invalid(format_args!(
                    "min_free must be from 1 to under 16 MiB, not {min_free}"
                )));
            }
            (Wanted::Claimed(_), Some(_)) => {
                return Err(Error::invalid("a claim is for one message; leave out `multiple`"));
            }
            (Wanted::Claimed(_), None) => Pattern::ANY,
            (Wanted::Selected(selector), _) => {
                check_tag(selector.tag).map(|()| Pattern::of(&selector))?
            }
        })
    }

    #[inline(always)]
    pub(super) fn new(
        ticket: Ticket,
        buffer: Buffer,
        pattern: Pattern,
        min_free: Option<usize>,
    ) -> Self {
        Self {
            ticket,
            buffer,
            destination: None,
            pattern,
            min_free: min_free.map(|min_free| min_free as u32),
            state: State::Open,
            unanswered_commands: 0,
            is_cancelling: false,
            ending: None,
            landings: Vec::new(),
            last_landing: 0,
            used: 0,
            reported: 0,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Whether it is for one message, and nothing has happened to it yet.
    #[inline]
    pub(super) fn is_untouched(&self) -> bool {
        self.is_open() && self.min_free.is_none() && self.landings.is_empty()
    }

    /// Whether this event is all that there will be: a whole message has gone straight to it.
    #[inline]
    pub(super) fn is_ended_by(&self, put: &TargetLongEvent) -> bool {
        self.is_untouched()
            && self.unanswered_commands == 0
            && put.auto_unlinked()
            && !put.rendezvous()
            && put.start() == self.buffer.address
            && u64::from(put.rlength()) <= self.buffer.length
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.state, State::Spent)
            && self.unanswered_commands == 0
            && self.landings.is_empty()
            && self.reported >= self.used
    }

    /// Whether a get may still write to its buffer.
    pub(super) fn awaits_reply(&self) -> bool {
        self.landings.iter().any(|landing| landing.key.is_some() && !landing.has_reply)
    }

    /// Whether that message may be landing in it.
    pub(super) fn has_rendezvous(&self, sender: Peer, id: RendezvousId) -> bool {
        self.landings.iter().any(|landing| landing.key == Some((sender, id.in_command())))
    }

    /// The entry for what is left of its buffer.
    pub(super) fn entry(&self, slot: usize, queues: &Queues) -> ListCommand {
        (queues.messages.append(PortalList::PRIORITY, buffer_id(slot), &self.pattern))
            .with_lac(self.buffer.mapping.context())
            .with_start(self.buffer.address.offset(self.used))
            .with_length(self.buffer.length - self.used)
            .with_op_put(true)
            .with_manage_local(true)
            .with_use_once(self.min_free.is_none())
            .with_min_free(self.min_free.unwrap_or(0))
    }

    /// A message has gone straight to the buffer.
    pub(super) fn take_put(&mut self, put: &TargetLongEvent) {
        let offset = put.start().0.wrapping_sub(self.buffer.address.0);
        if offset <= self.buffer.length {
            let landing = self.place(put, offset, put.auto_unlinked());
            landing.failure =
                landing.failure.or(Some(put.return_code()).filter(|&code| code != ReturnCode::OK));
        }
    }

    /// The NIC has matched an early message. It reports those in order, and before any other.
    pub(super) fn take_early_from_nic(&mut self, Early { header, parcel }: Early) {
        self.place(&header, self.used, header.auto_unlinked()).parcel = Some(parcel);
    }

    /// Software has matched an early message.
    pub(super) fn take_early(&mut self, Early { header, parcel }: Early) {
        let left = (self.buffer.length - self.used).saturating_sub(header.rlength().into());
        let is_last = self.min_free.is_none_or(|min_free| left < min_free.into());
        let landing = self.place(&header, self.used, is_last);
        landing.parcel = Some(parcel);
        landing.getter = Some(Getter::Software { has_asked: false });
    }

    fn place(&mut self, header: &TargetLongEvent, offset: u64, is_last: bool) -> &mut Landing {
        let length = (self.buffer.length - offset).min(header.rlength().into());
        self.used = self.used.max(offset + length);
        if is_last {
            self.state = State::Spent;
        }
        let key = header
            .rendezvous()
            .then(|| (Peer::from_id(header.initiator()), header.rendezvous_id()));
        let landing = self.landing(key, |landing| landing.header.is_none());
        landing.header = Some((*header, offset, length as u32));
        landing
    }

    /// A RENDEZVOUS event has the address of the get in place of the sender's id.
    pub(super) fn take_rendezvous(&mut self, event: &TargetLongEvent) {
        let address = FabricAddress::from_bits(event.initiator().0);
        let sender = Peer { node: address.node(), process: address.process(Device::PROCESS_BITS) };
        let getter =
            if event.get_issued() { Getter::Nic } else { Getter::Software { has_asked: false } };
        self.landing(Some((sender, event.rendezvous_id())), |it| it.getter.is_none()).getter =
            Some(getter);
    }

    pub(super) fn take_nics_reply(&mut self, sender: Peer, id: u8, code: ReturnCode) {
        let awaits_it =
            |it: &Landing| !it.has_reply && it.getter.is_none_or(|getter| getter == Getter::Nic);
        self.landing(Some((sender, id)), awaits_it).take_reply(code);
    }

    pub(super) fn take_own_reply(&mut self, number: u32, code: ReturnCode) {
        if let Some(landing) = self.landings.iter_mut().find(|landing| landing.number == number) {
            landing.take_reply(code);
        }
    }

    /// The oldest landing of that rendezvous that `lacks` the event at hand, or else a new one.
    fn landing(
        &mut self,
        key: Option<(Peer, u8)>,
        lacks: impl Fn(&Landing) -> bool,
    ) -> &mut Landing {
        let known =
            key.and_then(|_| self.landings.iter().position(|it| it.key == key && lacks(it)));
        let index = known.unwrap_or_else(|| {
            self.last_landing = self.last_landing.wrapping_add(1);
            self.landings.push(Landing { number: self.last_landing, key, ..Landing::default() });
            self.landings.len() - 1
        });
        &mut self.landings[index]
    }

    /// Hands `ask` the gets that are software's to issue, each with its landing's number.
    pub(super) fn take_gets(&mut self, queues: &Queues, mut ask: impl FnMut(u32, DmaCommand)) {
        for landing in &mut self.landings {
            if let Some(((header, offset, length), (sender, _))) = landing.header.zip(landing.key)
                && landing.getter == Some(Getter::Software { has_asked: false })
            {
                let delivered = header.mlength().min(length);
                let get = (queues.command(DmaOpcode::GET, sender, Device::RENDEZVOUS_INDEX))
                    .with_match_bits(RendezvousId::of(&header).get_bits(header.match_bits()))
                    .with_remote_offset(delivered.into())
                    .with_lac(self.buffer.mapping.context())
                    .with_local_addr(self.buffer.address.offset(offset + u64::from(delivered)))
                    .with_request_len(length - delivered);
                landing.getter = Some(Getter::Software { has_asked: true });
                ask(landing.number, get);
            }
        }
    }

    /// Copies the parcels that are there, and takes the messages that are whole.
    pub(super) fn take_whole(
        &mut self,
        unexpected: &mut Unexpected,
        notices: &mut Notices,
        mut report: impl FnMut(&Ticket, Report),
    ) {
        self.landings.retain_mut(|landing| {
            let Some((header, offset, length)) = landing.header else { return true };
            let parcel = landing.parcel.take_if(|parcel| parcel.get().is_some());
            if let Some((data, code)) = parcel.as_deref().and_then(|parcel| parcel.get()) {
                if let Some(room) = self.buffer.bytes(offset, data.len().min(length as usize)) {
                    room.copy_from(data);
                }
                landing.failure =
                    landing.failure.or(Some(*code).filter(|&code| code != ReturnCode::OK));
                unexpected.release(&header, data.len());
            }
            if landing.parcel.is_some()
                || landing.key.is_some() && !(landing.has_reply && landing.getter.is_some())
            {
                return true;
            }
            self.reported += u64::from(length);
            let id = RendezvousId::of(&header);
            if let Some((sender, _)) = landing.key.filter(|_| landing.failure.is_none())
                && id.wants_receipt()
            {
                notices.send(sender, Notice::Receipt(id));
            }
            let outcome = outcome_of(&header, offset as usize, length as usize, landing.failure);
            match self.min_free {
                Some(_) => report(&self.ticket, outcome),
                None => self.ending = Some(outcome.into()),
            }
            false
        });
    }

    pub(super) fn awaits_parcel(&self) -> bool {
        self.landings.iter().any(|landing| landing.parcel.is_some())
    }
}

impl Landing {
    fn take_reply(&mut self, code: ReturnCode) {
        self.has_reply = true;
        self.failure = self.failure.or(Some(code).filter(|&code| code != ReturnCode::OK));
    }
}

fn outcome_of(
    header: &TargetLongEvent,
    offset: usize,
    length: usize,
    failure: Option<ReturnCode>,
) -> Report {
    let envelope = wire::envelope(header);
    let result = match failure {
        Some(code) => Err(explain("a message from", envelope.source, code)),
        None if length < envelope.length => Err(Error::new(
            ErrorKind::Truncated,
            format_args!(
                "only {length} of the {} bytes from {} fitted; receive into a larger buffer",
                envelope.length, envelope.source
            ),
        )),
        None => Ok(()),
    };
    (MessageEvent::Received { envelope, offset, length }, result)
}
