//! Descriptions of the sends and receives that a messenger can post.

use std::sync::Arc;

use huygens_bus::VolatileSlice;
use huygens_cassini::NicAddress;
use huygens_objects::Mapping;

use super::{Claim, Messenger, Peer};
use crate::{Counter, Domain, Error, Level, RemotePlace, Slice};

/// A message to send, for [`Messenger::post_send`].
///
/// The messages from one messenger to another are matched in the order posted.
#[derive(Clone, Copy, Debug)]
#[must_use = "a message is not sent until it is posted"]
pub struct Outgoing<'memory> {
    pub(super) content: Content<'memory>,
    pub(super) rest: &'memory [Slice<'memory>],
    pub(super) peer: Peer,
    pub(super) tag: Option<u64>,
    pub(super) data: Option<u64>,
    pub(super) context: u64,
    pub(super) level: Level,
    pub(super) awaits_match: bool,
    pub(super) is_quiet: bool,
    pub(super) counter: Option<&'memory Counter>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Content<'memory> {
    Region(Slice<'memory>),
    Inject(&'memory [u8]),
    Write(Slice<'memory>, RemotePlace<'memory>),
}

impl<'memory> Outgoing<'memory> {
    fn of(content: Content<'memory>, peer: Peer) -> Self {
        Self {
            content,
            rest: &[],
            peer,
            tag: None,
            data: None,
            context: 0,
            level: Level::Transmit,
            awaits_match: false,
            is_quiet: false,
            counter: None,
        }
    }

    /// Sends `source`, of under 4 GiB, which must not change until the send completes. Beyond
    /// [`Messenger::MAX_EAGER_BYTES`] that is only once the peer has received it.
    pub fn new(source: impl Into<Slice<'memory>>, peer: Peer) -> Self {
        Self::of(Content::Region(source.into()), peer)
    }

    /// Sends at most [`Messenger::MAX_INJECT_BYTES`], which are copied when it is posted.
    pub fn inject(bytes: &'memory [u8], peer: Peer) -> Self {
        Self::of(Content::Inject(bytes), peer)
    }

    /// Puts `source` at `target`, and once it is visible there gives `peer`, a messenger of the
    /// target's domain, a [`Written`](crate::MessageEvent::Written) completion. That takes no
    /// receive, has no tag, and may come after messages that were posted later.
    pub fn write(
        source: impl Into<Slice<'memory>>,
        target: RemotePlace<'memory>,
        peer: Peer,
    ) -> Self {
        Self::of(Content::Write(source.into(), target), peer)
    }

    /// Gives it a tag of at most [`Messenger::MAX_TAG`]. Tagged and plain messages never match
    /// each other's receives.
    pub fn tagged(self, tag: u64) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Attaches a number for the [peer's completion](crate::Envelope::data).
    pub fn with_data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Attaches a number of the caller's, which the completion gives back.
    pub fn with_context(self, context: u64) -> Self {
        Self { context, ..self }
    }

    /// Sets how far it must come before it completes. With [`Level::Delivery`] the peer's CPU can
    /// see all of it, in its receive or where it waits for one. A refused message is sent again from
    /// its source, so [`Level::Inject`] is no sooner than the default. [`Level::Commit`] is refused.
    pub fn until(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// Holds the completion until a receive has taken it, however short it is. Only what is sent
    /// [from a region](Self::new) can wait so.
    pub fn until_matched(self) -> Self {
        Self { awaits_match: true, ..self }
    }

    /// Has `counter` count its end.
    pub fn counted_by(self, counter: &'memory Counter) -> Self {
        Self { counter: Some(counter), ..self }
    }

    /// Gives a completion only if the send fails.
    pub fn quiet(self) -> Self {
        Self { is_quiet: true, ..self }
    }
}

/// Which messages a receive or a probe is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Selector {
    pub(super) tag: Option<u64>,
    pub(super) ignored: u64,
    pub(super) source: Option<Peer>,
}

impl Selector {
    /// Messages without a tag, from anyone.
    pub fn plain() -> Self {
        Self { tag: None, ignored: 0, source: None }
    }

    /// Messages with this tag, from anyone.
    pub fn tagged(tag: u64) -> Self {
        Self { tag: Some(tag), ..Self::plain() }
    }

    /// Lets a tag differ in the bits that are set in `mask`.
    pub fn ignoring(self, mask: u64) -> Self {
        Self { ignored: mask, ..self }
    }

    /// Takes only this peer's.
    pub fn sent_by(self, source: Peer) -> Self {
        Self { source: Some(source), ..self }
    }
}

/// A buffer to receive into, for [`Messenger::post_receive`].
///
/// A message goes to the oldest receive that selects it, and a receive takes the oldest message.
#[derive(Clone, Copy, Debug)]
#[must_use = "a receive does nothing until it is posted"]
pub struct Incoming<'memory> {
    pub(super) sink: Slice<'memory>,
    /// The caller's first part, once `sink` is a region that stands in for them all.
    pub(super) first: Option<Slice<'memory>>,
    pub(super) rest: &'memory [Slice<'memory>],
    pub(super) wanted: Wanted,
    pub(super) min_free: Option<usize>,
    pub(super) counter: Option<&'memory Counter>,
    pub(super) context: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Wanted {
    Selected(Selector),
    Claimed(Claim),
}

impl<'memory> Incoming<'memory> {
    fn of(sink: Slice<'memory>, wanted: Wanted) -> Self {
        Self { sink, first: None, rest: &[], wanted, min_free: None, counter: None, context: 0 }
    }

    /// Receives one message into `sink`. One that is too long fills it, and ends the receive with
    /// [`Truncated`](crate::ErrorKind::Truncated).
    pub fn new(sink: impl Into<Slice<'memory>>, selector: Selector) -> Self {
        Self::of(sink.into(), Wanted::Selected(selector))
    }

    /// Receives the message that was [claimed](Messenger::claim). An empty `sink` discards it.
    pub fn claimed(sink: impl Into<Slice<'memory>>, claim: Claim) -> Self {
        Self::of(sink.into(), Wanted::Claimed(claim))
    }

    /// Packs one message after another into the buffer, each with a completion, until fewer than
    /// `min_free` bytes are left. Then comes a last, [`Released`](crate::MessageEvent::Released)
    /// one. `min_free` is from 1 to under 16 MiB.
    pub fn multiple(self, min_free: usize) -> Self {
        Self { min_free: Some(min_free), ..self }
    }

    /// Has `counter` count each of its messages once that is in the buffer, and a failure if it
    /// is cancelled.
    pub fn counted_by(self, counter: &'memory Counter) -> Self {
        Self { counter: Some(counter), ..self }
    }

    /// Attaches a number of the caller's, which its completions give back.
    pub fn with_context(self, context: u64) -> Self {
        Self { context, ..self }
    }
}

pub(super) fn check_tag(tag: Option<u64>) -> Result<(), Error> {
    match tag {
        Some(tag) if tag > Messenger::MAX_TAG => Err(Error::invalid(format_args!(
            "tag {tag:#x} is too large; choose one of at most {:#x}",
            Messenger::MAX_TAG
        ))),
        _ => Ok(()),
    }
}

/// The local memory of a send or receive, which stays mapped whatever becomes of its region.
#[derive(Debug)]
pub(super) struct Buffer {
    pub(super) mapping: Arc<Mapping>,
    pub(super) address: NicAddress,
    pub(super) length: u64,
}

impl Buffer {
    pub(super) fn of(slice: Slice<'_>, domain: &Domain) -> Result<Self, Error> {
        let (mapping, address, length) = slice.resolve(domain)?;
        Ok(Self { mapping: Arc::clone(mapping), address, length })
    }

    pub(super) fn bytes(&self, offset: u64, length: usize) -> Option<VolatileSlice<'_>> {
        let start = self.address.0 - self.mapping.address().0 + offset;
        self.mapping.memory().bytes(start as usize, length)
    }
}
