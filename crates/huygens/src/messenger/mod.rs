//! Two-sided messages, which the NIC matches with receives.

mod blocking;
mod completion;
mod description;
mod engine;
mod events;
mod gate;
mod handle;
mod lane;
mod layer;
mod notices;
mod peer;
mod polling;
mod queues;
mod receive;
mod receiver;
mod send;
mod sender;
mod shelf;
mod timer;
mod unexpected;
mod wire;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

pub use completion::{Claim, Envelope, MessageCompletion, MessageEvent, MessageId};
pub use description::{Incoming, Outgoing, Selector};
use engine::Engine;
use handle::Handle;
use huygens_bus::Signal;
use huygens_cassini::command::MAX_INLINE_UNRESTRICTED;
pub use peer::{Peer, Port};
use unexpected::Unexpected;
use wire::Pattern;

use crate::error::Lift;
use crate::{Address, Domain, Error, ErrorKind};

/// Half the entries of one of the NIC's matching engines.
const MAX_DEPTH: usize = 8192;

/// The settings of a [`Messenger`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MessengerOptions {
    port: Port,
    depth: usize,
    unexpected_bytes: usize,
}

impl Default for MessengerOptions {
    fn default() -> Self {
        Self { port: Port::default(), depth: 1024, unexpected_bytes: 64 << 20 }
    }
}

impl MessengerOptions {
    /// The port on which peers find it.
    pub fn port(self, port: Port) -> Self {
        Self { port, ..self }
    }

    /// How many sends can be under way, and how many receives: from 1 to 8192. The default is 1024.
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// About how much memory may hold messages that no receive has asked for. Beyond it they wait
    /// at their senders, and hold up those behind them. The default is 64 MiB, taken as needed.
    pub fn unexpected_bytes(self, unexpected_bytes: usize) -> Self {
        Self { unexpected_bytes, ..self }
    }
}

/// Sends and receives messages on one port of a domain. It has its own tags, buffers and
/// completions. Clones refer to the same one, and can be used from any thread.
///
/// ```
/// use std::time::Duration;
///
/// use huygens::{Access, Domain, Incoming, Outgoing, Selector};
///
/// let (here, there) = (Domain::open()?, Domain::open()?);
/// let (sender, receiver) = (here.messenger()?, there.messenger()?);
/// let patience = Duration::from_secs(10);
///
/// let peer = sender.connect(&there.address())?;
/// sender.send(Outgoing::inject(b"hello", peer).tagged(7), patience)?;
///
/// let buffer = there.allocate(64, Access::NONE)?;
/// let envelope = receiver.receive(Incoming::new(&buffer, Selector::tagged(7)), patience)?;
/// assert_eq!((envelope.source.node(), envelope.length), (here.address().node(), 5));
/// # Ok::<(), huygens::Error>(())
/// ```
///
/// Messages move whether or not anyone polls. Dropping the last clone waits for its sends to
/// arrive, for the [peer timeout](crate::DomainBuilder::peer_timeout) at most, but not for them to
/// be received.
#[derive(Clone, Debug)]
pub struct Messenger {
    handle: Arc<Handle>,
    port: Port,
}

impl Domain {
    /// Opens the messenger on port 0, with the default settings.
    ///
    /// # Errors
    /// If that is open already, or the NIC has no room.
    pub fn messenger(&self) -> Result<Messenger, Error> {
        self.messenger_with(&MessengerOptions::default())
    }

    /// Opens a messenger.
    ///
    /// # Errors
    /// If a setting is not valid, the port is taken, or the NIC has no room.
    pub fn messenger_with(&self, options: &MessengerOptions) -> Result<Messenger, Error> {
        self.check_process()?;
        let MessengerOptions { port, depth, .. } = *options;
        if !(1..=MAX_DEPTH).contains(&depth) {
            return Err(Error::invalid(format_args!(
                "a messenger's depth must be from 1 to {MAX_DEPTH}, not {depth}"
            )));
        }
        Ok(Messenger { handle: Arc::new(Handle::open(self, options)?), port })
    }

    /// Like [`Messenger::connect_to`]. The peer serves every messenger of this domain.
    ///
    /// # Errors
    /// As [`Messenger::connect`].
    pub fn peer(&self, address: &Address, port: Port) -> Result<Peer, Error> {
        self.check_process()?;
        let peer = Peer::at(address, port)?;
        self.0.host.network.connect(address.node, &address.route).lift()?;
        Ok(peer)
    }
}

