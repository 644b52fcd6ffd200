//! An open NIC.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use huygens_backend::DeviceName;
use huygens_bus::{Bus, Finding, Host, Interrupts};
use huygens_cassini::csr::telemetry;
use huygens_cassini::{Chip, VirtualNetworkId};
use huygens_mr_cache::Cache;
use huygens_objects::{Driven, Mapping, Nic, NicOptions};

use crate::agent::Agent;
use crate::collective::GroupBook;
use crate::control::telemetry::TelemetryRecord;
use crate::control::{Inventory, Process};
use crate::error::Lift;
use crate::exposure::RegionPortal;
use crate::hooks::{HookSettings, Hooks};
use crate::settings::{PEER_TIMEOUTS, Settings};
use crate::{Address, BuiltinHook, CacheSettings, Error, Hook, MonitorChoice};

const DEFAULT_PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// How the NIC finds the memory behind a region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Translation {
    /// Through the NIC's own page tables, and then the IOMMU. All regions of a domain together
    /// can have 32 GiB.
    #[default]
    PageTables,
    /// Through the IOMMU alone. Opening fails on `cxi:N`.
    PassThrough,
    /// Like [`Self::PageTables`], but a region's memory is pinned only when the NIC first touches
    /// it, up to 2 MiB at a time. Opening fails on Cassini 1.0.
    OnDemand,
    /// By this process's own addresses, which the NIC asks the IOMMU to translate and then caches
    /// (PCIe ATS). Nothing is pinned. Opening fails on Cassini 1 and under VFIO, so with this
    /// `sim` and `sim:strict` are a Cassini 2.
    Ats,
}

/// The settings for opening a [`Domain`].
#[derive(Clone, Debug)]
#[must_use]
pub struct DomainBuilder {
    device: Option<String>,
    fabric: Option<OsString>,
    translation: Translation,
    virtual_network: Option<u16>,
    peer_timeout: Option<Duration>,
    cache: Option<CacheSettings>,
    has_control_socket: bool,
    hooks: HookSettings,
}

/// An open NIC, on which regions and endpoints are made. Clones refer to the same one, and can be
/// used from any thread. It closes when the last clone, region and endpoint is dropped.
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
    telemetry_record: OnceLock<Arc<TelemetryRecord>>,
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

impl DomainBuilder {
    /// The device to open, in place of `HUYGENS_DEVICE`. The default is `sim`.
    pub fn device(self, name: impl Into<String>) -> Self {
        Self { device: Some(name.into()), ..self }
    }

    /// The fabric that a simulated NIC joins, in place of `HUYGENS_FABRIC`. Only NICs of one user
    /// on one fabric can reach each other.
    pub fn fabric(self, name: impl Into<OsString>) -> Self {
        Self { fabric: Some(name.into()), ..self }
    }

    /// How the NIC finds memory.
    pub fn translation(self, translation: Translation) -> Self {
        Self { translation, ..self }
    }

    /// The virtual network (VNI), from 1 to 65535, which peers must share. The default is 1, and
    /// on `cxi:N` the job's or the service's.
    pub fn virtual_network(self, virtual_network: u16) -> Self {
        Self { virtual_network: Some(virtual_network), ..self }
    }

