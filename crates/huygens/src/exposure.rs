//! Exposing regions to peers. The NIC has no keys: a region is a persistent entry on the priority
//! list of one matching portal, with match bits made of its key.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use huygens_bus::{Chore, InterruptTarget, lock, try_lock};
use huygens_cassini::command::ListCommand;
use huygens_cassini::csr::list_engine::ENTRIES_PER_ENGINE;
use huygens_cassini::{BufferId, MatchId, PortalIndex, PortalList, ReturnCode, TargetOpcode};
use huygens_driver::rings::{CommandRing, PushError, QueuePair, RingKind};
use huygens_driver::{EventQueueOptions, PortalOptions};
use huygens_objects::{Nic, Portal, PortalBinding};
use smallvec::{SmallVec, smallvec};

use crate::agent::{Agent, Attachment, Subject};
use crate::error::Lift;
use crate::placement::Placement;
use crate::portal_commands::{self, COMMAND_TIMEOUT};
use crate::{Access, Arrivals, Counter, Error, ErrorKind, RegionDescriptor, RemoteKey};

/// Writes and reads must use different connections, and the top bit of the index picks one.
pub(crate) const WRITE_INDEX: PortalIndex = PortalIndex::wrapping(1);
pub(crate) const READ_INDEX: PortalIndex = PortalIndex::wrapping(129);

/// Refused requests leave events too, and must not crowd out the answers to our commands.
const BLOCKS_FOR_ANSWERS: usize = 16;

/// The portal on which a domain's regions are exposed.
#[derive(Debug)]
pub(crate) struct RegionPortal {
    _bindings: [PortalBinding; 2],
    control: Mutex<Control>,
    portal: Portal,
    nic: Arc<dyn Nic>,
}

#[derive(Debug)]
struct Control {
    queues: QueuePair,
    /// Handles that were used and are free again, and the highest ever used.
    free_buffers: Vec<BufferId>,
    last_buffer: usize,
    /// Of the entries that are linked, or may be.
    keys: BTreeSet<RemoteKey>,
}

/// A region's list entries. Peers can reach the region until this is revoked.
#[derive(Debug)]
pub(crate) struct Exposure {
    /// Taken before the portal's lock, and held until the NIC has confirmed a revocation.
    entries: Mutex<Option<Entries>>,
    key: RemoteKey,
    /// Entries name them. The registration's has no kind.
    counters: Mutex<Vec<(Option<Arrivals>, Counter)>>,
    portal: Arc<RegionPortal>,
}

#[derive(Debug)]
struct Entries {
    /// What made the last, which takes whatever those before it do not.
    general: ListCommand,
    linked: SmallVec<[BufferId; 1]>,
    /// Unlinked, though what had matched them may still be arriving.
    retired: Vec<BufferId>,
    attachment: Option<Attachment>,
}

impl RegionPortal {
    pub(crate) fn open(nic: &Arc<dyn Nic>) -> Result<Arc<Self>, Error> {
        let mut options = EventQueueOptions::with_blocks(3 * BLOCKS_FOR_ANSWERS);
        options.withheld_blocks = BLOCKS_FOR_ANSWERS;
        let (event_queue, events) = nic.create_event_queue(&options).lift()?;
        let commands = nic.create_command_queue(RingKind::Target, 1, Some(&event_queue)).lift()?;
        let portal = nic.create_portal(&event_queue, &PortalOptions::matching()).lift()?;
        let bind = |index| portal.bind(nic.process_id(), index).lift();
        let control = Control {
            queues: QueuePair::new(commands, events),
            free_buffers: Vec::new(),
            last_buffer: 0,
            keys: BTreeSet::new(),
        };
        let this = Arc::new(Self {
            _bindings: [bind(WRITE_INDEX)?, bind(READ_INDEX)?],
            control: Mutex::new(control),
            portal,
            nic: Arc::clone(nic),
        });
        let enable = portal_commands::enable(&this.portal);
        this.execute(&mut lock(&this.control), "enable a portal", |ring| {
            ring.push_set_state(enable)
        })?;
        let chore = Arc::downgrade(&this);
        event_queue.set_interrupt(InterruptTarget::Run(chore)).lift()?;
        Ok(this)
    }

