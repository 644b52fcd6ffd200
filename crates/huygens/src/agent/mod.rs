//! The agent: the library's part at the target, which does what the NIC cannot.
//!
//! An endpoint sends a chain's writes, each with a tag, and behind them on the same connection one
//! request with the chain's other steps. The agent runs those once it has seen an event of success
//! for every write, and sends one reply. It is a chore, so the target's program takes no part.
//!
//! Replies come in through the initiator's agent, so a domain starts its own when it first posts
//! a chain, or gives a right that needs one.
//!
//! Locks are taken in this order: `commanding`, `inbox`, `directory`, a runner's, the outbox's.
//! Only the first is held while polling, and no chore takes it.

mod inbox;
mod ledger;
mod mailbox;
pub(crate) mod message;
mod outbox;
mod runner;
mod steps;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use huygens_bus::{Chore, InterruptTarget, lock};
use huygens_cassini::command::{DmaCommand, ListCommand};
use huygens_cassini::{
    BufferId, DmaOpcode, MatchId, PortalIndex, PortalList, ReturnCode, TargetOpcode,
};
use huygens_driver::Device;
use huygens_driver::rings::{CommandRing, PushError};
use huygens_objects::{EventQueue, Mapping, Nic, Portal};
use inbox::{Arrival, Inbox};
pub(crate) use mailbox::Mailbox;
use message::{Failure, Message, Reason, Status};
use outbox::Outbox;
use runner::Runner;
pub(crate) use steps::Subject;

use crate::error::Lift;
use crate::portal_commands::{self, COMMAND_TIMEOUT};
use crate::{Address, Domain, Error, ErrorKind};

/// Where chains' writes go, and where messages do. Both share the connection of other writes.
pub(crate) const CHAIN_INDEX: PortalIndex = PortalIndex::wrapping(2);
pub(crate) const MESSAGE_INDEX: PortalIndex = PortalIndex::wrapping(3);

#[derive(Debug)]
pub(crate) struct Agent {
    /// Lets one command be under way at a time.
    commanding: Mutex<()>,
    chain_portal: Portal,
    inbox: Mutex<Inbox>,
    directory: Mutex<Directory>,
    outbox: Arc<Outbox>,
    nic: Arc<dyn Nic>,
}

#[derive(Debug, Default)]
struct Directory {
    /// By match bits.
    regions: BTreeMap<u64, Runner>,
    /// By session.
    mailboxes: BTreeMap<u64, Arc<Mailbox>>,
}

/// A region's place with its agent, until it is [withdrawn](Self::withdraw).
#[derive(Debug)]
pub(crate) struct Attachment {
    agent: Arc<Agent>,
    buffer: BufferId,
    /// Of an entry that has been replaced. What had matched it may still be arriving.
    retired: Option<BufferId>,
    match_bits: u64,
}

impl Domain {
    /// Its agent, which is started if need be.
    pub(crate) fn agent(&self) -> Result<Arc<Agent>, Error> {
        self.check_process()?;
        let mut agent = self.0.host.scheduler.lock(&self.0.agent);
        match &*agent {
            Some(agent) => Ok(Arc::clone(agent)),
            None => Ok(Arc::clone(agent.insert(self.with_room(|| Agent::start(self))?))),
        }
    }
}

/// A put from `bounce` to an agent, but for its destination, its bytes and its user pointer.
pub(crate) fn message_command(own: &Address, bounce: &Mapping, events: &EventQueue) -> DmaCommand {
    DmaCommand::new()
        .with_opcode(DmaOpcode::PUT)
        .with_lac(bounce.context())
        .with_initiator(MatchId::new(own.node, own.process, Device::PROCESS_BITS))
        .with_eq(events.id())
        .with_event_send_disable(true)
}

impl Agent {
    fn start(domain: &Domain) -> Result<Arc<Self>, Error> {
        let (inbox, event_queue) = Inbox::open(domain)?;
        let enabling_commands = inbox.enabling_commands();
        let this = Arc::new(Self {
            commanding: Mutex::new(()),
            chain_portal: inbox.chain_portal.clone(),
            inbox: Mutex::new(inbox),
            directory: Mutex::default(),
            outbox: Outbox::open(domain)?,
            nic: Arc::clone(&domain.0.nic),
        });
        let chore = Arc::downgrade(&this);
        event_queue.set_interrupt(InterruptTarget::Run(chore)).lift()?;
        for enable in enabling_commands {
            this.execute("start the agent", |ring| ring.push_set_state(enable))?;
        }
        Ok(this)
    }