    /// How long a peer may let nothing through before the operations that wait for it fail, from
    /// 1 ms to a day. Until then lost packets are resent. The failure comes within this time, and
    /// up to 30% sooner. The default is `HUYGENS_PEER_TIMEOUT`, or else that of the file in
    /// `HUYGENS_CONFIG`, or else 10 s.
    pub fn peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout: Some(peer_timeout), ..self }
    }

    /// The registration cache's limits and monitor, in place of the `FI_MR_CACHE_` variables and
    /// the file that `HUYGENS_CONFIG` names.
    pub fn cache(self, settings: CacheSettings) -> Self {
        Self { cache: Some(settings), ..self }
    }

    /// Whether to answer `huygens ctl`, unless `HUYGENS_CTL` says. The default is not to. Once
    /// open, the socket stays so until the process ends.
    pub fn control_socket(self, is_wanted: bool) -> Self {
        Self { has_control_socket: is_wanted, ..self }
    }

    /// Adds a hook, behind those added so far.
    pub fn hook(mut self, hook: impl Hook) -> Self {
        self.hooks.own.push(Arc::new(hook));
        self
    }

    /// Adds one of the library's hooks, as `HUYGENS_HOOKS` does. They stand behind the caller's.
    pub fn builtin_hook(mut self, hook: BuiltinHook) -> Self {
        self.hooks.add(hook);
        self
    }

    /// Opens the device. Unless it is `cxi:N`, that resets and initialises it.
    ///
    /// # Errors
    /// If a setting is not valid, or the device cannot be opened.
    pub fn open(&self) -> Result<Domain, Error> {
        let device = DeviceName::resolve(self.device.as_deref()).lift()?;
        let settings = Settings::of_process()?;
        tracing::debug!("opening {device} with {settings:?}");
        // The limit on arenas comes before the NIC's threads do.
        let process = Process::get(&settings);
        let has_control_socket = settings.has_control_socket.unwrap_or(self.has_control_socket);
        let cache = Some(self.cache.clone().unwrap_or(settings.cache));
        let hooks = self.hooks.clone().with_environment()?;
        let chip =
            if self.translation == Translation::Ats { Chip::Cassini2 } else { Chip::Cassini1 };
        let peer_timeout = self.peer_timeout.or(settings.peer_timeout);
        let settled = Self { peer_timeout, cache, has_control_socket, hooks, ..self.clone() };
        let nic = device.open_nic(chip, self.fabric.as_deref(), &settled.nic_options()?).lift()?;
        let domain = settled.build(nic)?;
        if let Some(path) = &settings.telemetry_file {
            domain.0.telemetry_record.set(TelemetryRecord::open(path, &domain.0.nic)?).ok();
        }
        process.enrol(&domain);
        if has_control_socket {
            process.open_socket();
        }
        Ok(domain)
    }

    /// Like [`Self::open`], on a seam of the test kit's making. Nothing from
    /// here down reads the environment, and `huygens ctl` does not see the domain. It caches only
    /// if given [settings](Self::cache), since hits depend on where memory happens to lie.
    ///
    /// # Errors
    /// If a setting is not valid, or the device fails.
    #[doc(hidden)]
    pub fn open_on(&self, bus: Bus) -> Result<Domain, Error> {
        self.build(Arc::new(Driven::open(bus, &self.nic_options()?).lift()?))
    }

    fn peer_timeout_or_default(&self) -> Duration {
        self.peer_timeout.unwrap_or(DEFAULT_PEER_TIMEOUT)
    }

    fn nic_options(&self) -> Result<NicOptions, Error> {
        let peer_timeout = self.peer_timeout_or_default();
        if !PEER_TIMEOUTS.contains(&peer_timeout) {
            return Err(Error::invalid(format_args!(
                "peer_timeout must be from 1 ms to a day, not {peer_timeout:?}"
            )));
        }
        let network = self.virtual_network.map(|number| VirtualNetworkId::wrapping(number.into()));
        let translation = match self.translation {
            Translation::PageTables => huygens_driver::Translation::page_tables(),
            Translation::PassThrough => huygens_driver::Translation::PassThrough,
            Translation::OnDemand => huygens_driver::Translation::on_demand(),
            Translation::Ats => huygens_driver::Translation::Ats,
        };
        Ok(NicOptions { translation, network, peer_timeout })
    }

    fn build(&self, nic: Arc<dyn Nic>) -> Result<Domain, Error> {
        let host = nic.host().clone();
        let (node, process, route) = (nic.node_id(), nic.process_id(), host.network.route());
        let uncached = || CacheSettings::with_monitor(MonitorChoice::Disabled);
        Ok(Domain(Arc::new(Shared {
            cache: Cache::new(self.cache.clone().unwrap_or_else(uncached)),
            hooks: self.hooks.build(&host, node)?,
            inventory: self.has_control_socket.then(|| Inventory::new(host.fork_guard.clone())),
            portal: RegionPortal::open(&nic)?,
            address: Address { node, process, incarnation: host.scheduler.random(), route },
            agent: Mutex::new(None),
            groups: Mutex::default(),
            telemetry_record: OnceLock::new(),
            peer_timeout: self.peer_timeout_or_default(),
            _closing: nic.exclusive_interrupts().map(Closing),
            nic,
            host,
        })))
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

    /// The default settings, to be changed before opening.
    pub fn builder() -> DomainBuilder {
        DomainBuilder {
            device: None,
            fabric: None,
            translation: Translation::default(),
            virtual_network: None,
            peer_timeout: None,
            cache: None,
            has_control_socket: false,
            hooks: HookSettings::default(),
        }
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

    #[inline]
    pub(crate) fn check_process(&self) -> Result<(), Error> {
        self.0.host.fork_guard.check().lift()
    }
}