    /// With a `service`, that agent takes chains for the region too.
    pub(crate) fn expose(
        self: &Arc<Self>,
        placement: &Placement,
        descriptor: &RegionDescriptor,
        service: Option<(Arc<Agent>, Subject)>,
        counter: Option<Counter>,
    ) -> Result<Exposure, Error> {
        let RegionDescriptor { key, length, access, traits, .. } = *descriptor;
        let mut control = self.nic.host().scheduler.lock(&self.control);
        if control.keys.contains(&key) {
            let message =
                format_args!("another region has key {:#x}; close it, or choose another", key.0);
            return Err(Error::new(ErrorKind::KeyInUse, message));
        }
        let buffer = control.take_buffer()?;
        let append = (self.command(TargetOpcode::APPEND, buffer))
            .with_lac(placement.mapping.context())
            .with_start(placement.address())
            .with_length(length)
            .with_match_bits(descriptor.match_bits())
            .with_match_id(MatchId::ANY)
            .with_op_put(access.contains(Access::REMOTE_WRITE))
            .with_op_get(access.contains(Access::REMOTE_READ))
            .with_unrestricted_body_ro(traits.is_relaxed)
            .with_unrestricted_end_ro(traits.is_relaxed)
            .with_ct(counter.as_ref().map(Counter::id).unwrap_or_default())
            .with_event_ct_comm(counter.is_some())
            .with_event_comm_disable(true);
        let appended = self.execute(&mut control, "expose a region", |ring| ring.push_list(append));
        // With no answer the entry may exist, so neither its handle nor its key is reused.
        if appended.as_ref().is_err_and(|error| error.return_code().is_some()) {
            control.free_buffers.push(buffer);
        } else {
            control.keys.insert(key);
        }
        drop(control);
        appended?;
        let (attachment, attached) =
            match service.map(|(agent, subject)| agent.attach(append, subject)).transpose() {
                Ok(attachment) => (attachment, Ok(())),
                Err(error) => (None, Err(error)),
            };
        let entries =
            Entries { general: append, linked: smallvec![buffer], retired: Vec::new(), attachment };
        let counters = Mutex::new(counter.map(|counter| (None, counter)).into_iter().collect());
        let exposure = Exposure {
            entries: Mutex::new(Some(entries)),
            key,
            counters,
            portal: Arc::clone(self),
        };
        attached.inspect_err(|_| drop(exposure.revoke())).map(|()| exposure)
    }

    pub(crate) fn has_key(&self, key: RemoteKey) -> bool {
        let mut control = self.nic.host().scheduler.lock(&self.control);
        control.discard_events();
        control.keys.contains(&key)
    }

    fn command(&self, opcode: TargetOpcode, buffer: BufferId) -> ListCommand {
        portal_commands::on_entry(opcode, &self.portal, buffer)
    }

    fn execute(
        &self,
        control: &mut Control,
        purpose: &str,
        push: impl FnOnce(&mut CommandRing) -> Result<(), PushError>,
    ) -> Result<(), Error> {
        let answer = control.queues.execute(&*self.nic, COMMAND_TIMEOUT, push);
        control.discard_events();
        // With no answer, an entry may be linked that we do not know of.
        match answer.inspect_err(|_| self.nic.stop_reuse()).lift()?.return_code() {
            ReturnCode::OK => Ok(()),
            code => Err(Error::from_nic(
                ErrorKind::Device,
                code,
                format_args!("the NIC could not {purpose}"),
            )),
        }
    }
}

impl Control {
    /// Handle 0 is left out, because events that have no entry report it.
    fn take_buffer(&mut self) -> Result<BufferId, Error> {
        if self.free_buffers.is_empty() && self.last_buffer < ENTRIES_PER_ENGINE {
            self.last_buffer += 1;
            return Ok(BufferId::wrapping(self.last_buffer));
        }
        self.free_buffers.pop().ok_or_else(|| {
            let message = format_args!(
                "a domain can give peers at most {ENTRIES_PER_ENGINE} regions; close some"
            );
            Error::new(ErrorKind::Exhausted, message)
        })
    }

