//! Descriptions of the sends and receives that a messenger can post.

use std::sync::Arc;

use huygens_bus::VolatileSlice;
use huygens_cassini::NicAddress;
use huygens_objects::Mapping;

use super::shelf::POCKET_BYTES;
use super::{Claim, Messenger, Peer};
use crate::cache::Promised;
use crate::{Access, Counter, Domain, Error, Level, RemotePlace, Slice};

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
    #[inline]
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
    #[inline]
    pub fn new(source: impl Into<Slice<'memory>>, peer: Peer) -> Self {
        Self::of(Content::Region(source.into()), peer)
    }

    /// Sends at most [`Messenger::MAX_INJECT_BYTES`], which are copied when it is posted.
    #[inline]
    pub fn inject(bytes: &'memory [u8], peer: Peer) -> Self {
        Self::of(Content::Inject(bytes), peer)
    }

    /// Puts `source` at `target`, and once it is visible there gives `peer`, a messenger of the
    /// target's domain, a [`Written`](crate::MessageEvent::Written) completion. That takes no
    /// receive, has no tag, and may come after messages that were posted later.
    #[inline]
    pub fn write(
        source: impl Into<Slice<'memory>>,
        target: RemotePlace<'memory>,
        peer: Peer,
    ) -> Self {
        Self::of(Content::Write(source.into(), target), peer)
    }

    /// Gives it a tag of at most [`Messenger::MAX_TAG`]. Tagged and plain messages never match
    /// each other's receives.
    #[inline]
    pub fn tagged(self, tag: u64) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Attaches a number for the [peer's completion](crate::Envelope::data).
    #[inline]
    pub fn with_data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Attaches a number of the caller's, which the completion gives back.
    #[inline]
    pub fn with_context(self, context: u64) -> Self {
        Self { context, ..self }
    }

    /// Sets how far it must come before it completes. With [`Level::Delivery`] the peer's CPU can
    /// see all of it, in its receive or where it waits for one. A refused message is sent again from
    /// its source, so [`Level::Inject`] is no sooner than the default. [`Level::Commit`] is refused.
    #[inline]
    pub fn until(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// Holds the completion until a receive has taken it, however short it is. Only what is sent
    /// [from a region](Self::new) can wait so.
    #[inline]
    pub fn until_matched(self) -> Self {
        Self { awaits_match: true, ..self }
    }

    /// Has `counter` count its end.
    #[inline]
    pub fn counted_by(self, counter: &'memory Counter) -> Self {
        Self { counter: Some(counter), ..self }
    }

    /// Gives a completion only if the send fails.
    #[inline]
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
    #[inline]
    pub fn plain() -> Self {
        Self { tag: None, ignored: 0, source: None }
    }

    /// Messages with this tag, from anyone.
    #[inline]
    pub fn tagged(tag: u64) -> Self {
        Self { tag: Some(tag), ..Self::plain() }
    }

    /// Lets a tag differ in the bits that are set in `mask`.
    #[inline]
    pub fn ignoring(self, mask: u64) -> Self {
        Self { ignored: mask, ..self }
    }

    /// Takes only this peer's.
    #[inline]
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
    pub(super) sink: Sink<'memory>,
    pub(super) rest: &'memory [Slice<'memory>],
    pub(super) wanted: Wanted,
    pub(super) min_free: Option<usize>,
    pub(super) counter: Option<&'memory Counter>,
    pub(super) context: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Sink<'memory> {
    Region(Slice<'memory>),
    Promised(Promised),
}

impl Sink<'_> {
    /// Call without the engine's lock, since a mapping may have to be made.
    #[inline(always)]
    pub(super) fn buffer(self, domain: &Domain) -> Result<Buffer, Error> {
        domain.check_process()?;
        let buffer = match self {
            Self::Region(slice) => {
                slice.check_writable().and_then(|()| Buffer::of(slice, domain))?
            }
            Self::Promised(sink) if sink.len() == 0 => Buffer::empty(domain)?,
            Self::Promised(sink) => {
                let lease = domain.lease_sink(sink)?;
                let address = lease.registration.address().offset(lease.offset as u64);
                return Ok(Buffer {
                    mapping: lease.registration,
                    address,
                    length: sink.len() as u64,
                });
            }
        };
        if buffer.mapping.memory().is_peer() {
            return Err(Error::invalid(
                "an early message is copied by the CPU, so it cannot go to another device's memory; receive into the host's, or use RMA",
            ));
        }
        Ok(buffer)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Wanted {
    Selected(Selector),
    Claimed(Claim),
}

impl<'memory> Incoming<'memory> {
    #[inline]
    fn of(sink: Sink<'memory>, wanted: Wanted) -> Self {
        Self { sink, rest: &[], wanted, min_free: None, counter: None, context: 0 }
    }

    /// Its memory, if a pocket can stand in for that.
    #[inline(always)]
    pub(super) fn for_pocket(&self) -> Option<Promised> {
        let (Sink::Promised(sink), None, []) = (self.sink, self.min_free, self.rest) else {
            return None;
        };
        (sink.len() <= POCKET_BYTES).then_some(sink)
    }

    #[inline]
    pub(crate) fn promised(sink: Promised, selector: Selector) -> Self {
        Self::of(Sink::Promised(sink), Wanted::Selected(selector))
    }

    /// Receives one message into `sink`. One that is too long fills it, and ends the receive with
    /// [`Truncated`](crate::ErrorKind::Truncated).
    #[inline]
    pub fn new(sink: impl Into<Slice<'memory>>, selector: Selector) -> Self {
        Self::of(Sink::Region(sink.into()), Wanted::Selected(selector))
    }

    /// Receives the message that was [claimed](Messenger::claim). An empty `sink` discards it.
    #[inline]
    pub fn claimed(sink: impl Into<Slice<'memory>>, claim: Claim) -> Self {
        Self::of(Sink::Region(sink.into()), Wanted::Claimed(claim))
    }

    /// Packs one message after another into the buffer, each with a completion, until fewer than
    /// `min_free` bytes are left. Then comes a last, [`Released`](crate::MessageEvent::Released)
    /// one. `min_free` is from 1 to under 16 MiB.
    #[inline]
    pub fn multiple(self, min_free: usize) -> Self {
        Self { min_free: Some(min_free), ..self }
    }

    /// Has `counter` count each of its messages once that is in the buffer, and a failure if it
    /// is cancelled.
    #[inline]
    pub fn counted_by(self, counter: &'memory Counter) -> Self {
        Self { counter: Some(counter), ..self }
    }

    /// Attaches a number of the caller's, which its completions give back.
    #[inline]
    pub fn with_context(self, context: u64) -> Self {
        Self { context, ..self }
    }
}

#[inline]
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
#[derive(Clone, Debug)]
pub(super) struct Buffer {
    pub(super) mapping: Arc<Mapping>,
    pub(super) address: NicAddress,
    pub(super) length: u64,
}

impl Buffer {
    #[inline]
    pub(super) fn of(slice: Slice<'_>, domain: &Domain) -> Result<Self, Error> {
        let (mapping, address, length) = slice.resolve(domain)?;
        Ok(Self { mapping: Arc::clone(mapping), address, length })
    }

    #[cold]
    fn empty(domain: &Domain) -> Result<Self, Error> {
        Self::of((&domain.allocate(0, Access::NONE)?).into(), domain)
    }

    #[inline]
    pub(super) fn bytes(&self, offset: u64, length: usize) -> Option<VolatileSlice<'_>> {
        let start = self.address.0 - self.mapping.address().0 + offset;
        self.mapping.memory().bytes(start as usize, length)
    }
}
