//! The ways of learning that pages have gone from their addresses.

mod areas;
mod choice;
mod ioctl;
mod journal;
mod kdreg2;
mod memhooks;
mod userfaultfd;

use areas::Areas;
pub use choice::{MonitorChoice, MonitorStatus};
use journal::Journal;
#[cfg(any(test, feature = "testing"))]
pub use kdreg2::Kdreg2Model;
use kdreg2::{Kdreg2, Ticket};
use memhooks::Memhooks;
use userfaultfd::{Probe, Userfaultfd};

use crate::Access;
use crate::pages::Pages;

/// One cache's view of a monitor.
pub(crate) struct Monitor {
    kind: Kind,
    status: MonitorStatus,
}

enum Kind {
    Kdreg2(Areas, Kdreg2),
    Userfaultfd(Areas, &'static Userfaultfd),
    Memhooks(Areas, &'static Memhooks),
    Disabled(Journal),
    #[cfg(any(test, feature = "testing"))]
    Blind(Journal),
}

/// What an entry keeps, for its monitor to check it by.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Watch {
    /// The journal tells all.
    Journaled,
    Probed(Probe),
    Kdreg2(Ticket),
}

/// What a monitor knows of some pages, beyond what its journal says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Unchanged,
    Changed,
    /// It cannot tell just now. The entry is not used, and not dropped either.
    Unknown,
}

impl Verdict {
    #[inline]
    fn of(has_changed: bool) -> Self {
        if has_changed { Self::Changed } else { Self::Unchanged }
    }
}

impl Monitor {
    /// Starts to watch `pages`, if it can. Also returns the access to register them with, which is
    /// all that they allow: a pin for writing is not undone by copy-on-write.
    pub(crate) fn watch(&self, pages: Pages, needed: Access) -> Option<(Watch, Access)> {
        let areas = match &self.kind {
            _ if self.is_blinded() => return None,
            Kind::Kdreg2(areas, _) | Kind::Userfaultfd(areas, _) | Kind::Memhooks(areas, _) => {
                areas.cacheable(pages)?
            }
            Kind::Disabled(_) => return None,
            #[cfg(any(test, feature = "testing"))]
            Kind::Blind(_) => return Some((Watch::Journaled, needed)),
        };
        let access = match areas.iter().filter(|area| area.is_writable).count() {
            0 if needed == Access::Read => Access::Read,
            writable if writable == areas.len() => Access::ReadWrite,
            _ => return None,
        };
        let watch = match &self.kind {
            Kind::Kdreg2(_, module) => Watch::Kdreg2(module.watch(pages)?),
            Kind::Userfaultfd(_, events) => Watch::Probed(events.watch(pages, &areas)?),
            _ => Watch::Journaled,
        };
        Some((watch, access))
    }

    /// An area stays registered with userfaultfd, since other entries may lie in it.
    pub(crate) fn unwatch(&self, watch: Watch) {
        if let (Kind::Kdreg2(_, module), Watch::Kdreg2(ticket)) = (&self.kind, watch) {
            module.unwatch(ticket);
        }
    }

    /// Judges `pages`, which `watch` covers, and then reads the journal's head. The caller must
    /// look at the changes before that.
    #[inline]
    pub(crate) fn check(&self, watch: Watch, pages: impl FnOnce() -> Pages) -> (Verdict, u64) {
        let (verdict, journal) = match (&self.kind, watch) {
            (Kind::Memhooks(_, hooks), _) => (Verdict::of(hooks.is_bypassed()), &hooks.journal),
            (Kind::Userfaultfd(_, events), Watch::Probed(probe)) => {
                (events.check(probe, pages()), &events.journal)
            }
            (Kind::Kdreg2(_, module), Watch::Kdreg2(ticket)) => {
                (Verdict::of(!module.is_watching(ticket)), &module.journal)
            }
            _ => (Verdict::Unchanged, self.journal()),
        };
        (verdict, journal.head())
    }

    #[inline]
    pub(crate) fn journal(&self) -> &Journal {
        match &self.kind {
            Kind::Kdreg2(_, module) => &module.journal,
            Kind::Userfaultfd(_, events) => &events.journal,
            Kind::Memhooks(_, hooks) => &hooks.journal,
            Kind::Disabled(journal) => journal,
            #[cfg(any(test, feature = "testing"))]
            Kind::Blind(journal) => journal,
        }
    }

    /// Brings the journal up to date. A hit does not depend on this.
    pub(crate) fn collect(&self) {
        match &self.kind {
            Kind::Kdreg2(_, module) => module.collect(),
            Kind::Userfaultfd(_, events) => drop(events.wait_for_reader()),
            _ => {}
        }
    }

    /// Whether it has stopped seeing changes, which is for good.
    pub(crate) fn is_blinded(&self) -> bool {
        match &self.kind {
            Kind::Userfaultfd(_, events) => events.has_failed(),
            Kind::Memhooks(_, hooks) => hooks.is_bypassed(),
            _ => false,
        }
    }

    pub(crate) fn status(&self) -> MonitorStatus {
        let failure = match &self.kind {
            Kind::Memhooks(_, hooks) => hooks.failure(),
            _ => self.is_blinded().then(|| "its descriptor was closed".into()),
        };
        failure.map_or_else(
            || self.status.clone(),
            |cause| {
                MonitorStatus::disabled(format!("{} has stopped, as {cause}", self.status.name))
            },
        )
    }
}
