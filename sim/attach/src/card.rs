//! A NIC and its host in this process, behind the parts of the seam that do not depend on time.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use huygens_bus::{
    Bar, Bus, BusAddress, BusError, Chore, ConfigSpace, DmaAccess, FabricManager, Findings,
    ForkGuard, HostStorage, InterruptTarget, Interrupts, Iommu, IommuLimits, Memory, Milestone,
    Network, Observer, Scheduler, TranslationServices, Tree, lock, try_lock,
};
use huygens_cassini::bar::{BarOffset, Window};
use huygens_cassini::mailbox::MacAddress;
use huygens_cassini::pci::ConfigOffset;
use huygens_cassini::{AddressSpaceId, Chip, InterruptVector, MulticastAddress, NodeId};
use huygens_sim_fabric::trees::Trees;
use huygens_sim_host::{Host, HostSystem};
use huygens_sim_nic::Nic;

/// How long the IOMMU waits for the completion of an ATS invalidation.
const INVALIDATION_TIMEOUT: Duration = Duration::from_secs(10);

/// What connects a NIC to its fabric and its clock.
pub(crate) trait Wiring: Debug + Send + 'static {
    /// What is on the far side of the NIC's PCIe link.
    type Host: HostSystem;

    /// Steps the NIC on its cable, and says whether it had work.
    fn step(&mut self, nic: &mut Nic, host: &mut Self::Host) -> bool;

    /// The part of the switch that is next to the NIC.
    fn trees(&mut self) -> &mut Trees;

    /// The application is about to use the NIC.
    fn note_use(&mut self, _nic: &mut Nic) {}
}

/// All that a step touches.
#[derive(Debug)]
pub(crate) struct Machine<W: Wiring> {
    pub(crate) nic: Nic,
    pub(crate) wiring: W,
    pub(crate) host: W::Host,
    pub(crate) targets: BTreeMap<InterruptVector, InterruptTarget>,
    due_chores: Vec<Weak<dyn Chore>>,
    observer: Option<Weak<dyn Observer>>,
}

impl<W: Wiring> Machine<W> {
    #[cold]
    fn step_observed(&mut self) -> bool {
        let Some(observer) = self.observer.as_ref().and_then(Weak::upgrade) else {
            return self.wiring.step(&mut self.nic, &mut self.host);
        };
        observer.step_begins();
        let worked = self.wiring.step(&mut self.nic, &mut self.host);
        self.nic.take_milestones().for_each(|milestone| observer.see(milestone));
        worked
    }
}

/// A machine that several threads may step.
#[derive(Debug)]
pub(crate) struct Slot<W: Wiring> {
    pub(crate) machine: Mutex<Machine<W>>,
    /// Held while chores run. They use the seam, so it is taken before `machine`.
    chore_runner: Mutex<()>,
    has_due_chores: AtomicBool,
    pub(crate) fork_guard: ForkGuard,
}

impl<W: Wiring> Slot<W> {
    pub(crate) fn new(
        chip: Chip,
        node: NodeId,
        wiring: W,
        host: W::Host,
    ) -> Result<Arc<Self>, BusError> {
        let nic = Nic::new(chip).with_factory_address(MacAddress::of_node(node));
        let machine = Machine {
            nic,
            wiring,
            host,
            targets: BTreeMap::new(),
            due_chores: Vec::new(),
            observer: None,
        };
        Ok(Arc::new(Self {
            machine: Mutex::new(machine),
            chore_runner: Mutex::new(()),
            has_due_chores: AtomicBool::new(false),
            fork_guard: ForkGuard::new()?,
        }))
    }

    /// Steps the NIC, delivers its interrupts, and says whether it had work.
    #[inline(always)]
    pub(crate) fn step(&self, machine: &mut Machine<W>) -> bool {
        let mut worked = match machine.observer {
            None => machine.wiring.step(&mut machine.nic, &mut machine.host),
            Some(_) => machine.step_observed(),
        };
        worked |= machine.host.core().address_spaces.serve_page_requests();
        if !machine.host.core().interrupts.is_empty() {
            self.deliver_interrupts(machine);
        }
        worked
    }

