//! A bus that writes all that passes through it to a report.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use huygens_bus::{
    Bar, Bus, BusAddress, BusError, ConfigSpace, DmaAccess, Iommu, IommuLimits, Memory, lock,
};
use huygens_cassini::Chip;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::event::Event;
use huygens_cassini::pci::ConfigOffset;

use super::Record;
use super::writer::Writer;
use crate::input::BadInput;

const WORDS_PER_LINE: usize = 8;

/// A handle on a report that is being written. The default records nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Recorder(Option<Arc<Mutex<Recording>>>);

/// Its lock is held across each access, so the report has them in the order that the card did.
#[derive(Debug)]
struct Recording {
    writer: Writer,
    mappings: BTreeMap<BusAddress, Mapped>,
    has_peer: bool,
}

#[derive(Debug)]
struct Mapped {
    memory: Memory,
    /// The contents as the report has them, unless only the NIC writes there.
    known: Option<Vec<u64>>,
}

impl Recorder {
    pub(crate) fn create(path: &Path) -> Result<Self, BadInput> {
        let (writer, mappings) = (Writer::create(path)?, BTreeMap::new());
        Ok(Self(Some(Arc::new(Mutex::new(Recording { writer, mappings, has_peer: false })))))
    }

    /// The same bus, recorded.
    pub(crate) fn tap(&self, bus: Bus) -> Bus {
        let Some(recording) = self.0.clone() else { return bus };
        let tap = Arc::new(Tap { recording, bus: bus.clone() });
        Bus { bar: tap.clone(), config: tap.clone(), iommu: tap, ..bus }
    }

    pub(crate) fn name_registers_of(&self, chip: Chip) {
        self.with(|recording| recording.writer.chip = Some(chip));
    }

    pub(crate) fn record(&self, record: &Record) {
        self.with(|recording| {
            recording.has_peer |= *record == Record::Peer;
            recording.writer.record(record);
        });
    }

    /// Records that something begins, in a way that outlasts its crashing the host.
    pub(crate) fn announce(&self, record: &Record) -> anyhow::Result<()> {
        self.record(record);
        let synced = self.0.as_ref().map_or(Ok(()), |recording| lock(recording).writer.sync());
        synced.context("cannot write the report")
    }

    /// Says that `memory`, which is mapped, is an event queue.
    pub(crate) fn event_queue(&self, memory: &Memory) {
        self.leave_to_nic(memory, Record::EventQueue);
    }

    /// Says that only the NIC writes `memory`, which is mapped.
    pub(crate) fn inbox(&self, memory: &Memory) {
        self.leave_to_nic(memory, Record::Inbox);
    }

    pub(crate) fn event(&self, queue: &Memory, event: &Event) {
        self.observe(queue, |address| vec![Record::Event(address, event.words().into())]);
    }

    /// Records the `words` that were read at `offset` of an [inbox](Self::inbox).
    pub(crate) fn found(&self, inbox: &Memory, offset: usize, words: &[u64]) {
        self.observe(inbox, |address| {
            let lines = words.chunks(WORDS_PER_LINE).zip((offset..).step_by(8 * WORDS_PER_LINE));
            lines
                .map(|(words, at)| Record::Found(address.offset(at as u64), words.into()))
                .collect()
        });
    }

    fn leave_to_nic(&self, memory: &Memory, record: fn(BusAddress) -> Record) {
        self.with(|recording| {
            if let Some((address, mapped)) = find(&mut recording.mappings, memory) {
                mapped.known = None;
                recording.writer.record(&record(address));
            }
        });
    }

    fn observe(&self, memory: &Memory, records: impl FnOnce(BusAddress) -> Vec<Record>) {
        self.with(|recording| {
            if let Some((address, _)) = find(&mut recording.mappings, memory)
                && !recording.has_peer
            {
                for record in records(address) {
                    recording.writer.record(&record);
                }
            }
        });
    }

