//! Events into the driver and the library.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use huygens_bus::{
    Bus, BusAddress, BusError, Chore, DmaAccess, InterruptTarget, Interrupts, Iommu, IommuLimits,
    Memory, PAGE_BYTES, lock,
};
use huygens_cassini::csr::event_engine::{QUEUES, QueueDescriptor};
use huygens_cassini::event::{BLOCK_WORDS, FIRST_BLOCK};
use huygens_cassini::{EventQueueId, InterruptVector, Layout};

use crate::scene::{Initiator, OPERATIONS, SENDER, TARGET, Target};
use crate::script::Script;

/// More than a domain with one endpoint uses.
const EVENT_QUEUES: usize = 8;
/// Events are looked for this far into a queue.
const SEARCHED_WORDS: usize = 1024;

/// Runs operations between two domains, and damages their events before they are read.
pub fn events(data: &[u8]) {
    let (mut taps, mut script) = (Vec::new(), Script(data));
    let target = Target::on(|bus| Tap::wrap(bus, &mut taps));
    let mut initiator = Initiator::new(&target, |bus| Tap::wrap(bus, &mut taps));
    // The first chain starts the initiator's agent, which waits for its NIC.
    initiator.post(OPERATIONS - 1).unwrap();
    for tap in &taps {
        *lock(&tap.held) = Some(Vec::new());
    }
    while !script.is_over() {
        match script.below(8) {
            0 | 1 => _ = initiator.post(script.below(2 * OPERATIONS)),
            2 => _ = initiator.endpoint.poll(),
            3 => script.pick(&taps).run_held_chores(),
            // Packets time out while a NIC stands still, which gives the retry handler events.
            4 => target
                .fabric
                .set_hesitation(*script.pick(&[TARGET, SENDER]), *script.pick(&[0, 0, 100])),
            _ => script.pick(&taps).damage_events(&mut script),
        }
        target.run(4);
    }
    // Teardown must end too, in whatever state the damage has left things.
    for (tap, node) in taps.iter().zip([TARGET, SENDER]) {
        target.fabric.set_hesitation(node, 0);
        tap.run_held_chores();
        *lock(&tap.held) = None;
    }
    let _ = initiator.endpoint.poll();
}

/// Sees what a NIC's driver maps, and holds its chores back.
struct Tap {
    bus: Bus,
    mapped: Mutex<BTreeMap<u64, Memory>>,
    stand_ins: Mutex<Vec<Arc<StandIn>>>,
    /// The chores that are due. With no list, they run at once.
    held: Arc<Held>,
}

type Held = Mutex<Option<Vec<Weak<dyn Chore>>>>;

struct StandIn {
    chore: Weak<dyn Chore>,
    held: Arc<Held>,
}

impl Tap {
    fn wrap(bus: Bus, taps: &mut Vec<Arc<Self>>) -> Bus {
        let (mapped, stand_ins, held) = Default::default();
        let tap = Arc::new(Self { bus: bus.clone(), mapped, stand_ins, held });
        taps.push(Arc::clone(&tap));
        Bus { iommu: tap.clone(), interrupts: tap, ..bus }
    }

    fn run_held_chores(&self) {
        let due = lock(&self.held).replace(Vec::new());
        due.iter().flatten().filter_map(Weak::upgrade).for_each(|chore| chore.run());
    }

    /// Damages one queue's status, or the events that wait in it and the space that follows them.
    fn damage_events(&self, script: &mut Script<'_>) {
        let mapped = lock(&self.mapped);
        let queues = (0..EVENT_QUEUES).filter_map(|queue| {
            let start = QUEUES.at(EventQueueId::wrapping(queue)).offset();
            let descriptor = QueueDescriptor::from_fn(|word| self.bus.bar.read(start.word(word)));
            let words = mapped.get(&(descriptor.buffer_a_addr() * PAGE_BYTES as u64))?.words();
            let mut ring = FIRST_BLOCK * BLOCK_WORDS..words.len().min(SEARCHED_WORDS);
            let first = ring.find(|&word| words[word].load(Relaxed) != 0)?;
            Some([&words[first - first % 2..], words])
        });
        let queues: Vec<_> = queues.collect();
        let Some([events, status]) = queues.get(script.below(queues.len())) else { return };
        let words =
            script.pick(&[&events[..2], &events[..events.len().min(16)], &status[..2]])[..].iter();
        let mut values: Vec<_> = words.clone().map(|word| word.load(Relaxed)).collect();
        script.damage_words(&mut values);
        words.zip(values).for_each(|(word, value)| word.store(value, Relaxed));
    }
}

impl std::fmt::Debug for Tap {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Tap")
    }
}

impl Chore for StandIn {
    fn run(&self) {
        let is_held = lock(&self.held).as_mut().map(|held| held.push(self.chore.clone())).is_some();
        if !is_held && let Some(chore) = self.chore.upgrade() {
            chore.run();
        }
    }
}

impl Iommu for Tap {
    fn limits(&self) -> Result<IommuLimits, BusError> {
        self.bus.iommu.limits()
    }

    fn map(&self, address: BusAddress, memory: &Memory, access: DmaAccess) -> Result<(), BusError> {
        lock(&self.mapped).insert(address.0, memory.clone());
        self.bus.iommu.map(address, memory, access)
    }

    fn unmap(&self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        lock(&self.mapped).remove(&address.0);
        self.bus.iommu.unmap(address, bytes)
    }
}

impl Interrupts for Tap {
    fn vector_count(&self) -> usize {
        self.bus.interrupts.vector_count()
    }

    fn route(&self, vector: InterruptVector, mut target: InterruptTarget) -> Result<(), BusError> {
        if let InterruptTarget::Run(chore) = target {
            let stand_in = Arc::new(StandIn { chore, held: Arc::clone(&self.held) });
            let weak = Arc::downgrade(&stand_in);
            target = InterruptTarget::Run(weak);
            lock(&self.stand_ins).push(stand_in);
        }
        self.bus.interrupts.route(vector, target)
    }
}
