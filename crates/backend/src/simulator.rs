//! The devices that are simulated in this process.

use std::ffi::OsStr;

use huygens_bus::Bus;
use huygens_cassini::Chip;
use huygens_sim_attach::{InProcess, LockLimit, Strict};

use crate::{MEMLOCK_VARIABLE, OpenError, variable};

pub(crate) fn open(chip: Chip, fabric: &OsStr, is_strict: bool) -> Result<Bus, OpenError> {
    let mut nic = InProcess::on_fabric(fabric.as_encoded_bytes());
    nic.chip = chip;
    if is_strict {
        let strict = nic.strict.insert(Strict::default());
        if let Some(limit) = variable(MEMLOCK_VARIABLE) {
            strict.lock_limit = parse_lock_limit(&limit.to_string_lossy())?;
        }
    }
    Ok(nic.attach()?)
}

fn parse_lock_limit(text: &str) -> Result<LockLimit, OpenError> {
    let bytes = match text.trim() {
        word if word.eq_ignore_ascii_case("unlimited") => Some(u64::MAX),
        number => number.parse::<u64>().ok().map(|kibibytes| kibibytes.saturating_mul(1024)),
    };
    bytes.map(LockLimit::Bytes).ok_or_else(|| OpenError::BadLockLimit(text.into()))
}
