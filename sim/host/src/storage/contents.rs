//! One file or persistent-memory device, with a copy of its bytes for each stage.
//!
//! The CPU's stores cannot be intercepted, so what is unflushed is found by comparing the copies.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use huygens_bus::{Medium, Memory, Platform};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use super::{Loss, Stage};

const WORD_BYTES: usize = 8;
const LINE_BYTES: usize = 64;
const SECTOR_BYTES: usize = 512;
/// A loss in an older write is reported without its number.
const MAX_WRITES_REMEMBERED: usize = 4096;

#[derive(Debug)]
pub(super) struct Contents {
    pub(super) path: PathBuf,
    platform: Platform,
    /// What the CPU and the NIC see. A file has it only while it is open.
    visible: Option<Memory>,
    /// A file's page cache. For persistent memory, the lines as they were last written back.
    staged: Vec<u8>,
    /// The sectors or lines of `staged` that the next sync takes to the media.
    pending: BTreeSet<usize>,
    media: Vec<u8>,
    /// Real storage that is kept equal to `media`.
    mirror: Option<Box<dyn Medium>>,
    /// The latest writes and their numbers, oldest first.
    writes: VecDeque<(Range<usize>, u64)>,
    pub(super) is_open: bool,
}

impl Contents {
    pub(super) fn new(
        path: PathBuf,
        platform: Platform,
        media: Vec<u8>,
        mirror: Option<Box<dyn Medium>>,
    ) -> Self {
        let (pending, writes) = Default::default();
        let staged = media.clone();
        Self {
            path,
            platform,
            visible: None,
            staged,
            pending,
            media,
            mirror,
            writes,
            is_open: false,
        }
    }

    pub(super) fn media(&self) -> &[u8] {
        &self.media
    }

    pub(super) fn open(&mut self) -> io::Result<Memory> {
        let visible = if let Some(visible) = self.visible.take() {
            visible
        } else {
            let visible = Memory::zeroed(self.staged.len()).map_err(io::Error::other)?;
            copy_in(&visible, 0, &self.staged);
            visible
        };
        self.is_open = true;
        Ok(self.visible.insert(visible).clone())
    }

    /// The CPU's cache and the page cache both outlast a process. Its copy of a file does not.
    pub(super) fn close(&mut self) {
        self.is_open = false;
        self.visible.take_if(|_| self.platform == Platform::File);
    }

    /// The part of it that these addresses of the process cover, if any.
    pub(super) fn locate(&self, address: u64, length: usize) -> Option<Range<usize>> {
        let visible = self.visible.as_ref()?;
        let start = address.checked_sub(visible.address())? as usize;
        (start < visible.len()).then(|| start..visible.len().min(start + length))
    }

    pub(super) fn note_write(&mut self, range: Range<usize>, number: u64) {
        if self.writes.len() >= MAX_WRITES_REMEMBERED {
            self.writes.pop_front();
        }
        self.writes.push_back((range, number));
    }

    /// What a program reads: a file's page cache, or persistent memory through the CPU's cache.
    pub(super) fn read(&self, offset: usize, into: &mut [u8]) -> io::Result<()> {
        let range = self.range(offset, into.len())?;
        match self.visible.as_ref().filter(|_| self.platform != Platform::File) {
            Some(visible) => copy_out(visible, offset, into),
            None => into.copy_from_slice(&self.staged[range]),
        }
        Ok(())
    }

    /// A file takes exactly these bytes, and a cache gives up the whole lines around them.
    pub(super) fn write_back(&mut self, offset: usize, length: usize) -> io::Result<()> {
        let range = self.range(offset, length)?;
        if range.is_empty() {
            return Ok(());
        }
        let unit = self.unit_bytes();
        let units = range.start / unit..range.end.div_ceil(unit);
        let whole_lines = units.start * unit..self.media.len().min(units.end * unit);
        self.stage(if self.platform == Platform::File { range } else { whole_lines });
        self.pending.extend(units);
        Ok(())
    }

    pub(super) fn sync(&mut self) -> io::Result<()> {
        let pending = std::mem::take(&mut self.pending);
        pending.into_iter().try_for_each(|unit| self.commit(self.unit(unit)))
    }

    /// As Linux does after a failed sync: what it could not write looks clean from then on.
    pub(super) fn drop_pending(&mut self) {
        self.pending.clear();
    }

    /// Takes what is visible in `range` straight to the media.
    pub(super) fn steer(&mut self, range: Range<usize>) -> io::Result<()> {
        self.stage(range.clone());
        self.commit(range)
    }

