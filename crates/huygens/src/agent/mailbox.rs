//! Handing replies from the agent, which receives them, to the endpoint that waits for them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use huygens_bus::{Job, Signal, lock};

use super::message::Reply;

/// More than an endpoint can be owed. Beyond it replies are dropped, and asked for again.
const MAX_REPLIES: usize = 16384;

#[derive(Debug, Default)]
pub(crate) struct Mailbox {
    contents: Mutex<Contents>,
    /// Spares a poller the lock.
    has_replies: AtomicBool,
}

#[derive(Debug, Default)]
struct Contents {
    replies: Vec<Reply>,
    sleeper: Option<Arc<Signal>>,
}

impl Mailbox {
    pub(super) fn deliver(&self, reply: Reply) {
        let mut contents = lock(&self.contents);
        if contents.replies.len() < MAX_REPLIES {
            contents.replies.push(reply);
        }
        self.has_replies.store(true, Relaxed);
        if let Some(sleeper) = contents.sleeper.take() {
            sleeper.raise();
        }
    }

    /// Exchanges its replies for `empty`.
    #[inline]
    pub(crate) fn collect(&self, empty: &mut Vec<Reply>) {
        if self.has_replies.load(Relaxed) {
            let mut contents = lock(&self.contents);
            self.has_replies.store(false, Relaxed);
            std::mem::swap(&mut contents.replies, empty);
        }
    }

    /// Has the next reply raise `signal`. Returns false if one is there already.
    pub(crate) fn arm(&self, signal: &Arc<Signal>) -> bool {
        let mut contents = lock(&self.contents);
        contents.sleeper = contents.replies.is_empty().then(|| Arc::clone(signal));
        contents.sleeper.is_some()
    }
}

/// An alarm clock, for a sleeper whose reply may never come.
impl Job for Mailbox {
    fn step(&self) -> bool {
        if let Some(sleeper) = lock(&self.contents).sleeper.take() {
            sleeper.raise();
        }
        false
    }
}
