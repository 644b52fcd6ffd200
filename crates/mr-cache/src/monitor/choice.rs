//! Which monitor runs, and why.

use std::fmt::{self, Write};
use std::str::FromStr;

use huygens_config::{BadValue, value};

use super::areas::Areas;
use super::kdreg2::Kdreg2;
use super::memhooks::Memhooks;
use super::userfaultfd::Userfaultfd;
use super::{Journal, Kind, Monitor};
use crate::Settings;

/// How a cache learns that memory has gone. If the one named cannot start, the automatic choice is
/// made, with a warning.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum MonitorChoice {
    /// [`Self::Kdreg2`], or else [`Self::Userfaultfd`], or else [`Self::Disabled`].
    Automatic,
    /// HPE's kernel module.
    Kdreg2,
    /// The kernel's events, read by one thread for the whole process. A hit makes a system call.
    Userfaultfd,
    /// Patches in glibc, which stay until the process ends. It misses calls that bypass glibc.
    Memhooks,
    /// None, so that nothing is cached.
    Disabled,
    /// [`Self::Kdreg2`] on a model of the module.
    #[cfg(any(test, feature = "testing"))]
    #[doc(hidden)]
    Kdreg2Model(super::Kdreg2Model),
    /// Trusts all memory for ever, to show that a test notices stale registrations.
    #[cfg(any(test, feature = "testing"))]
    #[doc(hidden)]
    Blind,
}

/// The monitor that a cache has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MonitorStatus {
    /// `kdreg2`, `userfaultfd`, `memhooks` or `disabled`.
    pub name: &'static str,
    /// Why it is that one, and what was wrong with any that were tried before it.
    pub reason: String,
}

impl MonitorChoice {
    fn name(&self) -> &'static str {
        match self {
            Self::Automatic => "auto",
            Self::Kdreg2 => "kdreg2",
            Self::Userfaultfd => "userfaultfd",
            Self::Memhooks => "memhooks",
            Self::Disabled => "disabled",
            #[cfg(any(test, feature = "testing"))]
            Self::Kdreg2Model(_) => "kdreg2",
            #[cfg(any(test, feature = "testing"))]
            Self::Blind => "blind",
        }
    }

    fn start(&self, max_entries: usize) -> Result<Kind, String> {
        Ok(match self {
            Self::Kdreg2 => Kind::Kdreg2(Areas::open()?, Kdreg2::open(max_entries)?),
            Self::Userfaultfd => Kind::Userfaultfd(Areas::open()?, Userfaultfd::of_process()?),
            Self::Memhooks => Kind::Memhooks(Areas::open()?, Memhooks::of_process()?),
            Self::Automatic | Self::Disabled => Kind::Disabled(Journal::unused()),
            #[cfg(any(test, feature = "testing"))]
            Self::Kdreg2Model(model) => {
                Kind::Kdreg2(Areas::open()?, Kdreg2::open_model(model, max_entries)?)
            }
            #[cfg(any(test, feature = "testing"))]
            Self::Blind => Kind::Blind(Journal::unused()),
        })
    }
}

#[doc(hidden)]
impl FromStr for MonitorChoice {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let all =
            [Self::Kdreg2, Self::Userfaultfd, Self::Memhooks, Self::Disabled, Self::Automatic];
        let mut names = Vec::from(all.map(|choice| (choice.name(), choice)));
        names.insert(2, ("uffd", Self::Userfaultfd));
        value::choice(text, &names)
    }
}

impl MonitorStatus {
    pub(crate) fn inherited() -> Self {
        Self::disabled("the cache belongs to the parent process".into())
    }

    pub(super) fn disabled(reason: String) -> Self {
        Self { name: MonitorChoice::Disabled.name(), reason }
    }
}

impl fmt::Display for MonitorStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.name, self.reason)
    }
}

impl Monitor {
    /// Starts the first that can, of the one asked for and the automatic ones.
    pub(crate) fn start(settings: &Settings) -> Self {
        let disabled = |reason| Self {
            kind: Kind::Disabled(Journal::unused()),
            status: MonitorStatus::disabled(reason),
        };
        if settings.max_count == 0 {
            return disabled("the cache may have no entries".into());
        }
        let asked = Some(&settings.monitor).filter(|it| !matches!(it, MonitorChoice::Automatic));
        let is_asked = |choice: &MonitorChoice| asked.is_some_and(|it| it.name() == choice.name());
        let automatic = [MonitorChoice::Kdreg2, MonitorChoice::Userfaultfd];
        let mut candidates = asked.into_iter().chain(automatic.iter().filter(|it| !is_asked(it)));
        let mut reason = String::from(if asked.is_some() { "asked for" } else { "the default" });
        let started = candidates.find_map(|choice| match choice.start(settings.max_count) {
            Ok(kind) => Some((kind, choice.name())),
            Err(cause) => {
                if is_asked(choice) {
                    reason = "a fallback".into();
                }
                let _ = write!(reason, "; not {}, as {cause}", choice.name());
                None
            }
        });
        let monitor = match started {
            Some((kind, name)) => Self { kind, status: MonitorStatus { name, reason } },
            None => disabled(reason),
        };
        if asked.is_some_and(|asked| asked.name() != monitor.status.name) {
            tracing::warn!("the registration cache's monitor is {}", monitor.status);
        } else {
            tracing::debug!("the registration cache's monitor is {}", monitor.status);
        }
        monitor
    }
}
