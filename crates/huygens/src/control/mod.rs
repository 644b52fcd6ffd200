//! What the library does for the process as a whole: heap control, and answering `huygens ctl`.
//!
//! This is the library's only global. [`DomainBuilder::open`](crate::DomainBuilder::open) enrols a
//! domain here, and nothing below that knows of it.

mod answers;
mod inventory;
pub(crate) mod telemetry;

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, Once, Weak};

use huygens_bus::lock;
use huygens_ctl::Listener;
use huygens_mr_cache::heap::{self, Trimmer};
use huygens_mr_cache::process::{PerProcess, spawn_service};
pub(crate) use inventory::{Inventory, Listing};

use crate::Domain;
use crate::domain::Shared;
use crate::settings::Settings;

static PROCESS: PerProcess<Process> = PerProcess::new();

/// It lasts until exit, so that a switch made through the socket does too.
#[derive(Debug)]
pub(crate) struct Process {
    domains: Arc<Domains>,
    trimmer: Trimmer,
    arena_max: Option<NonZeroUsize>,
    socket: Once,
}

#[derive(Debug, Default)]
struct Domains(Mutex<Vec<Weak<Shared>>>);

impl Process {
    /// The calling process's. The first settings that it is given are the ones for the heap.
    pub(crate) fn get(settings: &Settings) -> &'static Self {
        PROCESS.get_or_init(|| {
            let arena_max = heap::limit_arenas(settings.arena_max);
            let domains = Arc::new(Domains::default());
            let pinning = Arc::clone(&domains);
            let trimmer = Trimmer::new(settings.trim_interval, move || {
                for domain in pinning.open() {
                    domain.0.cache.release_idle();
                }
            });
            if settings.enable_trim
                && let Err(error) = trimmer.enable()
            {
                tracing::warn!("cannot start trimming the heap: {error}");
            }
            Self { domains, trimmer, arena_max, socket: Once::new() }
        })
    }

    pub(crate) fn enrol(&self, domain: &Domain) {
        let mut domains = lock(&self.domains.0);
        domains.retain(|earlier| earlier.strong_count() > 0);
        domains.push(Arc::downgrade(&domain.0));
    }

    /// A program works without the socket, so a failure is only a warning.
    pub(crate) fn open_socket(&'static self) {
        self.socket.call_once(|| {
            let served = Listener::bind().and_then(|listener| {
                spawn_service("huygens-ctl", move || listener.serve(|request| self.answer(request)))
            });
            if let Err(error) = served {
                tracing::warn!("cannot open the socket for `huygens ctl`: {error}");
            }
        });
    }
}

impl Domains {
    fn open(&self) -> Vec<Domain> {
        lock(&self.0).iter().filter_map(Weak::upgrade).map(Domain).collect()
    }
}