    fn discard_events(&mut self) {
        loop {
            // A loss is reported again at every call.
            while let Some(event) = self.queues.take().transpose()
                && !matches!(event, Err(huygens_driver::Error::EventsLost))
            {
                tracing::debug!("a peer's request was refused: {event:?}");
            }
            if self.queues.events().arm() {
                return;
            }
        }
    }
}

impl Chore for RegionPortal {
    /// Whoever holds the lock discards the events before letting go.
    fn run(&self) {
        if let Some(mut control) = try_lock(&self.control) {
            control.discard_events();
        }
    }
}

impl Exposure {
    /// Puts an entry for one kind ahead of the general one. A list grows only at its end, so the
    /// general one is appended again before it is unlinked, and no request finds a gap.
    pub(crate) fn count(&self, arrivals: Arrivals, counter: Counter) -> Result<(), Error> {
        let portal = &self.portal;
        let host = portal.nic.host();
        host.fork_guard.check().lift()?;
        let mut entries = host.scheduler.lock(&self.entries);
        let entries = entries.as_mut().ok_or_else(|| {
            Error::invalid("the region has been revoked, so there is nothing to count")
        })?;
        if lock(&self.counters).iter().any(|&(kind, _)| kind == Some(arrivals)) {
            return Err(Error::invalid(format_args!(
                "the region has a counter for {arrivals:?} already; use that, or register the memory again"
            )));
        }
        let mut control = host.scheduler.lock(&portal.control);
        let first = control.take_buffer()?;
        let second = control.take_buffer().inspect_err(|_| control.free_buffers.push(first))?;
        let special = (entries.general.with_buffer_id(first))
            .with_match_id(arrivals.sent_from_anywhere())
            .with_ct(counter.id())
            .with_event_ct_comm(true);
        let (old, general) = (entries.general.buffer_id(), entries.general.with_buffer_id(second));
        lock(&self.counters).push((Some(arrivals), counter));
        entries.retired.extend([first, second]);
        for append in [special, general] {
            portal.execute(&mut control, "count arrivals", |ring| ring.push_list(append))?;
            entries.retired.retain(|&buffer| buffer != append.buffer_id());
            entries.linked.push(append.buffer_id());
        }
        let unlink = portal.command(TargetOpcode::UNLINK, old);
        portal.execute(&mut control, "count arrivals", |ring| ring.push_list(unlink))?;
        drop(control);
        entries.linked.retain(|buffer| *buffer != old);
        entries.retired.push(old);
        entries.general = general;
        match &mut entries.attachment {
            Some(attachment) if arrivals == Arrivals::Writes => attachment.replace_entry(special),
            _ => Ok(()),
        }
    }

    /// Once this returns, no request reaches the region, not even one that had already begun.
    pub(crate) fn revoke(&self) -> Result<(), Error> {
        let portal = &self.portal;
        let host = portal.nic.host();
        host.fork_guard.check().lift()?;
        let mut entries = host.scheduler.lock(&self.entries);
        let Some(Entries { linked, retired, attachment, .. }) = entries.take() else {
            return Ok(());
        };
        let withdrawn = attachment.map_or(Ok(()), Attachment::withdraw);
        let mut control = host.scheduler.lock(&portal.control);
        for &buffer in &linked {
            let unlink = portal.command(TargetOpcode::UNLINK, buffer);
            portal.execute(&mut control, "close a region", |ring| ring.push_list(unlink))?;
        }
        for &buffer in linked.iter().chain(&retired) {
            let cancelled = portal.portal.cancel_arrivals(PortalList::PRIORITY, buffer);
            cancelled.inspect_err(|_| portal.nic.stop_reuse()).lift()?;
        }
        withdrawn?;
        control.free_buffers.extend(linked.into_iter().chain(retired));
        control.keys.remove(&self.key);
        control.discard_events();
        Ok(())
    }
}
