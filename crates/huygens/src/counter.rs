//! Counters in the NIC, and the leave that an operation needs in order to wait for one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use huygens_bus::{InterruptTarget, Signal, lock};
use huygens_cassini::bar::CountingDoorbell;
use huygens_cassini::command::CountingEventCommand;
use huygens_cassini::{CountingEventId, CountingEventOpcode, EventQueueId};
use huygens_driver::EventQueueOptions;
use huygens_driver::rings::{CommandRing, CountingEvent, EventRing, RingKind};
use huygens_objects::{EventQueue, TriggerPermit};

use crate::endpoint::POLL_BEFORE_SLEEPING;
use crate::error::Lift;
use crate::portal_commands::COMMAND_TIMEOUT;
use crate::{Domain, Error, ErrorKind};

/// A wait that has timed out leaves its threshold in the NIC until the counter gets there.
const MAX_ALARMS: usize = 8;
/// Sleepers share one signal, and may find no alarm free, so each looks this often by itself.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// The value of a [`Counter`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Count {
    /// It wraps after [`Counter::MAX`].
    pub successes: u64,
    /// It wraps after [`Counter::MAX_FAILURES`].
    pub failures: u8,
}

impl Count {
    /// What thresholds are compared with, so that a failure does not leave anyone waiting.
    pub fn total(self) -> u64 {
        self.successes.saturating_add(self.failures.into())
    }
}

/// Counts operations as they end, inside the NIC, and can set others off. Clones refer to the same
/// one, and can be used from any thread.
///
/// ```
/// use std::time::Duration;
///
/// use huygens::{Access, Domain, Operation, Registration};
///
/// let domain = Domain::open()?;
/// let (go, arrivals) = (domain.counter()?, domain.counter()?);
/// let region = domain.allocate(8, Registration::new(Access::REMOTE_WRITE).counted_by(&arrivals))?;
/// let remote = domain.connect(&region.descriptor())?;
///
/// let mut endpoint = domain.endpoint()?;
/// endpoint.post(Operation::atomic_write(7, remote.at(0)).after(&go, 2))?;
/// go.add(2)?;
/// arrivals.wait(1, Duration::from_secs(10))?;
/// assert_eq!(region.load_u64(0)?, 7);
/// # Ok::<(), huygens::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Counter(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    /// Held while polling, so chores use only the doorbells.
    desk: Mutex<Desk>,
    event: CountingEvent,
    /// The event queue of the endpoint whose operations wait for it, and how many they are.
    waiting: Mutex<(EventQueueId, usize)>,
    signal: OnceLock<Option<Arc<Signal>>>,
    domain: Domain,
}

#[derive(Debug)]
struct Desk {
    commands: CommandRing,
    events: EventRing,
    queue: EventQueue,
    /// The thresholds at which the NIC will give an event.
    alarms: BTreeMap<u64, TriggerPermit>,
}

/// Leave for one operation to wait in the NIC for a counter.
#[derive(Debug)]
pub(crate) struct Trigger {
    pub(crate) counter: Counter,
    pub(crate) threshold: u64,
    _permit: TriggerPermit,
}

impl Domain {
    /// Makes a counter at zero.
    ///
    /// # Errors
    /// If the NIC has no queue left: counters and endpoints share 1024.
    pub fn counter(&self) -> Result<Counter, Error> {
        let nic = &self.0.nic;
        let (queue, events) =
            nic.create_event_queue(&EventQueueOptions::with_blocks(2 * MAX_ALARMS)).lift()?;
        let commands = nic.create_command_queue(RingKind::Triggered, 1, None).lift()?;
        Ok(Counter(Arc::new(Shared {
            desk: Mutex::new(Desk { commands, events, queue, alarms: BTreeMap::new() }),
            event: nic.create_counting_event().lift()?,
            waiting: Mutex::default(),
            signal: OnceLock::new(),
            domain: self.clone(),
        })))
    }
}

impl Counter {
    /// The most successes, and the highest threshold.
    pub const MAX: u64 = (1 << 48) - 1;
    /// The most failures.
    pub const MAX_FAILURES: u8 = 127;

    /// Asks the NIC for its value.
    ///
    /// # Errors
    /// If the device has failed.
    pub fn read(&self) -> Result<Count, Error> {
        self.0.domain.progress()?;
        self.execute(None)
    }

    /// Adds to its successes.
    ///
    /// # Errors
    /// If `successes` is over [`Self::MAX`].
    pub fn add(&self, successes: u64) -> Result<(), Error> {
        self.check(Count { successes, failures: 0 })?;
        self.0.event.ring(CountingDoorbell::AddSuccesses, successes);
        Ok(())
    }

    /// Replaces its value.
    ///
    /// # Errors
    /// If either count is too large, or the device has failed.
    pub fn set(&self, count: Count) -> Result<(), Error> {
        self.check(count)?;
        let set = (self.command(CountingEventOpcode::SET))
            .with_set_ct_success(true)
            .with_ct_success(count.successes)
            .with_set_ct_failure(true)
            .with_ct_failure(count.failures);
        self.execute(Some(set)).map(drop)
    }