    #[inline(never)]
    fn deliver_interrupts(&self, machine: &mut Machine<W>) {
        while let Some(vector) = machine.host.core().interrupts.pop() {
            match machine.targets.get(&vector) {
                Some(InterruptTarget::Raise(signal)) => signal.raise(),
                Some(InterruptTarget::Run(chore)) => {
                    if !machine.due_chores.iter().any(|due| due.ptr_eq(chore)) {
                        machine.due_chores.push(chore.clone());
                    }
                    self.has_due_chores.store(true, Relaxed);
                }
                Some(InterruptTarget::Ignore) | None => {}
            }
        }
    }

    /// Runs the chores that are due, unless that is under way, and says whether any were due.
    #[inline(always)]
    pub(crate) fn run_chores(&self) -> bool {
        let has_due_chores = self.has_due_chores();
        if has_due_chores {
            self.run_due_chores();
        }
        has_due_chores
    }

    #[inline(never)]
    fn run_due_chores(&self) {
        let Some(_runner) = try_lock(&self.chore_runner) else { return };
        while let Some(chore) = self.next_chore() {
            if let Some(chore) = chore.upgrade() {
                chore.run();
            }
        }
    }

    #[inline]
    pub(crate) fn has_due_chores(&self) -> bool {
        self.has_due_chores.load(Relaxed)
    }

    fn next_chore(&self) -> Option<Weak<dyn Chore>> {
        let mut machine = lock(&self.machine);
        let chore = machine.due_chores.pop();
        self.has_due_chores.store(!machine.due_chores.is_empty(), Relaxed);
        chore
    }

    pub(crate) fn watch(&self, observer: Weak<dyn Observer>) {
        if let Ok(mut machine) = self.enter() {
            machine.nic.start_noting_milestones();
            machine.observer = Some(observer);
        }
    }

    /// Whoever rings a doorbell steps the NIC.
    #[inline(always)]
    fn follow_store(&self, machine: &mut Machine<W>, offset: BarOffset) {
        if matches!(offset.window(), Window::Launch(..)) {
            machine.nic.note(|| Milestone::Doorbell);
            self.step(machine);
        }
    }

    /// The machine, for the application. A forked child gets nothing.
    #[inline(always)]
    fn enter(&self) -> Result<MutexGuard<'_, Machine<W>>, BusError> {
        self.fork_guard.check()?;
        let mut guard = lock(&self.machine);
        let machine = &mut *guard;
        machine.wiring.note_use(&mut machine.nic);
        Ok(guard)
    }
}

/// A slot, and what keeps it going for as long as any part of its bus is in use.
#[derive(Debug)]
pub(crate) struct Card<W: Wiring, Runtime> {
    pub(crate) runtime: Runtime,
    pub(crate) slot: Arc<Slot<W>>,
}

impl<W: Wiring, Runtime: Debug + Send + Sync + 'static> Card<W, Runtime> {
    pub(crate) fn into_bus(self) -> Bus
    where
        Self: Scheduler + Network,
    {
        let card = Arc::new(self);
        Bus {
            fork_guard: card.slot.fork_guard.clone(),
            findings: Findings::default(),
            persistence: HostStorage::shared(&card.slot.fork_guard),
            bar: card.clone(),
            config: card.clone(),
            iommu: card.clone(),
            interrupts: card.clone(),
            scheduler: card.clone(),
            network: card,
        }
    }
}

impl<W: Wiring, Runtime: Debug + Send + Sync> Bar for Card<W, Runtime> {
    /// The answer travels behind the NIC's writes to memory, and so pushes them.
    fn read(&self, offset: BarOffset) -> u64 {
        let Ok(mut machine) = self.slot.enter() else { return u64::MAX };
        machine.host.flush().ok();
        machine.nic.read(offset)
    }

