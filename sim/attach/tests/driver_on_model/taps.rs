//! Wrappers around parts of a bus, which watch or change what the driver does.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use huygens_bus::{Bar, Bus, BusAddress, BusError, DmaAccess, Iommu, IommuLimits, Memory, lock};
use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::RegisterInfo;

struct TappedBar<Store, Load> {
    bar: Arc<dyn Bar>,
    store: Store,
    load: Load,
}

impl<Store, Load> fmt::Debug for TappedBar<Store, Load> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bar.fmt(formatter)
    }
}

impl<Store, Load> Bar for TappedBar<Store, Load>
where
    Store: Fn(BarOffset, u64) -> Option<u64> + Send + Sync,
    Load: Fn(BarOffset, u64) -> u64 + Send + Sync,
{
    fn read(&self, offset: BarOffset) -> u64 {
        (self.load)(offset, self.bar.read(offset))
    }

    fn write(&self, offset: BarOffset, value: u64) {
        self.write_all(&[(offset, value)]);
    }

    fn write_all(&self, stores: &[(BarOffset, u64)]) {
        let pass = |&(offset, value)| Some((offset, (self.store)(offset, value)?));
        self.bar.write_all(&stores.iter().filter_map(pass).collect::<Vec<_>>());
    }
}

/// Each store goes through `store`, which may change or drop it.
pub(crate) fn changing_stores(
    bus: Bus,
    store: impl Fn(BarOffset, u64) -> Option<u64> + Send + Sync + 'static,
) -> Bus {
    Bus { bar: Arc::new(TappedBar { bar: bus.bar, store, load: |_, value| value }), ..bus }
}

/// Each value loaded goes through `load`.
pub(crate) fn changing_loads(
    bus: Bus,
    load: impl Fn(BarOffset, u64) -> u64 + Send + Sync + 'static,
) -> Bus {
    Bus { bar: Arc::new(TappedBar { bar: bus.bar, store: |_, value| Some(value), load }), ..bus }
}

/// The stores made to some offsets.
#[derive(Clone, Default)]
pub(crate) struct StoreLog(Arc<Mutex<Vec<(BarOffset, u64)>>>);

impl StoreLog {
    pub(crate) fn watching(bus: Bus, is_watched: fn(BarOffset) -> bool) -> (Bus, Self) {
        let log = Self::default();
        let writer = log.clone();
        let record = move |offset, value| {
            if is_watched(offset) {
                lock(&writer.0).push((offset, value));
            }
            Some(value)
        };
        (changing_stores(bus, record), log)
    }

    pub(crate) fn take(&self) -> Vec<(BarOffset, u64)> {
        std::mem::take(&mut lock(&self.0))
    }
}

pub(crate) fn is_within(table: &RegisterInfo, offset: BarOffset) -> bool {
    (table.offset..table.entry_offset(table.entries)).contains(&offset)
}

/// An IOMMU that knows what is mapped.
#[derive(Debug)]
pub(crate) struct Ledger {
    iommu: Arc<dyn Iommu>,
    mapped: Mutex<BTreeMap<u64, Memory>>,
}

impl Ledger {
    pub(crate) fn watching(bus: Bus) -> (Bus, Arc<Self>) {
        let ledger = Arc::new(Self { iommu: bus.iommu, mapped: Mutex::default() });
        (Bus { iommu: ledger.clone(), ..bus }, ledger)
    }

    /// The memory at each bus address that starts a mapping.
    pub(crate) fn mapped(&self) -> BTreeMap<u64, Memory> {
        lock(&self.mapped).clone()
    }
}

impl Iommu for Ledger {
    fn limits(&self) -> Result<IommuLimits, BusError> {
        self.iommu.limits()
    }

    fn map(&self, address: BusAddress, memory: &Memory, access: DmaAccess) -> Result<(), BusError> {
        self.iommu.map(address, memory, access)?;
        lock(&self.mapped).insert(address.0, memory.clone());
        Ok(())
    }

    fn unmap(&self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        lock(&self.mapped).remove(&address.0);
        self.iommu.unmap(address, bytes)
    }
}
