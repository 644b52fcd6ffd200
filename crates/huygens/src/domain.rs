//! An open NIC.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use huygens_bus::{Finding, Host, Interrupts};
use huygens_cassini::Chip;
use huygens_cassini::csr::telemetry;
use huygens_mr_cache::Cache;
use huygens_objects::{Mapping, Nic};

use crate::agent::Agent;
use crate::collective::GroupBook;
use crate::control::Inventory;
use crate::control::telemetry::TelemetryRecord;
use crate::error::Lift;
use crate::exposure::RegionPortal;
use crate::hooks::Hooks;
use crate::{Address, CacheSettings, DomainBuilder, Error, MonitorChoice};

/// An open NIC, on which regions and endpoints are made. Clones refer to the same one, and can be
/// used from any thread. It closes when the last clone, region and endpoint is dropped.
///
/// ```
/// use std::time::Duration;
///
/// use huygens::{Address, Domain};
///
/// let domain = Domain::builder().device("sim").peer_timeout(Duration::from_secs(30)).open()?;
/// println!("opened a {} as {}", domain.chip(), domain.address());
///
/// // Peers get the address by whatever starts the job.
/// let bytes = domain.address().to_bytes();
/// assert_eq!(Address::from_bytes(&bytes)?, domain.address());
/// # Ok::<(), huygens::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Domain(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    /// Started when first needed.
    pub(crate) agent: Mutex<Option<Arc<Agent>>>,
    pub(crate) groups: Mutex<GroupBook>,
    pub(crate) hooks: Option<Arc<Hooks>>,
    pub(crate) portal: Arc<RegionPortal>,
    pub(crate) cache: Cache<Mapping>,
    /// Kept only for the control socket.
    pub(crate) inventory: Option<Arc<Inventory>>,
    pub(crate) telemetry_record: OnceLock<Arc<TelemetryRecord>>,
    pub(crate) nic: Arc<dyn Nic>,
    pub(crate) address: Address,
    pub(crate) peer_timeout: Duration,
    pub(crate) host: Host,
    /// Dropped last.
    _closing: Option<Closing>,
}

/// A chore that was running while the domain was dropped keeps the device open. Waiting for it
/// lets the caller open a card again at once.
#[derive(Debug)]
struct Closing(Arc<dyn Interrupts>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.wait_for_chore();
    }
}

impl Domain {
    /// Opens the device that `HUYGENS_DEVICE` names, or else a simulated NIC, with the default
    /// settings.
    ///
    /// # Errors
    /// If the device cannot be opened.
    pub fn open() -> Result<Self, Error> {
        Self::builder().open()
    }

    pub(crate) fn build(nic: Arc<dyn Nic>, settings: &DomainBuilder) -> Result<Self, Error> {
        let host = nic.host().clone();
        let (node, process, route) = (nic.node_id(), nic.process_id(), host.network.route());
        let uncached = || CacheSettings::with_monitor(MonitorChoice::Disabled);
        Ok(Self(Arc::new(Shared {
            cache: Cache::new(settings.cache.clone().unwrap_or_else(uncached)),
            hooks: settings.hooks.build(&host, node)?,
            inventory: settings.has_control_socket.then(|| Inventory::new(host.fork_guard.clone())),
            portal: RegionPortal::open(&nic)?,
            address: Address { node, process, incarnation: host.scheduler.random(), route },
            agent: Mutex::new(None),
            groups: Mutex::default(),
            telemetry_record: OnceLock::new(),
            peer_timeout: settings.peer_timeout_or_default(),
            _closing: nic.exclusive_interrupts().map(Closing),
            nic,
            host,
        })))
    }

    /// Where peers find it.
    pub fn address(&self) -> Address {
        self.0.address
    }

    /// The generation of its NIC.
    pub fn chip(&self) -> Chip {
        self.0.nic.chip()
    }

    /// Lends this thread to the NIC for a moment. Nothing needs it, but a target that calls it in
    /// a loop answers sooner than one that leaves the work to the sleeping thread.
    ///
    /// # Errors
    /// In a forked child.
    #[inline]
    pub fn progress(&self) -> Result<(), Error> {
        self.check_process()?;
        self.0.host.scheduler.poll();
        Ok(())
    }

    /// The NIC's telemetry counters, by the vendor's names.
    ///
    /// # Errors
    /// In a forked child.
    pub fn telemetry(&self) -> Result<BTreeMap<&'static str, u64>, Error> {
        let read =
            |counter: &telemetry::Counter| Ok((counter.name, self.0.nic.counter(*counter).lift()?));
        telemetry::ALL.iter().map(read).collect()
    }

    /// The bugs in this program that the device `sim:strict` or the hook `check` has found so far, oldest first. Each
    /// has also gone to stderr, and to the file that `HUYGENS_FINDINGS` names.
    ///
    /// # Errors
    /// In a forked child.
    pub fn findings(&self) -> Result<Vec<Finding>, Error> {
        self.check_process()?;
        Ok(self.0.host.findings.list())
    }

    /// Why there may have been bugs that [`Self::findings`] does not show, such as a host that
    /// denies `io_uring`.
    ///
    /// # Errors
    /// In a forked child.
    pub fn unchecked(&self) -> Result<Vec<String>, Error> {
        self.check_process()?;
        Ok(self.0.host.findings.unchecked())
    }

    #[inline(always)]
    pub(crate) fn check_process(&self) -> Result<(), Error> {
        if self.0.host.fork_guard.is_inherited() { self.refuse_process() } else { Ok(()) }
    }

    #[cold]
    fn refuse_process(&self) -> Result<(), Error> {
        self.0.host.fork_guard.check().lift()
    }
}