    fn with(&self, action: impl FnOnce(&mut Recording)) {
        if let Some(recording) = &self.0 {
            action(&mut lock(recording));
        }
    }
}

fn find<'a>(
    mappings: &'a mut BTreeMap<BusAddress, Mapped>,
    memory: &Memory,
) -> Option<(BusAddress, &'a mut Mapped)> {
    let found = mappings.iter_mut().find(|(_, mapped)| mapped.memory.as_ptr() == memory.as_ptr());
    found.map(|(&address, mapped)| (address, mapped))
}

impl Recording {
    /// Any store may set off DMA, so the memory that it could read goes before it.
    fn catch_up_with_memory(&mut self) {
        for (address, Mapped { memory, known }) in &mut self.mappings {
            let known = known.iter_mut().flat_map(|known| known.chunks_mut(WORDS_PER_LINE));
            for (line, (known, words)) in
                known.zip(memory.words().chunks(WORDS_PER_LINE)).enumerate()
            {
                if known.iter().zip(words).any(|(&known, word)| known != word.load(Relaxed)) {
                    known
                        .iter_mut()
                        .zip(words)
                        .for_each(|(known, word)| *known = word.load(Relaxed));
                    let at = address.offset((8 * WORDS_PER_LINE * line) as u64);
                    self.writer.record(&Record::Memory(at, known.into()));
                }
            }
        }
    }
}

#[derive(Debug)]
struct Tap {
    recording: Arc<Mutex<Recording>>,
    bus: Bus,
}

impl Bar for Tap {
    fn read(&self, offset: BarOffset) -> u64 {
        let mut recording = lock(&self.recording);
        let value = self.bus.bar.read(offset);
        recording.writer.load(offset, value);
        value
    }

    fn write(&self, offset: BarOffset, value: u64) {
        self.write_all(&[(offset, value)]);
    }

    fn write_all(&self, stores: &[(BarOffset, u64)]) {
        let mut recording = lock(&self.recording);
        if !recording.has_peer {
            recording.catch_up_with_memory();
        }
        for &(offset, value) in stores {
            recording.writer.store(offset, value);
        }
        self.bus.bar.write_all(stores);
    }
}

impl ConfigSpace for Tap {
    fn read_config(&self, offset: ConfigOffset) -> Result<u16, BusError> {
        let mut recording = lock(&self.recording);
        let value = self.bus.config.read_config(offset)?;
        recording.writer.record(&Record::ConfigRead(offset, value));
        Ok(value)
    }

    fn write_config(&self, offset: ConfigOffset, value: u16) -> Result<(), BusError> {
        let mut recording = lock(&self.recording);
        recording.writer.record(&Record::ConfigWrite(offset, value));
        self.bus.config.write_config(offset, value)
    }
}

/// It offers no ATS, whose translations a report could not hold.
impl Iommu for Tap {
    fn limits(&self) -> Result<IommuLimits, BusError> {
        self.bus.iommu.limits()
    }

    fn allocate(&self, bytes: usize) -> Result<Memory, BusError> {
        self.bus.iommu.allocate(bytes)
    }

    fn map(&self, address: BusAddress, memory: &Memory, access: DmaAccess) -> Result<(), BusError> {
        let bytes = memory.covering_bytes(self.limits()?.page_bytes);
        let mut recording = lock(&self.recording);
        self.bus.iommu.map(address, memory, access)?;
        recording.writer.record(&Record::Map(address, bytes, access));
        let known = Some(vec![0; memory.words().len()]);
        recording.mappings.insert(address, Mapped { memory: memory.clone(), known });
        Ok(())
    }

    fn unmap(&self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        let mut recording = lock(&self.recording);
        self.bus.iommu.unmap(address, bytes)?;
        recording.writer.record(&Record::Unmap(address, bytes));
        recording.mappings.remove(&address);
        Ok(())
    }
}
