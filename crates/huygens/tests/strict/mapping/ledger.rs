//! Stands between the driver and any IOMMU: adds holes, fails on request, and keeps accounts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use huygens_bus::{
    Bus, BusAddress, BusError, DmaAccess, Iommu, IommuLimits, Memory, TranslationServices, lock,
};

const MIB: u64 = 1 << 20;
/// Among the addresses that the driver hands out first, with ends that suit no huge page.
const USABLE: [Range<u64>; 4] =
    [0..MIB / 4, MIB..2 * MIB + MIB / 16, 3 * MIB..8 * MIB + MIB / 2, 9 * MIB..2048 * MIB];

#[derive(Debug)]
pub(super) struct Ledger {
    iommu: Arc<dyn Iommu>,
    page_bytes: u64,
    accounts: Mutex<Accounts>,
}

#[derive(Debug, Default)]
struct Accounts {
    /// The end of each mapping, by its start.
    mapped: BTreeMap<u64, u64>,
    last_mapped: u64,
    /// How many maps succeed before one fails.
    countdown: Option<u8>,
    has_failed: bool,
    /// Kept for later, since a map may come from the NIC's thread.
    violations: Vec<String>,
}

impl Ledger {
    pub(super) fn watching(bus: &Bus) -> (Bus, Arc<Self>) {
        let (iommu, page_bytes) = (Arc::clone(&bus.iommu), bus.iommu.limits().unwrap().page_bytes);
        let ledger = Arc::new(Self { iommu, page_bytes, accounts: Mutex::default() });
        (Bus { iommu: ledger.clone(), ..bus.clone() }, ledger)
    }

    /// What is mapped. It also checks that no two mappings ever overlapped or entered a hole.
    #[track_caller]
    pub(super) fn mapped(&self) -> BTreeMap<u64, u64> {
        let mut accounts = lock(&self.accounts);
        assert_eq!(std::mem::take(&mut accounts.violations), [""; 0]);
        accounts.mapped.clone()
    }

    pub(super) fn last_mapped(&self) -> BusAddress {
        BusAddress(lock(&self.accounts).last_mapped)
    }

    pub(super) fn fail_after(&self, successes: Option<u8>) {
        lock(&self.accounts).countdown = successes;
    }

    /// Whether a map was made to fail since the last call.
    pub(super) fn take_failure(&self) -> bool {
        std::mem::take(&mut lock(&self.accounts).has_failed)
    }
}

impl Iommu for Ledger {
    fn limits(&self) -> Result<IommuLimits, BusError> {
        Ok(IommuLimits { ranges: USABLE.into(), ..self.iommu.limits()? })
    }

    fn map(&self, address: BusAddress, memory: &Memory, access: DmaAccess) -> Result<(), BusError> {
        let mut accounts = lock(&self.accounts);
        let (start, end) = (address.0, address.0 + memory.covering_bytes(self.page_bytes));
        let overlaps = accounts.mapped.range(..end).next_back().is_some_and(|(_, &it)| it > start);
        if overlaps || !USABLE.iter().any(|usable| usable.start <= start && end <= usable.end) {
            accounts.violations.push(format!("{start:#x}..{end:#x} is taken, or in a hole"));
        }
        let countdown = accounts.countdown.take();
        if countdown == Some(0) {
            accounts.has_failed = true;
            return Err(BusError::MappingLimit { limit: accounts.mapped.len() });
        }
        accounts.countdown = countdown.map(|successes| successes - 1);
        self.iommu.map(address, memory, access)?;
        accounts.mapped.insert(start, end);
        accounts.last_mapped = start;
        Ok(())
    }

    fn unmap(&self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        self.iommu.unmap(address, bytes)?;
        lock(&self.accounts).mapped.remove(&address.0);
        Ok(())
    }

    fn translation_services(&self) -> Option<&dyn TranslationServices> {
        self.iommu.translation_services()
    }
}
