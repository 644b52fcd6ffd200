//! Which of the legal choices a NIC in this process takes: the first, or the awkward one.

use std::fmt::Debug;
use std::time::Duration;

use huygens_bus::{BusError, Findings, IommuLimits, Timestamp};
use huygens_sim_fabric::Cable;
use huygens_sim_host::{
    DirectHost, HostSystem, IommuModel, LockLimit, Posted, Posting, StrictHost,
};
use huygens_sim_nic::Nic;

use crate::reordering::Reordering;

/// The settings of strict mode, which pins pages, has the kernel's limits, reorders restricted
/// packets and holds back writes that nothing flushes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Strict {
    /// What the IOMMU can map. The default is what VFIO gives on VT-d.
    pub iommu: IommuLimits,
    /// How much memory can be pinned.
    pub lock_limit: LockLimit,
    /// The longest that a write stays invisible, or that a restricted packet is held back.
    pub delay: Duration,
}

impl Default for Strict {
    fn default() -> Self {
        Self {
            iommu: IommuModel::default().limits().clone(),
            lock_limit: LockLimit::default(),
            delay: Duration::from_micros(250),
        }
    }
}

impl Strict {
    /// Whether this process can pin a page, without which stale mappings go unseen.
    pub fn can_pin() -> bool {
        StrictHost::can_pin()
    }

    pub(crate) fn build(
        &self,
        findings: &Findings,
        seed: u64,
    ) -> Result<(Awkward, Posted<StrictHost>), BusError> {
        let iommu = IommuModel::new(self.iommu.clone());
        let host = StrictHost::new(iommu, self.lock_limit, findings.clone())?;
        let posting = Posting { delay: self.delay, ..Posting::default() };
        Ok((Awkward(Reordering::new(self.delay)), Posted::new(host, posting, seed)))
    }
}

/// What lies between a NIC and its memory and cable.
pub(crate) trait Temperament: Debug + Send + 'static {
    type Host: HostSystem;

    /// Steps the NIC, and says whether anything had work.
    fn step(
        &mut self,
        nic: &mut Nic,
        host: &mut Self::Host,
        cable: &mut impl Cable,
        now: impl FnOnce() -> Timestamp,
    ) -> bool;

    /// When something that is held back needs the next step.
    fn next_deadline(&self, host: &Self::Host) -> Option<Timestamp>;
}

/// Everything happens at the first legal moment.
#[derive(Debug)]
pub(crate) struct Prompt;

impl Temperament for Prompt {
    type Host = DirectHost;

    #[inline]
    fn step(
        &mut self,
        nic: &mut Nic,
        host: &mut DirectHost,
        cable: &mut impl Cable,
        _: impl FnOnce() -> Timestamp,
    ) -> bool {
        nic.step(host, cable)
    }

    fn next_deadline(&self, _: &DirectHost) -> Option<Timestamp> {
        None
    }
}

/// Strict mode at work.
#[derive(Debug)]
pub(crate) struct Awkward(Reordering);

impl Temperament for Awkward {
    type Host = Posted<StrictHost>;

    fn step(
        &mut self,
        nic: &mut Nic,
        host: &mut Self::Host,
        cable: &mut impl Cable,
        now: impl FnOnce() -> Timestamp,
    ) -> bool {
        let now = now();
        let let_go = host.set_time(now) | self.0.release(cable, now);
        nic.step(host, &mut self.0.around(cable, now)) | let_go
    }

    fn next_deadline(&self, host: &Self::Host) -> Option<Timestamp> {
        host.next_deadline().into_iter().chain(self.0.next_deadline()).min()
    }
}