impl Messenger {
    /// The most that one inject carries.
    pub const MAX_INJECT_BYTES: usize = MAX_INLINE_UNRESTRICTED;
    /// The longest message that is sent without waiting for its receive.
    pub const MAX_EAGER_BYTES: usize = 8192;
    /// The largest tag.
    pub const MAX_TAG: u64 = (1 << 56) - 1;

    /// The messenger on the same port of the domain at `address`, which may be this one.
    ///
    /// It sends nothing, and the peer need not be open yet: the first send waits for that, for the
    /// [peer timeout](crate::DomainBuilder::peer_timeout) at most.
    ///
    /// # Errors
    /// If the address is impossible, or is on a fabric that this domain is not.
    pub fn connect(&self, address: &Address) -> Result<Peer, Error> {
        self.connect_to(address, self.port)
    }

    /// Like [`Self::connect`], for any port.
    ///
    /// # Errors
    /// As [`Self::connect`].
    pub fn connect_to(&self, address: &Address, port: Port) -> Result<Peer, Error> {
        self.handle.domain.peer(address, port)
    }

    /// Starts a send without waiting for it. Its completion carries the id returned.
    ///
    /// # Errors
    /// [`ErrorKind::QueueFull`] is back-pressure: take a completion, and post again. Any other
    /// error means that the send is not valid. Either way nothing has been sent.
    #[inline]
    pub fn post_send(&self, outgoing: Outgoing<'_>) -> Result<MessageId, Error> {
        if !outgoing.rest.is_empty() {
            return self.post_gathered(outgoing);
        }
        self.post_whole(&outgoing)
    }

    #[inline(never)]
    fn post_whole(&self, outgoing: &Outgoing<'_>) -> Result<MessageId, Error> {
        self.post(
            #[inline(always)]
            |engine| engine.post_send(outgoing, false, &self.handle.domain),
        )
    }

    #[cold]
    fn post_gathered(&self, outgoing: Outgoing<'_>) -> Result<MessageId, Error> {
        let stage = self.gather(&outgoing)?;
        self.post_whole(&outgoing.staged_in(stage.as_ref()))
    }

    /// Starts a receive without waiting for it. Its completions carry the id returned.
    ///
    /// # Errors
    /// As [`Self::post_send`].
    pub fn post_receive(&self, incoming: Incoming<'_>) -> Result<MessageId, Error> {
        if let Some(destination) = incoming.for_pocket()
            && let Some(id) = self.handle.with(
                #[inline(always)]
                |engine| engine.post_in_pocket(&incoming, destination, &self.handle.domain),
            )?
        {
            return Ok(id);
        }
        self.post_in_place(&incoming)
    }

    #[inline(never)]
    fn post_in_place(&self, incoming: &Incoming<'_>) -> Result<MessageId, Error> {
        let mut sink = Some(self.sink_of(incoming)?);
        self.post(
            #[inline(always)]
            |engine| engine.post_receive(incoming, (&mut sink, None), false, &self.handle.domain),
        )
    }

    #[inline(always)]
    fn post(
        &self,
        mut post: impl FnMut(&mut Engine) -> Result<MessageId, Error>,
    ) -> Result<MessageId, Error> {
        match self.handle.with(
            #[inline(always)]
            |engine| post(engine),
        ) {
            Err(error) if error.kind() == ErrorKind::QueueFull => self.post_again(post),
            outcome => outcome,
        }
    }

    /// Quiet sends free their places with no help from the caller.
    #[cold]
    #[inline(never)]
    fn post_again(
        &self,
        post: impl FnOnce(&mut Engine) -> Result<MessageId, Error>,
    ) -> Result<MessageId, Error> {
        self.handle.scheduler().poll();
        self.handle.with(|engine| {
            engine.poll();
            post(engine)
        })
    }

    /// Ends a receive with [`ErrorKind::Cancelled`], unless it has met its last message already.
    /// Either way it has its completion. Any other id is ignored.
    ///
    /// # Errors
    /// If the device has failed.
    pub fn cancel(&self, id: MessageId) -> Result<(), Error> {
        self.handle.with(|engine| {
            engine.receiver.cancel(id, &mut engine.shop);
            engine.tend();
            engine.check_healthy()
        })
    }

    /// Takes a completion if one is ready, after lending this thread to the NIC for a moment.
    ///
    /// # Errors
    /// If the device has failed. A message's own failure is in its completion.
    pub fn poll(&self) -> Result<Option<MessageCompletion>, Error> {
        self.take()?.map_or_else(
            || {
                self.handle.scheduler().poll();
                self.take()
            },
            |completion| Ok(Some(completion)),
        )
    }