    /// Each pending sector, and each unflushed word, survives with this probability.
    pub(super) fn cut_power(&mut self, survival: f64, random: &mut ChaCha8Rng) -> Vec<Loss> {
        let is_file = self.platform == Platform::File;
        let mut latest = self.staged.clone();
        if let Some(visible) = self.visible.take() {
            copy_out(&visible, 0, &mut latest);
        }
        let mut after = self.media.clone();
        let mut keep_some = |from: &[u8], range: Range<usize>, piece_bytes: usize| {
            let pieces = from[range.clone()].chunks(piece_bytes);
            for (new, old) in pieces.zip(after[range].chunks_mut(piece_bytes)) {
                if new != old && random.random_bool(survival) {
                    old.copy_from_slice(new);
                }
            }
        };
        for &unit in &self.pending {
            keep_some(
                &self.staged,
                self.unit(unit),
                if is_file { SECTOR_BYTES } else { WORD_BYTES },
            );
        }
        if !is_file {
            for sector in differing_sectors(&latest, &self.media) {
                keep_some(&latest, sector, WORD_BYTES);
            }
        }
        let losses = self.losses(&latest, &after);
        self.staged = after;
        for sector in differing_sectors(&self.staged, &self.media).collect::<Vec<_>>() {
            // A mirror that fails now loses more, which a power cut may.
            let _ = self.commit(sector);
        }
        self.pending.clear();
        self.writes.clear();
        self.is_open = false;
        losses
    }

    fn losses(&self, latest: &[u8], after: &[u8]) -> Vec<Loss> {
        let mut losses = Vec::<Loss>::new();
        for start in differing_sectors(latest, after).flat_map(|it| it.step_by(WORD_BYTES)) {
            let word = start..latest.len().min(start + WORD_BYTES);
            let Some(first) = word.clone().find(|&at| latest[at] != after[at]) else { continue };
            let was_staged = latest[word.clone()] == self.staged[word.clone()];
            let stage = match (self.platform == Platform::File, was_staged) {
                (true, false) => Stage::Memory,
                (true, true) => Stage::PageCache,
                (false, false) => Stage::CpuCache,
                (false, true) => Stage::Unfenced,
            };
            let write = self.writes.iter().rev().find(|(range, _)| range.contains(&first));
            let (write, bytes) = (write.map(|&(_, number)| number), word.len());
            match losses.last_mut().filter(|loss| (loss.write, loss.stage) == (write, stage)) {
                Some(loss) => (loss.range.end, loss.bytes) = (word.end, loss.bytes + bytes),
                None => {
                    losses.push(Loss { path: self.path.clone(), range: word, bytes, stage, write });
                }
            }
        }
        losses
    }

    fn stage(&mut self, range: Range<usize>) {
        if let Some(visible) = &self.visible {
            copy_out(visible, range.start, &mut self.staged[range]);
        }
    }

    fn commit(&mut self, range: Range<usize>) -> io::Result<()> {
        self.media[range.clone()].copy_from_slice(&self.staged[range.clone()]);
        let Some(mirror) = &self.mirror else { return Ok(()) };
        copy_in(mirror.memory(), range.start, &self.media[range.clone()]);
        mirror.write_back(range.start, range.len())
    }

    fn unit_bytes(&self) -> usize {
        if self.platform == Platform::File { SECTOR_BYTES } else { LINE_BYTES }
    }

    fn unit(&self, unit: usize) -> Range<usize> {
        unit * self.unit_bytes()..self.media.len().min((unit + 1) * self.unit_bytes())
    }

    fn range(&self, offset: usize, length: usize) -> io::Result<Range<usize>> {
        let end = offset.checked_add(length).filter(|&end| end <= self.media.len());
        end.map(|end| offset..end).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }
}

fn differing_sectors(one: &[u8], other: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let sectors = (0..one.len()).step_by(SECTOR_BYTES);
    let sectors = sectors.map(|start| start..one.len().min(start + SECTOR_BYTES));
    sectors.filter(|sector| one[sector.clone()] != other[sector.clone()])
}

fn copy_in(memory: &Memory, offset: usize, from: &[u8]) {
    memory.bytes(offset, from.len()).expect("all copies have one size").copy_from(from);
}

fn copy_out(memory: &Memory, offset: usize, into: &mut [u8]) {
    memory.bytes(offset, into.len()).expect("all copies have one size").copy_to(into);
}
