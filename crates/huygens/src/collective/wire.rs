//! How a domain's groups reach their peers: messages on a port of their own, and atomics on beacons.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use huygens_bus::Signal;

use super::failure::Failure;
use super::run::Message;
use super::seat::GroupName;
use super::{CollectiveId, Rank};
use crate::error::Lift;
use crate::{
    Access, Address, Atomic, Domain, Endpoint, Error, ErrorKind, Incoming, MessageEvent, MessageId,
    Messenger, MessengerOptions, Operation, Outgoing, Port, Region, RegionDescriptor, Registration,
    RemoteRegion, Selector,
};

/// Beacons beyond this many wait their turn.
const BEACONS_AT_ONCE: usize = 128;
/// How many of the groups that ended last have their messages thrown away.
const DRAINS: usize = 16;
/// The context of what nobody waits for.
const UNLABELLED: u64 = 0;

/// Who waits for an operation, and why.
#[derive(Clone, Copy, Debug)]
pub(super) struct Label {
    pub(super) group: GroupName,
    pub(super) peer: Rank,
    pub(super) errand: Errand,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Errand {
    Receive(CollectiveId),
    Lend(CollectiveId),
    Inject(CollectiveId),
    ReadBeacon,
}

/// An operation that has ended, with the data of the message or the value of the beacon.
pub(super) type Report = (Label, Result<u64, Error>);

#[derive(Debug)]
pub(super) struct Wire {
    messenger: Messenger,
    endpoint: Endpoint,
    /// By context. Messages also have the id that cancels them.
    labels: BTreeMap<u64, (Label, Option<MessageId>)>,
    last_context: u64,
    /// Oldest first.
    drains: VecDeque<Drain>,
    /// Drains receive into none of its bytes.
    nowhere: Region,
}

/// Takes the messages that come for a group that has failed or been left. They would otherwise
/// fill this member's room for unexpected ones, and the large ones their senders' queues.
#[derive(Debug)]
struct Drain {
    group: GroupName,
    receive: Option<MessageId>,
}

impl Errand {
    pub(super) fn of(collective: CollectiveId, message: &Message<'_>) -> Self {
        match message {
            Message::Receive(_) => Self::Receive(collective),
            Message::Lend(_) => Self::Lend(collective),
            Message::Inject(_) => Self::Inject(collective),
        }
    }
}

impl Wire {
    pub(super) fn open(domain: &Domain, depth: usize) -> Result<Self, Error> {
        let options = MessengerOptions::default().port(Port::COLLECTIVES).depth(depth);
        Ok(Self {
            messenger: domain.messenger_with(&options)?,
            endpoint: domain.unhooked_endpoint(BEACONS_AT_ONCE)?,
            labels: BTreeMap::new(),
            last_context: UNLABELLED,
            drains: VecDeque::new(),
            nowhere: domain.allocate(1, Registration::new(Access::NONE).internal())?,
        })
    }

    /// Says whether there was room. A send carries `signature` as its data.
    pub(super) fn post_message(
        &mut self,
        label: Label,
        address: &Address,
        tag: u64,
        signature: u64,
        message: Message<'_>,
    ) -> Result<bool, Error> {
        let (messenger, context) = (&self.messenger, self.last_context + 1);
        let peer = messenger.connect(address)?;
        let send = |outgoing: Outgoing<'_>| {
            messenger.post_send(outgoing.tagged(tag).with_data(signature).with_context(context))
        };
        let posted = match message {
            Message::Lend(source) => send(Outgoing::new(source, peer)),
            Message::Inject(bytes) => send(Outgoing::inject(bytes, peer)),
            Message::Receive(sink) => {
                let incoming = Incoming::new(sink, Selector::tagged(tag).sent_by(peer));
                messenger.post_receive(incoming.with_context(context))
            }
        };
        self.note_posted(label, posted.map(Some))
    }