    /// Serves chains on a region. `append` is the command that made its ordinary list entry.
    pub(crate) fn attach(
        self: &Arc<Self>,
        append: ListCommand,
        subject: Subject,
    ) -> Result<Attachment, Error> {
        self.link(append)?;
        let (buffer, match_bits) = (append.buffer_id(), append.match_bits());
        let runner = Runner::new(subject, Arc::clone(&self.outbox), self.nic.host());
        lock(&self.directory).regions.insert(match_bits, runner);
        Ok(Attachment { agent: Arc::clone(self), buffer, retired: None, match_bits })
    }

    /// Makes a twin of a region's list entry, for chains' writes.
    fn link(&self, append: ListCommand) -> Result<(), Error> {
        let append = (append.with_ptlte_index(self.chain_portal.id()))
            .with_op_get(false)
            .with_event_comm_disable(false);
        self.execute("let the agent serve a region", |ring| ring.push_list(append))
    }

    fn unlink(&self, buffer: BufferId) -> Result<(), Error> {
        let unlink = portal_commands::on_entry(TargetOpcode::UNLINK, &self.chain_portal, buffer);
        self.execute("close a region", |ring| ring.push_list(unlink))
    }

    /// Starts a session, whose replies go to the mailbox until it is [ended](Self::end_session).
    pub(crate) fn start_session(&self) -> (u64, Arc<Mailbox>) {
        let (session, mailbox) = (self.nic.host().scheduler.random(), Arc::default());
        lock(&self.directory).mailboxes.insert(session, Arc::clone(&mailbox));
        (session, mailbox)
    }

    pub(crate) fn end_session(&self, session: u64) {
        if !self.nic.host().fork_guard.is_inherited() {
            lock(&self.directory).mailboxes.remove(&session);
        }
    }

    fn execute(
        &self,
        purpose: &str,
        push: impl FnOnce(&mut CommandRing) -> Result<(), PushError>,
    ) -> Result<(), Error> {
        let scheduler = &self.nic.host().scheduler;
        let _commanding = scheduler.lock(&self.commanding);
        lock(&self.inbox).command(push)?;
        let answer = scheduler.poll_for(COMMAND_TIMEOUT, || {
            self.run();
            lock(&self.inbox).answer.take()
        });
        match answer {
            Some(ReturnCode::OK) => Ok(()),
            Some(code) => {
                let message = format_args!("the NIC could not {purpose}");
                Err(Error::from_nic(ErrorKind::Device, code, message))
            }
            None => {
                // An entry may be linked that we do not know of.
                self.nic.stop_reuse();
                Err(self.nic.explain_timeout("the answer to a command", COMMAND_TIMEOUT)).lift()
            }
        }
    }

    fn receive(&self, arrival: Arrival) {
        let directory = lock(&self.directory);
        match arrival {
            Arrival::Write { region, tag } => {
                if let Some(runner) = directory.regions.get(&region) {
                    runner.note_write(tag);
                }
            }
            Arrival::Message(Message::Request(request)) => {
                if let Some(runner) = directory.regions.get(&request.region) {
                    return runner.take(request);
                }
                let failure = Failure { step: 0, reason: Reason::UnknownKey };
                self.outbox.answer(&request, Status::Ended(Err(failure)));
            }
            Arrival::Message(Message::Reply(reply)) => {
                if let Some(mailbox) = directory.mailboxes.get(&reply.chain.session) {
                    mailbox.deliver(reply);
                }
            }
        }
    }
}

impl Chore for Agent {
    fn run(&self) {
        lock(&self.inbox).drain(|arrival| self.receive(arrival));
    }
}

impl Attachment {
    /// Has chains' writes land through a twin of another entry of the region's. Call it once.
    pub(crate) fn replace_entry(&mut self, append: ListCommand) -> Result<(), Error> {
        self.agent.link(append)?;
        let old = std::mem::replace(&mut self.buffer, append.buffer_id());
        self.retired = Some(old);
        self.agent.unlink(old).inspect_err(|_| self.agent.nic.stop_reuse())
    }

    /// Once this returns, neither a chain's write nor any of its steps reaches the region.
    pub(crate) fn withdraw(self) -> Result<(), Error> {
        let Self { agent, buffer, retired, match_bits } = self;
        let runner = lock(&agent.directory).regions.remove(&match_bits);
        if let Some(runner) = runner {
            runner.close();
        }
        agent.unlink(buffer)?;
        let cancel = |buffer| agent.chain_portal.cancel_arrivals(PortalList::PRIORITY, buffer);
        let cancelled = retired.into_iter().chain([buffer]).try_for_each(cancel);
        cancelled.inspect_err(|_| agent.nic.stop_reuse()).lift()
    }
}
