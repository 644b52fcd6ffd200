//! What a user can set, under libfabric's names.

use huygens_config::{Error, Table, value, variable};
use nix::unistd::SysconfVar;

use crate::MonitorChoice;
use crate::pages::{page_bytes, system_value};

/// The limits of a cache, and its monitor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The most entries. 0 turns the cache off. The default is 1024.
    pub max_count: usize,
    /// The most bytes in all entries together. 0, the default, stands for half of one CPU's share
    /// of the host's memory.
    pub max_bytes: usize,
    /// How the cache learns that memory has gone.
    pub monitor: MonitorChoice,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_count: 1024, max_bytes: 0, monitor: MonitorChoice::Automatic }
    }
}

impl Settings {
    /// The defaults, with `monitor`.
    pub fn with_monitor(monitor: MonitorChoice) -> Self {
        Self { monitor, ..Self::default() }
    }

    /// These settings, changed by `FI_MR_CACHE_MAX_COUNT`, `FI_MR_CACHE_MAX_SIZE` and
    /// `FI_MR_CACHE_MONITOR`.
    ///
    /// # Errors
    /// If one of those holds nonsense.
    #[doc(hidden)]
    pub fn changed_by_environment(self) -> Result<Self, Error> {
        Ok(Self {
            max_count: variable("FI_MR_CACHE_MAX_COUNT", value::limit)?.unwrap_or(self.max_count),
            max_bytes: variable("FI_MR_CACHE_MAX_SIZE", value::limit)?.unwrap_or(self.max_bytes),
            monitor: variable("FI_MR_CACHE_MONITOR", str::parse)?.unwrap_or(self.monitor),
        })
    }

    /// These settings, changed by a file's `mr_cache_max_count`, `mr_cache_max_size` and
    /// `mr_cache_monitor`.
    ///
    /// # Errors
    /// If one of those holds nonsense.
    #[doc(hidden)]
    pub fn changed_by(self, file: &mut Table<'_>) -> Result<Self, Error> {
        Ok(Self {
            max_count: file.take("mr_cache_max_count", value::limit)?.unwrap_or(self.max_count),
            max_bytes: file.take("mr_cache_max_size", value::limit)?.unwrap_or(self.max_bytes),
            monitor: file.take("mr_cache_monitor", str::parse)?.unwrap_or(self.monitor),
        })
    }

    /// The same, with a number in place of a `max_bytes` of 0.
    pub(crate) fn resolved(mut self) -> Self {
        if self.max_bytes == 0 {
            let memory = system_value(SysconfVar::_PHYS_PAGES).unwrap_or(0) * page_bytes();
            let cpus = system_value(SysconfVar::_NPROCESSORS_ONLN).unwrap_or(1).max(1);
            self.max_bytes = memory / cpus / 2;
        }
        self
    }
}
