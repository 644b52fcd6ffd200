//! Plays a report's stores, mappings and memory to the model, and compares what comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, ensure};
use huygens_bus::{Bus, BusAddress, Memory};
use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::errors;
use huygens_cassini::event::Event;
use huygens_cassini::pci::{self, ConfigOffset, PciId};
use huygens_cassini::{Chip, NodeId, mailbox};
use huygens_driver::LinkState;
use huygens_driver::rings::{Doorbell, EventRing};
use huygens_sim_attach::{Defect, VirtualFabric};

use super::Place;
use super::difference::{Difference, Disagreement};
use crate::csr::Definitions;
use crate::report::Record;

/// In virtual time: enough for any transfer of the self-test, and far below a packet's timeout.
const SETTLING: Duration = Duration::from_millis(1);
/// A self-test needs a small part of each.
const MAX_MAPPED_BYTES: u64 = 1 << 30;
const MAX_STORES: usize = 50_000_000;
/// The host's to fill in: the command register, cache line size, BARs, ROM and interrupt line.
const HOST_CONFIG: [std::ops::Range<u16>; 4] = [0x04..0x06, 0x0c..0x28, 0x30..0x34, 0x3c..0x3e];

pub(super) struct Player<'run> {
    fabric: VirtualFabric,
    bus: Bus,
    chip: Chip,
    definitions: &'run Definitions,
    mappings: BTreeMap<BusAddress, Memory>,
    event_queues: BTreeMap<BusAddress, EventRing>,
    stores: usize,
    is_settled: bool,
    /// A card takes time, so of several reads with no store between only the last is compared.
    /// These wait to see whether they are the last: line, the card's value, and the model's.
    reads: BTreeMap<BarOffset, (usize, u64, u64)>,
    place: Place,
    compared: usize,
    differences: Vec<Difference>,
    /// Each is listed only where it first shows.
    listed: BTreeSet<Disagreement>,
}

impl<'run> Player<'run> {
    /// A model with the chip, the node id and the link that the card had.
    pub(super) fn for_report(
        records: &[(usize, Record)],
        definitions: &'run Definitions,
    ) -> anyhow::Result<Self> {
        let latest_first = || records.iter().rev().map(|(_, record)| record);
        let id = latest_first().find_map(|record| match record {
            Record::ConfigSpace(pci::VENDOR_ID, words) => words.first_chunk(),
            _ => None,
        });
        let &[vendor, device] = id.context("it ends before it says which chip the card has")?;
        let id = PciId { vendor, device };
        let chip = Chip::from_pci_id(id).with_context(|| format!("{id} is not a Cassini"))?;
        let node = latest_first().find_map(|record| match *record {
            Record::Node(node) => Some(node),
            _ => None,
        });
        let link = latest_first().find_map(|record| match *record {
            Record::Read(offset, word) if offset == LinkState::register(chip).offset => {
                Some(LinkState::of(chip, word))
            }
            _ => None,
        });
        let (fabric, node) = (VirtualFabric::new(0), node.unwrap_or(NodeId::wrapping(1)));
        let bus = fabric.attach(chip, node)?;
        if link == Some(LinkState::Down) {
            fabric.plant(node, [Defect::LinkDown].into_iter().collect());
        }
        Ok(Self {
            fabric,
            bus,
            chip,
            definitions,
            mappings: BTreeMap::new(),
            event_queues: BTreeMap::new(),
            stores: 0,
            is_settled: true,
            reads: BTreeMap::new(),
            place: Place::default(),
            compared: 0,
            differences: Vec::new(),
            listed: BTreeSet::new(),
        })
    }

    /// Gives the number of comparisons and the differences, or the line that cannot be played.
    pub(super) fn play(
        mut self,
        records: &[(usize, Record)],
    ) -> Result<(usize, Vec<Difference>), (usize, anyhow::Error)> {
        for (line, record) in records {
            self.follow(*line, record).map_err(|why| (*line, why))?;
        }
        self.compare_reads(|_| true);
        self.differences.sort_by_key(|difference| difference.line);
        Ok((self.compared, self.differences))
    }

