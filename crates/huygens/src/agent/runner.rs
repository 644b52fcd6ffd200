//! One region's queue of chains, which a worker runs in the order of their arrival.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use huygens_bus::{Host, Job, Scheduler, Worker, lock};

use super::ledger::{Ledger, Verdict};
use super::message::{Failure, Outcome, Reason, Request, Status};
use super::outbox::Outbox;
use super::steps::{Progress, Subject};
use crate::endpoint::POLL_BEFORE_SLEEPING;

/// Beyond this many waiting chains, senders are told to ask again.
const MAX_WAITING: usize = 1024;

/// A region's chains, and the worker that runs them.
#[derive(Debug)]
pub(super) struct Runner {
    worker: Box<dyn Worker>,
    queue: Arc<Queue>,
}

#[derive(Debug)]
struct Queue {
    subject: Subject,
    /// Held through a step, which may be a slow sync. It is taken before `books`.
    desk: Mutex<Desk>,
    books: Mutex<Books>,
    outbox: Arc<Outbox>,
    scheduler: Arc<dyn Scheduler>,
}

#[derive(Debug, Default)]
struct Desk {
    current: Option<Progress>,
    buffer: Vec<u8>,
}

#[derive(Debug, Default)]
struct Books {
    ledger: Ledger,
    waiting: VecDeque<Request>,
    /// Those that wait, and the one on the desk.
    unfinished: usize,
    is_closed: bool,
}

impl Runner {
    pub(super) fn new(subject: Subject, outbox: Arc<Outbox>, host: &Host) -> Self {
        let (desk, books) = Default::default();
        let scheduler = Arc::clone(&host.scheduler);
        let queue = Arc::new(Queue { subject, desk, books, outbox, scheduler });
        let job = Arc::downgrade(&queue);
        Self { worker: host.persistence.worker(job), queue }
    }

    pub(super) fn note_write(&self, tag: u64) {
        lock(&self.queue.books).ledger.note_write(tag);
    }

    /// Never waits for storage.
    pub(super) fn take(&self, request: Request) {
        let queue = &self.queue;
        let mut books = lock(&queue.books);
        let has_room = books.unfinished < MAX_WAITING;
        match books.ledger.judge(&request, has_room) {
            Verdict::Run => {}
            Verdict::Answer(status) => return queue.outbox.answer(&request, status),
            Verdict::Ignore => return,
        }
        let is_brief = books.unfinished == 0 && queue.subject.is_brief(&request);
        books.unfinished += 1;
        books.waiting.push_back(request);
        drop(books);
        let woken = if is_brief {
            self.worker.wake_for_brief_work()
        } else {
            self.worker.wake(Duration::ZERO)
        };
        if let Err(error) = woken {
            tracing::warn!("a chain holds up the NIC's chores: {error}");
            while queue.step() {}
        }
    }

    /// Waits for the step under way, and fails every chain that is left. None runs afterwards.
    pub(super) fn close(self) {
        let queue = &self.queue;
        lock(&queue.books).is_closed = true;
        let mut desk = lock(&queue.desk);
        if let Some(progress) = desk.current.take() {
            queue.finish(&progress.request, Err(progress.failure(Reason::UnknownKey)));
        }
        let waiting = std::mem::take(&mut lock(&queue.books).waiting);
        for request in waiting {
            queue.finish(&request, Err(Failure { step: 0, reason: Reason::UnknownKey }));
        }
    }
}

impl Queue {
    fn finish(&self, request: &Request, outcome: Outcome) {
        let mut books = lock(&self.books);
        books.ledger.note_outcome(request.chain, outcome);
        books.unfinished -= 1;
        drop(books);
        self.outbox.answer(request, Status::Ended(outcome));
    }
}

impl Job for Queue {
    fn step(&self) -> bool {
        let mut desk = lock(&self.desk);
        let Desk { current, buffer } = &mut *desk;
        let mut books = lock(&self.books);
        let is_new = current.is_none();
        if is_new {
            *current = books.waiting.pop_front().map(Progress::new);
        }
        let Some(progress) = current.as_mut().filter(|_| !books.is_closed) else { return false };
        drop(books);
        let refusal = if is_new { self.subject.check(&progress.request).err() } else { None };
        if let Some(outcome) = refusal.map(Err).or_else(|| progress.advance(&self.subject, buffer))
        {
            self.finish(&progress.request, outcome);
            if !lock(&self.books).waiting.is_empty() {
                // Answering used the NIC, and this thread is not going to poll it.
                self.scheduler.hand_over();
            }
            *current = None;
        }
        true
    }

    /// A writer that waits for each reply sends its next chain at once. Receiving that here saves
    /// waking first the NIC's thread and then this one.
    fn linger(&self) {
        self.scheduler.poll_for(POLL_BEFORE_SLEEPING, || {
            let books = lock(&self.books);
            (books.unfinished > 0 || books.is_closed).then_some(())
        });
        self.scheduler.hand_over();
    }
}