    /// Like [`Self::poll`], without lending this thread: for a caller that polls several things.
    ///
    /// # Errors
    /// As [`Self::poll`].
    #[inline]
    pub fn take(&self) -> Result<Option<MessageCompletion>, Error> {
        if self.handle.is_at_rest() {
            self.handle.note_empty_poll().map(|()| None)
        } else {
            self.take_after_work()
        }
    }

    #[inline(never)]
    fn take_after_work(&self) -> Result<Option<MessageCompletion>, Error> {
        let outcome = self.handle.with(Engine::take_completion);
        if matches!(outcome, Ok(None)) {
            self.handle.note_empty_poll()?;
        }
        outcome
    }

    /// Takes a completion, sleeping until there is one. Gives `None` after `timeout`.
    ///
    /// # Errors
    /// As [`Self::poll`].
    pub fn wait(&self, timeout: Duration) -> Result<Option<MessageCompletion>, Error> {
        self.handle.block(timeout, |engine| engine.take_completion().ok().flatten())
    }

    /// A descriptor for `poll` or `epoll`. After [`Self::prepare_to_sleep`] has returned true, it
    /// becomes readable when there may be a completion. Do not read from it.
    ///
    /// # Errors
    /// If the process is out of descriptors.
    pub fn wait_descriptor(&self) -> Result<BorrowedFd<'_>, Error> {
        Ok(self.listener()?.as_fd())
    }

    /// Call before each sleep on [`Self::wait_descriptor`]. If it returns false, do not sleep:
    /// poll until there is no completion, and ask again.
    ///
    /// # Errors
    /// As for [`Self::wait_descriptor`], and if the device has failed.
    pub fn prepare_to_sleep(&self) -> Result<bool, Error> {
        let listener = self.listener()?;
        let has_completion = self.handle.attempt(|engine| {
            engine.rely_on_interrupts();
            let completions = &mut engine.shop.completions;
            listener.take();
            completions.listener = Some(Arc::clone(listener));
            completions.ready.front().map(drop)
        })?;
        self.handle.domain.0.nic.check().lift()?;
        self.handle.scheduler().hand_over();
        Ok(has_completion.is_none())
    }

    pub(crate) fn listener(&self) -> Result<&Arc<Signal>, Error> {
        self.handle.domain.check_process()?;
        if let Some(listener) = self.handle.listener.get() {
            return Ok(listener);
        }
        let fresh = Arc::new(Signal::new().lift()?);
        Ok(self.handle.listener.get_or_init(|| fresh))
    }

    /// The message that a receive with `selector` would take, if it has arrived.
    ///
    /// # Errors
    /// If the tag is too large or the device has failed, and with [`ErrorKind::QueueFull`] while
    /// too many completions wait to be taken.
    pub fn probe(&self, selector: Selector) -> Result<Option<Envelope>, Error> {
        self.search(selector, |unexpected, pattern| unexpected.peek(pattern))
    }

    /// Like [`Self::probe`], but no other probe or receive sees the message afterwards.
    ///
    /// # Errors
    /// As [`Self::probe`].
    pub fn claim(&self, selector: Selector) -> Result<Option<Claim>, Error> {
        self.search(selector, Unexpected::claim)
    }

    fn search<T>(
        &self,
        selector: Selector,
        look: fn(&mut Unexpected, &Pattern) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        description::check_tag(selector.tag)?;
        self.handle.domain.progress()?;
        let (mut request, patience) = (None, self.patience());
        let found = self.handle.block(patience, |engine| {
            let request = *request.get_or_insert_with(|| engine.receiver.request_sweep());
            engine.tend();
            if engine.is_backed_up() {
                return Some(Err(Error::QUEUE_FULL));
            }
            let receiver = &mut engine.receiver;
            receiver
                .has_swept(request)
                .then(|| Ok(look(&mut receiver.unexpected, &Pattern::of(&selector))))
        })?;
        found.unwrap_or_else(|| Err(self.handle.silence("a search", patience)))
    }

    /// The memory that now holds messages which have not been received. It can pass its
    /// [limit](MessengerOptions::unexpected_bytes) by what was arriving then: under 1 MiB.
    ///
    /// # Errors
    /// In a forked child.
    pub fn unexpected_bytes(&self) -> Result<usize, Error> {
        self.handle.with(|engine| Ok(engine.receiver.unexpected.bytes()))
    }
}