    fn write(&self, offset: BarOffset, value: u64) {
        let Ok(mut machine) = self.slot.enter() else { return };
        machine.nic.write(offset, value);
        self.slot.follow_store(&mut machine, offset);
    }

    fn write_all(&self, stores: &[(BarOffset, u64)]) {
        let Ok(mut machine) = self.slot.enter() else { return };
        machine.nic.write_all(stores);
        if let Some(&(offset, _)) = stores.last() {
            self.slot.follow_store(&mut machine, offset);
        }
    }
}

impl<W: Wiring, Runtime: Debug + Send + Sync> ConfigSpace for Card<W, Runtime> {
    fn read_config(&self, offset: ConfigOffset) -> Result<u16, BusError> {
        Ok(self.slot.enter()?.nic.read_config(offset))
    }

    fn write_config(&self, offset: ConfigOffset, value: u16) -> Result<(), BusError> {
        self.slot.enter()?.nic.write_config(offset, value);
        Ok(())
    }
}

impl<W: Wiring, Runtime: Debug + Send + Sync + 'static> Iommu for Card<W, Runtime>
where
    Self: Scheduler,
{
    fn limits(&self) -> Result<IommuLimits, BusError> {
        Ok(self.slot.enter()?.host.core().iommu.limits().clone())
    }

    fn map(&self, address: BusAddress, memory: &Memory, access: DmaAccess) -> Result<(), BusError> {
        self.slot.enter()?.host.map(address, memory, access)
    }

    fn unmap(&self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        self.slot.enter()?.host.unmap(address, bytes)
    }

    fn translation_services(&self) -> Option<&dyn TranslationServices> {
        Some(self)
    }
}

impl<W: Wiring, Runtime: Debug + Send + Sync + 'static> TranslationServices for Card<W, Runtime>
where
    Self: Scheduler,
{
    fn bind(&self) -> Result<AddressSpaceId, BusError> {
        self.slot.enter()?.host.core().address_spaces.bind()
    }

    fn unbind(&self, space: AddressSpaceId) {
        if let Ok(mut machine) = self.slot.enter() {
            machine.host.core().address_spaces.unbind(space);
        }
    }

    fn share(
        &self,
        space: AddressSpaceId,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError> {
        self.slot.enter()?.host.core().address_spaces.share(space, memory, access)
    }

    fn withdraw(
        &self,
        space: AddressSpaceId,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError> {
        let tag = self.slot.enter()?.host.core().address_spaces.withdraw(space, memory, access);
        let Some(tag) = tag else { return Ok(()) };
        let completion = (self as &dyn Scheduler).poll_for(INVALIDATION_TIMEOUT, || {
            lock(&self.slot.machine).host.core().address_spaces.is_invalidated(tag).then_some(())
        });
        completion.ok_or_else(|| {
            lock(&self.slot.machine).host.core().address_spaces.retire_through(tag);
            BusError::InvalidationTimeout(INVALIDATION_TIMEOUT)
        })
    }
}

impl<W: Wiring, Runtime: Debug + Send + Sync> FabricManager for Card<W, Runtime> {
    fn graft(&self, tree: Tree) -> Result<MulticastAddress, BusError> {
        self.slot.enter()?.wiring.trees().graft(tree)
    }

    fn prune(&self, tree: MulticastAddress) {
        if let Ok(mut machine) = self.slot.enter() {
            machine.wiring.trees().prune(tree);
        }
    }
}

impl<W: Wiring, Runtime: Debug + Send + Sync> Interrupts for Card<W, Runtime> {
    fn vector_count(&self) -> usize {
        Nic::VECTOR_COUNT
    }

    fn route(&self, vector: InterruptVector, target: InterruptTarget) -> Result<(), BusError> {
        if vector.index() >= Nic::VECTOR_COUNT {
            return Err(BusError::NoSuchVector(vector));
        }
        self.slot.enter()?.targets.insert(vector, target);
        Ok(())
    }
}
