//! Rationing triggered commands. What a NIC does with too many is undefined.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use huygens_driver::Error;

/// How many triggered commands may wait, and how many do.
#[derive(Debug)]
pub struct TriggerBudget {
    limit: usize,
    taken: Arc<AtomicUsize>,
}

/// Leave to have one triggered command waiting.
#[derive(Debug)]
pub struct TriggerPermit(Arc<AtomicUsize>);

impl TriggerBudget {
    /// A budget of `limit` commands.
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: Arc::default() }
    }

    /// Takes a permit, to be kept until its command has run or been cancelled.
    ///
    /// # Errors
    /// If all are taken.
    pub fn reserve(&self) -> Result<TriggerPermit, Error> {
        let one_more = |taken| (taken < self.limit).then_some(taken + 1);
        match self.taken.fetch_update(Relaxed, Relaxed, one_more) {
            Ok(_) => Ok(TriggerPermit(Arc::clone(&self.taken))),
            Err(_) => Err(Error::Exhausted { what: "triggered operations", limit: self.limit }),
        }
    }
}

impl Drop for TriggerPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