    fn follow(&mut self, line: usize, record: &Record) -> anyhow::Result<()> {
        if !matches!(record, Record::Write(_)) && !std::mem::replace(&mut self.is_settled, true) {
            self.fabric.run_for(SETTLING);
        }
        match *record {
            Record::Stage(_) | Record::Step(_) => {
                self.compare_reads(|_| true);
                self.place.follow(record);
            }
            Record::ConfigSpace(start, ref words) => {
                for (offset, &card) in (start.0..).step_by(2).zip(words) {
                    self.compare_config(line, ConfigOffset(offset), card)?;
                }
            }
            Record::ConfigWrite(offset, value) => self.bus.config.write_config(offset, value)?,
            Record::Read(offset, card) => {
                let own = self.bits_of_factory_address(offset);
                let model = self.bus.bar.read(offset) & !own | card & own;
                self.reads.insert(offset, (line, card, model));
            }
            Record::Write(stores) => self.store(&stores.stores().collect::<Vec<_>>())?,
            Record::Map(address, bytes, access) => {
                let mapped: u64 = self.mappings.values().map(|memory| memory.len() as u64).sum();
                ensure!(bytes <= MAX_MAPPED_BYTES - mapped, "it maps more than 1 GiB");
                let memory = Memory::zeroed(bytes as usize)?;
                self.bus.iommu.map(address, &memory, access)?;
                self.mappings.insert(address, memory);
            }
            Record::Unmap(address, bytes) => {
                self.bus.iommu.unmap(address, bytes)?;
                self.mappings.remove(&address);
                let mut ring = self.event_queues.remove(&address);
                while let Some(unread) = ring.as_mut().map_or(Ok(None), EventRing::take)? {
                    self.note(line, Disagreement::of_events(None, Some(&unread)));
                }
            }
            Record::Memory(address, ref values) => {
                let words = self.words(address, values.len())?;
                words.iter().zip(values).for_each(|(word, &value)| word.store(value, Relaxed));
            }
            Record::EventQueue(address) => {
                let memory = self.mappings.get(&address).context("nothing is mapped there")?;
                // It is never rung: the report has the stores that acknowledged the events.
                let doorbell = Doorbell::new(Arc::clone(&self.bus.bar), BarOffset(0));
                self.event_queues.insert(address, EventRing::new(memory.clone(), doorbell)?);
            }
            Record::Event(address, ref words) => {
                let ring =
                    self.event_queues.get_mut(&address).context("no event queue is there")?;
                let (card, model) =
                    (Event::parse(words)?.context("that is padding")?, ring.take()?);
                self.note(line, Disagreement::of_events(Some(&card), model.as_ref()));
            }
            Record::Found(address, ref found) => {
                let held = self.words(address, found.len())?.iter().map(|word| word.load(Relaxed));
                let mut pairs = (0..).step_by(8).zip(found.iter().copied().zip(held));
                let first =
                    pairs.find(|(_, (card, model))| card != model).map(|(at, (card, model))| {
                        Disagreement::of_words(
                            format!("data at {:#x}", address.0 + at),
                            card,
                            model,
                        )
                    });
                self.note(line, first);
            }
            _ => {}
        }
        Ok(())
    }

    /// Each card has an address of its own, in bytes 4 to 9 of the board's answer.
    fn bits_of_factory_address(&self, offset: BarOffset) -> u64 {
        let parts = [(mailbox::RESPONSE, 0xffff_ffff << 32), (mailbox::RESPONSE.word(1), 0xffff)];
        let is_address = || self.bus.bar.read(mailbox::RESPONSE) as u8 == mailbox::GET_MAC;
        parts.iter().find(|&&(word, _)| word == offset && is_address()).map_or(0, |&(_, bits)| bits)
    }

    fn store(&mut self, stores: &[(BarOffset, u64)]) -> anyhow::Result<()> {
        self.stores += stores.len();
        ensure!(self.stores <= MAX_STORES, "it has more than {MAX_STORES} stores");
        // The driver clears flags from another thread, perhaps in the middle of a wait.
        match errors::words(self.chip)
            .find(|word| matches!(stores, [(only, _)] if *only == word.clear))
        {
            Some(word) => self.compare_reads(|offset| offset == word.flags),
            None => self.compare_reads(|_| true),
        }
        self.bus.bar.write_all(stores);
        self.is_settled = false;
        Ok(())
    }

    fn compare_reads(&mut self, is_due: impl Fn(BarOffset) -> bool) {
        for (offset, read @ (line, card, model)) in std::mem::take(&mut self.reads) {
            if is_due(offset) {
                let known = (self.definitions, self.chip);
                let differs = card != model;
                self.note(
                    line,
                    differs.then(|| Disagreement::of_register(known, offset, card, model)),
                );
            } else {
                self.reads.insert(offset, read);
            }
        }
    }

    fn compare_config(
        &mut self,
        line: usize,
        offset: ConfigOffset,
        card: u16,
    ) -> anyhow::Result<()> {
        if !HOST_CONFIG.iter().any(|range| range.contains(&offset.0)) {
            let model = self.bus.config.read_config(offset)?;
            let subject = format!("configuration space at {:#x}", offset.0);
            self.note(
                line,
                (card != model).then(|| Disagreement::of_words(subject, card.into(), model.into())),
            );
        }
        Ok(())
    }

    fn note(&mut self, line: usize, disagreement: Option<Disagreement>) {
        self.compared += 1;
        if let Some(what) = disagreement.filter(|what| self.listed.insert(what.clone())) {
            self.differences.push(Difference { line, place: self.place.clone(), what });
        }
    }

    fn words(&self, address: BusAddress, count: usize) -> anyhow::Result<&[AtomicU64]> {
        let mapping = self.mappings.range(..=address).next_back();
        let words = mapping
            .and_then(|(start, memory)| memory.words_at((address.0 - start.0) as usize, count));
        words.context("those words are not mapped")
    }
}
