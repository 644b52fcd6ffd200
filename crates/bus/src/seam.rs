//! The traits that a backend implements, and the bundle of them that the driver is given.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::management;
use huygens_cassini::pci::ConfigOffset;
use huygens_cassini::{InterruptVector, NodeId};

use crate::{
    BusAddress, BusError, DmaAccess, FabricManager, Findings, ForkGuard, Memory, Observer,
    Persistence, Route, Signal, Timestamp, TranslationServices, lock, try_lock,
};

/// One PCI function and the host around it. Clones refer to the same function.
///
/// It is a bundle of parts so that a tool or a test can wrap one of them and keep the rest.
#[derive(Clone, Debug)]
pub struct Bus {
    /// BAR 0.
    pub bar: Arc<dyn Bar>,
    /// Configuration space.
    pub config: Arc<dyn ConfigSpace>,
    /// DMA mapping.
    pub iommu: Arc<dyn Iommu>,
    /// MSI-X.
    pub interrupts: Arc<dyn Interrupts>,
    /// Time, chance and waiting.
    pub scheduler: Arc<dyn Scheduler>,
    /// The fabric that the function is cabled to.
    pub network: Arc<dyn Network>,
    /// Where the backend and the layers above it report the program's bugs.
    pub findings: Findings,
    /// The storage of its host.
    pub persistence: Arc<dyn Persistence>,
    /// Tells the process that opened the function from its children.
    pub fork_guard: ForkGuard,
}

/// A function's registers and doorbells, as aligned 64-bit words.
///
/// A store is ordered after the caller's earlier stores to memory. It is posted: only a later
/// load shows that it has arrived. A device that has gone away reads as all ones.
pub trait Bar: Debug + Send + Sync {
    /// Loads a word.
    fn read(&self, offset: BarOffset) -> u64;

    /// Stores a word.
    fn write(&self, offset: BarOffset, value: u64);

    /// Returns once every earlier store has arrived, and with it all that the device had written
    /// to memory by then.
    fn flush(&self) {
        self.read(management::REVISION.offset());
    }

    /// Stores each word in turn. A backend may make that cheaper than as many calls.
    fn write_all(&self, stores: &[(BarOffset, u64)]) {
        for &(offset, value) in stores {
            self.write(offset, value);
        }
    }
}

/// A function's PCI configuration space, as aligned 16-bit words.
pub trait ConfigSpace: Debug + Send + Sync {
    /// Loads a word.
    ///
    /// # Errors
    /// If the backend cannot reach the function.
    fn read_config(&self, offset: ConfigOffset) -> Result<u16, BusError>;

    /// Stores a word.
    ///
    /// # Errors
    /// If the backend cannot reach the function.
    fn write_config(&self, offset: ConfigOffset, value: u16) -> Result<(), BusError>;
}

/// What an IOMMU can map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IommuLimits {
    /// The bus addresses that can be used. A mapping must lie within one range.
    pub ranges: Vec<Range<u64>>,
    /// The smallest page.
    pub page_bytes: u64,
    /// How many mappings it holds.
    pub max_mappings: usize,
}

/// The IOMMU in front of a function. [`DmaSpace`](crate::DmaSpace) picks the addresses.
pub trait Iommu: Debug + Send + Sync {
    /// What it can map.
    ///
    /// # Errors
    /// If the backend cannot find out.
    fn limits(&self) -> Result<IommuLimits, BusError>;

    /// Allocates zeroed, page-aligned memory of the kind that this backend maps best.
    ///
    /// # Errors
    /// If the host has no room.
    fn allocate(&self, bytes: usize) -> Result<Memory, BusError> {
        Memory::zeroed(bytes)
    }

    /// Maps the pages that cover `memory` from `address` on, and keeps a handle to it.
    ///
    /// # Errors
    /// If the addresses are taken or invalid, or a limit is reached.
    fn map(&self, address: BusAddress, memory: &Memory, access: DmaAccess) -> Result<(), BusError>;

    /// Removes one whole mapping. Once this returns, no DMA reaches its memory.
    ///
    /// # Errors
    /// If that is not exactly one mapping. The memory then stays mapped and alive.
    fn unmap(&self, address: BusAddress, bytes: u64) -> Result<(), BusError>;

    /// Its support for ATS, PASID and page requests, if it has all three.
    fn translation_services(&self) -> Option<&dyn TranslationServices> {
        None
    }
}

