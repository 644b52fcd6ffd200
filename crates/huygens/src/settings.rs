//! What the environment, and the file that `HUYGENS_CONFIG` names, ask of the library.

use std::env;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use huygens_config::{BadValue, File, value, variable};

use crate::control::telemetry;
use crate::{CacheSettings, Error};

const FILE_VARIABLE: &str = "HUYGENS_CONFIG";
const CONTROL_VARIABLE: &str = "HUYGENS_CTL";
const PEER_TIMEOUT_VARIABLE: &str = "HUYGENS_PEER_TIMEOUT";
pub(crate) const PEER_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(86_400);
const DEFAULT_TRIM_INTERVAL: Duration = Duration::from_secs(60);
const MIN_TRIM_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) cache: CacheSettings,
    pub(crate) peer_timeout: Option<Duration>,
    pub(crate) enable_trim: bool,
    pub(crate) trim_interval: Duration,
    pub(crate) arena_max: Option<NonZeroUsize>,
    pub(crate) has_control_socket: Option<bool>,
    pub(crate) telemetry_file: Option<PathBuf>,
}

impl Settings {
    /// A variable counts for more than the file.
    pub(crate) fn of_process() -> Result<Self, Error> {
        let file = match env::var_os(FILE_VARIABLE).filter(|path| !path.is_empty()) {
            Some(path) => File::read(Path::new(&path)),
            None => Ok(File::new("", "")),
        };
        file.and_then(|file| Self::of_file(&file))
            .map_err(|error| Error::invalid(format_args!("{FILE_VARIABLE}: {error}")))?
            .changed_by_environment()
            .map_err(Error::invalid)
    }

    fn of_file(file: &File) -> Result<Self, huygens_config::Error> {
        let mut table = file.table()?;
        let settings = Self {
            peer_timeout: table.take("peer_timeout", peer_timeout)?,
            enable_trim: table.take("enable_trim", value::switch)?.unwrap_or(false),
            trim_interval: table.take("trim_interval", interval)?.unwrap_or(DEFAULT_TRIM_INTERVAL),
            arena_max: table.take("arena_max", arenas)?.and_then(NonZeroUsize::new),
            cache: CacheSettings::default().changed_by(&mut table)?,
            has_control_socket: None,
            telemetry_file: None,
        };
        table.finish().map(|()| settings)
    }

    fn changed_by_environment(self) -> Result<Self, huygens_config::Error> {
        Ok(Self {
            cache: self.cache.changed_by_environment()?,
            peer_timeout: variable(PEER_TIMEOUT_VARIABLE, peer_timeout)?.or(self.peer_timeout),
            has_control_socket: variable(CONTROL_VARIABLE, value::switch)?,
            telemetry_file: (env::var_os(telemetry::VARIABLE).filter(|path| !path.is_empty()))
                .map(PathBuf::from),
            ..self
        })
    }
}

fn peer_timeout(text: &str) -> Result<Duration, BadValue> {
    let timeout = Some(value::duration(text)?).filter(|timeout| PEER_TIMEOUTS.contains(timeout));
    timeout.ok_or_else(|| BadValue::new(text, "a peer timeout; write one from 1ms to 24h"))
}

fn interval(text: &str) -> Result<Duration, BadValue> {
    Some(value::duration(text)?).filter(|&interval| interval >= MIN_TRIM_INTERVAL).ok_or_else(
        || BadValue::new(text, "long enough; write at least 1ms, or set enable_trim = false"),
    )
}

fn arenas(text: &str) -> Result<usize, BadValue> {
    value::size(text).map_err(|_| {
        BadValue::new(text, "a count; write one such as 4, or 0 for glibc's own limit")
    })
}
