//! The devices that are simulated in this process.

use std::ffi::OsStr;
use std::path::Path;

use huygens_bus::Bus;
use huygens_cassini::Chip;
use huygens_config::{File, value};
use huygens_sim_attach::{Defect, Files, InProcess, LockLimit, Strict};

use crate::cabling::Cabling;
use crate::{
    DeviceName, FABRIC_VARIABLE, MEMLOCK_VARIABLE, OpenError, SEED_VARIABLE, faults, variable,
};

pub(crate) fn open(name: &DeviceName, chip: Chip, fabric: &OsStr) -> Result<Bus, OpenError> {
    Ok(nic_for(name, chip, fabric)?.attach()?)
}

impl DeviceName {
    /// The NIC that [`Self::open`] would simulate in this process, if it would.
    ///
    /// # Errors
    /// If its file or a variable is not valid.
    pub fn simulated_nic(&self) -> Result<Option<InProcess>, OpenError> {
        let is_simulated =
            matches!(self, Self::Simulator | Self::StrictSimulator | Self::DescribedSimulator(_));
        let fabric = variable(FABRIC_VARIABLE).unwrap_or_default();
        is_simulated.then(|| nic_for(self, Chip::Cassini1, &fabric)).transpose()
    }
}

fn nic_for(name: &DeviceName, chip: Chip, fabric: &OsStr) -> Result<InProcess, OpenError> {
    let mut nic = InProcess::on_fabric(fabric.as_encoded_bytes());
    nic.chip = chip;
    let mut cabling = Cabling::default();
    match name {
        DeviceName::StrictSimulator => nic.strict = Some(Strict::default()),
        DeviceName::DescribedSimulator(path) => cabling = describe(&mut nic, path)?,
        _ => {}
    }
    cabling.apply_to(&mut nic)?;
    if let Some(strict) = &mut nic.strict
        && let Some(limit) = variable(MEMLOCK_VARIABLE)
    {
        strict.lock_limit = parse_lock_limit(&limit.to_string_lossy())?;
    }
    if let Some(seed) = variable(SEED_VARIABLE) {
        nic.seed = Some(faults::seed(&seed.to_string_lossy()).map_err(OpenError::BadSeed)?);
    }
    Ok(nic)
}

fn describe(nic: &mut InProcess, path: &Path) -> Result<Cabling, huygens_config::Error> {
    const CHIPS: &[(&str, Chip)] = &[("cassini1", Chip::Cassini1), ("cassini2", Chip::Cassini2)];
    const LINKS: &[(&str, Option<Defect>)] = &[("up", None), ("down", Some(Defect::LinkDown))];
    const PLATFORMS: &[(&str, Files)] = &[("file", Files::Real), ("cached", Files::CachedMemory)];
    let file = File::read(path)?;
    let mut table = file.table()?;
    nic.chip = table.take("chip", |text| value::choice(text, CHIPS))?.unwrap_or(nic.chip);
    nic.strict = (table.take("strict", value::switch)? == Some(true)).then(Strict::default);
    let link = table.take("link", |text| value::choice(text, LINKS))?.flatten();
    let defects = table.take_list("defects", |text| value::choice(text, Defect::NAMED))?;
    nic.defects = defects.into_iter().chain(link).collect();
    nic.files = table.take("platform", |text| value::choice(text, PLATFORMS))?.unwrap_or_default();
    let cabling = Cabling::take_from(&mut table, path)?;
    nic.faults = faults::take(&mut table)?;
    nic.seed = table.take("seed", faults::seed)?;
    table.finish().map(|()| cabling)
}

fn parse_lock_limit(text: &str) -> Result<LockLimit, OpenError> {
    let bytes = match text.trim() {
        word if word.eq_ignore_ascii_case("unlimited") => Some(u64::MAX),
        number => number.parse::<u64>().ok().map(|kibibytes| kibibytes.saturating_mul(1024)),
    };
    bytes.map(LockLimit::Bytes).ok_or_else(|| OpenError::BadLockLimit(text.into()))
}
