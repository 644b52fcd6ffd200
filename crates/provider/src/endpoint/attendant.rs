//! The thread that moves an endpoint's joins and collectives along while nobody else does.
//!
//! The library's groups move only when polled, and have no descriptor to sleep on. But progress is
//! promised to be automatic, and a program may be asleep on a queue's descriptor.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Endpoint;
use crate::abi::Code;
use crate::error::{Error, Result};

const NAP: Duration = Duration::from_millis(1);

/// It ends when its endpoint is closed, and dropping this waits for that.
#[derive(Debug)]
pub(super) struct Attendant {
    thread: Option<JoinHandle<()>>,
    /// Something has been posted since it last looked, so more may well follow.
    was_called: bool,
    is_parked: bool,
    nic: huygens::Domain,
}

impl Attendant {
    pub(super) fn start(endpoint: &Arc<Endpoint>) -> Result<Self> {
        let (nic, endpoint) = (endpoint.domain.nic.clone(), Arc::clone(endpoint));
        let thread = thread::Builder::new().name("huygens-groups".into());
        let thread = thread.spawn(move || attend(&endpoint)).map_err(|cause| {
            Error::new(Code::ENOMEM, format_args!("cannot start a thread for groups: {cause}"))
        })?;
        Ok(Self { thread: Some(thread), was_called: false, is_parked: false, nic })
    }

    /// Call after each post. In a run of them it makes no system call.
    pub(super) fn call(&mut self) {
        self.was_called = true;
        if std::mem::take(&mut self.is_parked) {
            self.thread.iter().for_each(|thread| thread.thread().unpark());
        }
    }

    fn parks(&mut self, has_work: bool) -> bool {
        self.is_parked = !std::mem::take(&mut self.was_called) && !has_work;
        self.is_parked
    }
}

fn attend(endpoint: &Endpoint) {
    let round = || {
        let mut active = endpoint.active.lock();
        let active = active.as_mut()?;
        active.tend_groups();
        let has_work = active.groups.has_work();
        Some(active.groups.attendant.as_mut()?.parks(has_work))
    };
    while let Some(parks) = round() {
        if parks { thread::park() } else { thread::park_timeout(NAP) }
    }
}

impl Drop for Attendant {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        // A forked child does not have the thread.
        if self.nic.progress().is_err() {
            return std::mem::forget(thread);
        }
        thread.thread().unpark();
        drop(thread.join());
    }
}