    /// Waits until its [total](Count::total) is at least `threshold`, and returns its value then.
    ///
    /// # Errors
    /// [`ErrorKind::TimedOut`] after `timeout`. Also if `threshold` is over [`Self::MAX`], or the
    /// device has failed.
    pub fn wait(&self, threshold: u64, timeout: Duration) -> Result<Count, Error> {
        self.check(Count { successes: threshold, failures: 0 })?;
        let scheduler = &self.0.domain.0.host.scheduler;
        let start = scheduler.now();
        let (stop_polling, deadline) = (start + POLL_BEFORE_SLEEPING, start + timeout);
        loop {
            let (now, count) = (scheduler.now(), self.read()?);
            if count.total() >= threshold {
                return Ok(count);
            }
            if now >= deadline {
                let total = count.total();
                let message =
                    format_args!("the counter is at {total}, not {threshold}, after {timeout:?}");
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
            // With no descriptor or interrupt to be had, polling on still works.
            if now >= stop_polling
                && let Some(signal) = self.signal()
            {
                self.set_alarm(threshold, signal)?;
                if self.execute(None)?.total() < threshold {
                    scheduler.sleep(signal, deadline.min(now + LONGEST_SLEEP));
                }
            }
        }
    }

    fn signal(&self) -> Option<&Arc<Signal>> {
        let route = || {
            let signal = Arc::new(Signal::new().ok()?);
            lock(&self.0.desk)
                .queue
                .set_interrupt(InterruptTarget::Raise(Arc::clone(&signal)))
                .ok()?;
            Some(signal)
        };
        self.0.signal.get_or_init(route).as_ref()
    }

    fn set_alarm(&self, threshold: u64, signal: &Signal) -> Result<(), Error> {
        let Desk { commands, events, queue, alarms } = &mut *lock(&self.0.desk);
        signal.take();
        events.drain(drop);
        if alarms.len() < MAX_ALARMS
            && !alarms.contains_key(&threshold)
            && let Ok(permit) = self.0.domain.0.nic.triggers().reserve()
        {
            let alarm = self.command(CountingEventOpcode::TRIG_EVENT).with_trig_ct(self.id());
            push(commands, alarm.with_threshold(threshold).with_eq(queue.id()))?;
            alarms.insert(threshold, permit);
        }
        Ok(())
    }

    fn command(&self, opcode: CountingEventOpcode) -> CountingEventCommand {
        CountingEventCommand::new().with_opcode(opcode).with_ct(self.id())
    }

    /// Runs `command`, and reads the counter behind it.
    fn execute(&self, command: Option<CountingEventCommand>) -> Result<Count, Error> {
        let Shared { desk, event, domain, .. } = &*self.0;
        let desk = &mut *lock(desk);
        // Doorbells and write-backs that are on their way must not be taken for the answer.
        domain.0.nic.flush();
        event.take_write_back();
        for command in command.into_iter().chain([self.command(CountingEventOpcode::GET)]) {
            push(&mut desk.commands, command)?;
        }
        // A failure causes a write-back too, so one alone does not show that `command` has run.
        let answer = || desk.commands.is_drained().then(|| event.take_write_back()).flatten();
        let copy = domain.0.host.scheduler.poll_for(COMMAND_TIMEOUT, answer);
        let copy = copy
            .ok_or_else(|| domain.0.nic.explain_timeout("a counter's value", COMMAND_TIMEOUT))
            .lift()?;
        let count = Count { successes: copy.ct_success(), failures: copy.ct_failure() };
        desk.alarms.retain(|&threshold, _| threshold > count.total());
        Ok(count)
    }

    fn check(&self, Count { successes, failures }: Count) -> Result<(), Error> {
        self.0.domain.check_process()?;
        if successes > Self::MAX || failures > Self::MAX_FAILURES {
            return Err(Error::invalid(format_args!(
                "a counter holds at most {} successes and {} failures, not {successes} and {failures}",
                Self::MAX,
                Self::MAX_FAILURES
            )));
        }
        Ok(())
    }

    pub(crate) fn id(&self) -> CountingEventId {
        self.0.event.id()
    }

    /// A clone, for an object of `domain`.
    pub(crate) fn for_use_in(&self, domain: &Domain) -> Result<Self, Error> {
        if !Arc::ptr_eq(&self.0.domain.0, &domain.0) {
            return Err(Error::invalid(
                "the counter belongs to another domain; make one in this domain",
            ));
        }
        Ok(self.clone())
    }

    /// Counts what software has seen end. A chore may call it.
    pub(crate) fn count(&self, is_success: bool) {
        let doorbell =
            if is_success { CountingDoorbell::AddSuccesses } else { CountingDoorbell::AddFailures };
        self.0.event.ring(doorbell, 1);
    }

    /// The NIC can discard only all that waits for a counter, so that must be one endpoint's.
    pub(crate) fn trigger(self, threshold: u64, endpoint: EventQueueId) -> Result<Trigger, Error> {
        self.check(Count { successes: threshold, failures: 0 })?;
        let permit = self.0.domain.0.nic.triggers().reserve().lift()?;
        let mut waiting = lock(&self.0.waiting);
        if waiting.1 > 0 && waiting.0 != endpoint {
            return Err(Error::invalid(
                "another endpoint's operations wait for that counter; post this one there, or use another counter",
            ));
        }
        *waiting = (endpoint, waiting.1 + 1);
        drop(waiting);
        Ok(Trigger { counter: self, threshold, _permit: permit })
    }

    /// Discards the operations that wait for it.
    pub(crate) fn cancel_triggered(&self) -> Result<(), Error> {
        self.execute(Some(self.command(CountingEventOpcode::CANCEL)))?;
        lock(&self.0.desk).alarms.clear();
        Ok(())
    }
}

fn push(commands: &mut CommandRing, command: CountingEventCommand) -> Result<(), Error> {
    commands.push_counting_event(command).lift()?;
    commands.launch();
    Ok(())
}

impl Drop for Trigger {
    fn drop(&mut self) {
        if self.counter.0.domain.check_process().is_ok() {
            lock(&self.counter.0.waiting).1 -= 1;
        }
    }
}