    /// Says whether there was room.
    pub(super) fn read_beacon(&mut self, label: Label, address: &Address) -> Result<bool, Error> {
        let beacon = self.beacon(label.group, address)?;
        let read = Operation::fetch_atomic(Atomic::BitwiseOr(0_u64), beacon.at(0));
        let posted = self.endpoint.post(read.with_context(self.last_context + 1));
        self.note_posted(label, posted.map(|_| None))
    }

    /// A member that this does not reach finds out by reading.
    pub(super) fn write_beacon(&mut self, group: GroupName, address: &Address, word: u64) {
        if let Ok(beacon) = self.beacon(group, address) {
            self.endpoint.post(Operation::atomic_write(word, beacon.at(0)).quiet()).ok();
        }
    }

    /// Forgets all that a group has posted, takes its receives back, and drains what comes for it.
    pub(super) fn abandon(&mut self, group: GroupName) {
        self.labels.retain(|_, (label, message)| {
            if let Some(id) = message.filter(|_| label.group == group) {
                self.messenger.cancel(id).ok();
            }
            label.group != group
        });
        if !self.drains.iter().any(|drain| drain.group == group) {
            self.drains.push_back(Drain { group, receive: None });
        }
        if self.drains.len() > DRAINS
            && let Some(Drain { receive: Some(oldest), .. }) = self.drains.pop_front()
        {
            self.messenger.cancel(oldest).ok();
        }
        self.post_drains(None);
    }

    /// Gives each drain a receive, if it has none or its own is the one that has `ended`.
    fn post_drains(&mut self, ended: Option<MessageId>) {
        for drain in self.drains.iter_mut().filter(|it| it.receive.is_none() || it.receive == ended)
        {
            let discard = Incoming::new(self.nowhere.slice(..0), drain.group.selector());
            drain.receive = self.messenger.post_receive(discard.with_context(UNLABELLED)).ok();
        }
    }

    /// A device that has gone, or was reset, ends nothing and does not interrupt to say so.
    pub(super) fn check_device(&self) -> Result<(), Error> {
        self.endpoint.domain().0.nic.check().lift()
    }

    pub(super) fn take(&mut self) -> Result<Option<Report>, Error> {
        loop {
            let (context, outcome) = if let Some(message) = self.messenger.take()? {
                if message.context == UNLABELLED {
                    self.post_drains(Some(message.id));
                }
                let data = match message.event {
                    MessageEvent::Received { envelope, .. } => envelope.data,
                    _ => None,
                };
                (message.context, message.result.map(|()| data.unwrap_or(0)))
            } else if let Some(atomic) = self.endpoint.take_ready()? {
                let word = atomic.fetched().unwrap_or(0);
                (atomic.context, atomic.result.map(|()| word))
            } else {
                return Ok(None);
            };
            if let Some((label, _)) = self.labels.remove(&context) {
                return Ok(Some((label, outcome)));
            }
        }
    }

    /// Lowers the signal that the next report will raise, and says whether there is none yet.
    pub(super) fn arm(&mut self) -> Result<(Arc<Signal>, bool), Error> {
        let has_no_message = self.messenger.prepare_to_sleep()?;
        let signal = Arc::clone(self.messenger.listener()?);
        let may_sleep = has_no_message && self.endpoint.arm_for(&signal)?;
        Ok((signal, may_sleep))
    }

    /// What the failure of a message to or from `peer` means for its group.
    pub(super) fn blame(error: Error, peer: Rank) -> Failure {
        match error.kind() {
            ErrorKind::Unreachable => Failure::Gone(peer),
            ErrorKind::Truncated => Failure::Mismatch,
            _ => error.into(),
        }
    }

    fn beacon(&self, group: GroupName, address: &Address) -> Result<RemoteRegion, Error> {
        self.endpoint.domain().connect(&RegionDescriptor::scalable(*address, group.beacon_key()))
    }

    fn note_posted(
        &mut self,
        label: Label,
        posted: Result<Option<MessageId>, Error>,
    ) -> Result<bool, Error> {
        match posted {
            Ok(message) => {
                self.last_context += 1;
                self.labels.insert(self.last_context, (label, message));
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::QueueFull => Ok(false),
            Err(error) => Err(error),
        }
    }
}
