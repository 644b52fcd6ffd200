//! Choosing a domain's settings, and opening its device.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use huygens_backend::DeviceName;
use huygens_bus::Bus;
use huygens_cassini::{Chip, VirtualNetworkId};
use huygens_objects::{Driven, NicOptions};

use crate::control::Process;
use crate::control::telemetry::TelemetryRecord;
use crate::error::Lift;
use crate::hooks::HookSettings;
use crate::settings::{PEER_TIMEOUTS, Settings};
use crate::{BuiltinHook, CacheSettings, Domain, Error, Hook};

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
    pub(crate) cache: Option<CacheSettings>,
    pub(crate) has_control_socket: bool,
    pub(crate) hooks: HookSettings,
}

impl Domain {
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
        let domain = Domain::build(nic, &settled)?;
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
        Domain::build(Arc::new(Driven::open(bus, &self.nic_options()?).lift()?), self)
    }

    pub(crate) fn peer_timeout_or_default(&self) -> Duration {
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
}