/// Work that the host owes the device after an interrupt, such as cancelling a lost packet.
pub trait Chore: Send + Sync {
    /// Does the work that is ready. It runs on whichever thread is making progress, one chore at
    /// a time, so it must not wait for the application or take a lock that is held while polling.
    fn run(&self);
}

/// What an interrupt does.
#[derive(Clone, Debug)]
pub enum InterruptTarget {
    /// Nothing.
    Ignore,
    /// Raises a signal.
    Raise(Arc<Signal>),
    /// Has a chore run, whether or not the application is polling.
    Run(Weak<dyn Chore>),
}

/// A function's MSI-X vectors.
pub trait Interrupts: Debug + Send + Sync {
    /// How many there are.
    fn vector_count(&self) -> usize;

    /// Decides what `vector` does from now on.
    ///
    /// # Errors
    /// If there is no such vector, or the host cannot deliver it.
    fn route(&self, vector: InterruptVector, target: InterruptTarget) -> Result<(), BusError>;

    /// Waits until the chore that is running, if any, has ended and let go of its object, which
    /// may be all that keeps the device open. It does nothing in a chore or in a forked child.
    /// Only a device that one user at a time can open needs to provide it.
    fn wait_for_chore(&self) {}
}

/// The only source of time, chance and wake-ups above the seam, so that a backend with a virtual
/// clock can make a whole run repeat.
pub trait Scheduler: Debug + Send + Sync {
    /// The time.
    fn now(&self) -> Timestamp;

    /// A number that peers cannot guess.
    fn random(&self) -> u64;

    /// Lends this thread to the device, if it needs one, and to the chores that are due. It never
    /// blocks, but after a run of calls with nothing to do it lets other threads or nodes run.
    fn poll(&self);

    /// Like [`Self::poll`], for a caller that paces itself. It says whether the thread was put to
    /// use, which it never is by a device that runs by itself.
    fn step(&self) -> bool {
        self.poll();
        false
    }

    /// Says that the caller is about to stop polling, so that someone else takes over at once.
    fn hand_over(&self);

    /// Keeps the device going until `signal` is raised or `deadline` comes. It may return early.
    fn sleep(&self, signal: &Signal, deadline: Timestamp);

    /// Where tasks share the caller's thread, lets them run for a moment. Elsewhere it returns false.
    fn give_way(&self) -> bool {
        false
    }
}

impl dyn Scheduler {
    /// Takes a lock that is held while polling. Its holder may be a task on this very thread, which
    /// blocking would stop for good.
    pub fn lock<'mutex, T>(&self, mutex: &'mutex Mutex<T>) -> MutexGuard<'mutex, T> {
        loop {
            match try_lock(mutex) {
                Some(guard) => return guard,
                None if self.give_way() => {}
                None => return lock(mutex),
            }
        }
    }

    /// Polls until `attempt` gives a value, or `timeout` has passed. The last attempt comes after
    /// the deadline, so being descheduled is not mistaken for a silent device.
    pub fn poll_for<T>(
        &self,
        timeout: Duration,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        // Most waits end within these, and never pay for reading the clock.
        const POLLS_PER_CLOCK_READING: usize = 8;
        let mut deadline = None;
        let mut is_last_round = false;
        loop {
            for _ in 0..POLLS_PER_CLOCK_READING {
                if let Some(value) = attempt() {
                    return Some(value);
                }
                self.poll();
            }
            if is_last_round {
                return attempt();
            }
            let now = self.now();
            is_last_round = now >= *deadline.get_or_insert(now + timeout);
        }
    }
}

/// The fabric that a function is cabled to.
pub trait Network: Debug + Send + Sync {
    /// The address that the fabric expects this NIC to have. Where the backend assigns none, the
    /// NIC goes by its factory address.
    fn node_id(&self) -> Option<NodeId>;

    /// What a peer's backend needs in order to reach this NIC.
    fn route(&self) -> Route;

    /// How long a packet can go unanswered here before it is better sent again. The default gives
    /// the vendor's 2^30 clocks.
    fn packet_timeout(&self) -> Duration {
        Duration::from_millis(1100)
    }

    /// Makes `node` routable. It does not find out whether anyone is there.
    ///
    /// # Errors
    /// If `route` leads where this backend cannot go.
    fn connect(&self, node: NodeId, route: &Route) -> Result<(), BusError>;

    /// Whoever makes multicast trees in its switches, if this process can ask for any.
    fn manager(&self) -> Option<&dyn FabricManager> {
        None
    }

    /// From now on, tells `observer` how messages pass through the NIC, if the backend can see that.
    fn watch(&self, _observer: Weak<dyn Observer>) {}
}
