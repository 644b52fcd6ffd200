//! The one open that the tests share.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use huygens::{Domain, Region};
use huygens_bus::{Bus, BusAddress, BusError, DmaAccess, Iommu, IommuLimits, Memory, lock};
use huygens_sim_guest::CARD_VARIABLE;
use huygens_vfio::kernel::{self, KernelError};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) static CARD: LazyLock<Card> = LazyLock::new(|| {
    let start = Instant::now();
    let bus = open(CARD_VARIABLE).unwrap();
    let spy = Arc::new(Spy { iommu: Arc::clone(&bus.iommu), mapped: Mutex::default() });
    let domain = Domain::builder().open_on(Bus { iommu: spy.clone(), ..bus.clone() }).unwrap();
    println!("opened the card in {:.1?}", start.elapsed());
    Card { domain, bus, spy }
});

pub(crate) struct Card {
    pub(crate) domain: Domain,
    /// A way to the kernel behind the driver's back.
    pub(crate) bus: Bus,
    spy: Arc<Spy>,
}

impl Card {
    /// Where the driver mapped `region`, and its memory.
    pub(crate) fn mapping_of(&self, region: &Region) -> (BusAddress, Memory) {
        let mapped = lock(&self.spy.mapped);
        mapped.iter().find(|(_, memory)| memory.as_ptr() == region.as_ptr()).unwrap().clone()
    }

    /// Puts `value` in the first word of `region`, by way of the fabric.
    pub(crate) fn put(&self, value: u64, region: &Region) -> Result<(), huygens::Error> {
        let remote = self.domain.connect(&region.descriptor())?;
        self.domain.endpoint()?.inject(&value.to_ne_bytes(), remote.at(0))
    }
}

pub(crate) fn variable(name: &str) -> String {
    env::var(name).expect("this test runs only in the guest: `cargo run -p huygens-sim-guest`")
}

pub(crate) fn open(address_variable: &str) -> Result<Bus, KernelError> {
    kernel::open(variable(address_variable).parse()?)
}

/// Runs `body` in a forked child, and fails if it panics.
#[expect(unsafe_code, reason = "forks")]
pub(crate) fn in_child(body: impl FnOnce()) {
    // SAFETY: the other threads are asleep, and hold no lock that the child takes.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        let status = catch_unwind(AssertUnwindSafe(body)).is_err().into();
        // SAFETY: the child ends here, and runs none of the parent's exit handlers.
        unsafe { nix::libc::_exit(status) }
    };
    let start = Instant::now();
    loop {
        match waitpid(child, Some(WaitPidFlag::WNOHANG)).unwrap() {
            WaitStatus::StillAlive if start.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(10));
            }
            status => return assert_eq!(status, WaitStatus::Exited(child, 0)),
        }
    }
}

#[derive(Debug)]
struct Spy {
    iommu: Arc<dyn Iommu>,
    mapped: Mutex<Vec<(BusAddress, Memory)>>,
}

impl Iommu for Spy {
    fn limits(&self) -> Result<IommuLimits, BusError> {
        self.iommu.limits()
    }

    fn map(&self, address: BusAddress, memory: &Memory, access: DmaAccess) -> Result<(), BusError> {
        self.iommu.map(address, memory, access)?;
        lock(&self.mapped).push((address, memory.clone()));
        Ok(())
    }

    fn unmap(&self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        self.iommu.unmap(address, bytes)?;
        lock(&self.mapped).retain(|(mapped, _)| *mapped != address);
        Ok(())
    }
}
