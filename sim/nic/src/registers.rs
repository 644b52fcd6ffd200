//! The contents of the registers: reset values, access types, and which RAM has been written.
//!
//! Storage is sparse. A table holds entries only up to the last one that was ever non-zero, so the
//! 150,000 stores of zeros that initialise a NIC allocate nothing.

use std::collections::BTreeSet;

use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::{self, Block, CatalogIndex, Register, RegisterInfo};
use huygens_cassini::{Access, Chip, Layout};

/// One word of a defined register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    pub(crate) table: CatalogIndex,
    pub(crate) entry: usize,
    pub(crate) word: usize,
}

#[derive(Debug, Default)]
struct Table {
    /// The words of each entry, end to end. Those beyond the end are zero.
    words: Vec<u64>,
    words_per_entry: usize,
    /// The words below this have been written since reset.
    written_below: usize,
    /// So have these.
    written_ahead: BTreeSet<usize>,
}

/// The extent of the table last looked up. Stores come in long runs to one table.
#[derive(Clone, Copy, Debug)]
struct Extent {
    table: CatalogIndex,
    start: u32,
    bytes: u32,
    /// Every table's stride is a power of two. A single register counts as one huge entry.
    stride_shift: u32,
    words_per_entry: usize,
}

#[derive(Debug)]
pub(crate) struct RegisterFile {
    chip: Chip,
    tables: Box<[Table; CatalogIndex::COUNT]>,
    last_found: Option<Extent>,
}

impl RegisterFile {
    pub(crate) fn new(chip: Chip) -> Self {
        let tables = Box::new(std::array::from_fn(|_| Table::default()));
        let mut file = Self { chip, tables, last_found: None };
        file.reset(|_| true);
        file
    }

    /// Gives the registers of some blocks their reset values, and forgets their RAM.
    pub(crate) fn reset(&mut self, is_affected: impl Fn(Block) -> bool) {
        let is_affected = |table: &CatalogIndex| table.info().block().is_some_and(&is_affected);
        for table in CatalogIndex::all().filter(is_affected) {
            self.tables[table.get()] = Table::at_reset(table.info());
        }
        for table in csr::ram::all(self.chip).filter(is_affected) {
            self.tables[table.get()].written_below = 0;
        }
    }

    /// Reads an entry as the hardware does.
    #[inline(always)]
    pub(crate) fn get<L: Layout>(&self, register: Register<L>) -> L {
        let (table, first) = (&self.tables[register.index().get()], register.words_before());
        table.words.get(first..first + L::INFO.words).map_or(L::ZERO, L::from_words)
    }

    /// Writes an entry as the hardware does, whatever its access types.
    #[inline(always)]
    pub(crate) fn set<L: Layout>(&mut self, register: Register<L>, value: L) {
        let (table, first) = (&mut self.tables[register.index().get()], register.words_before());
        match table.words.get_mut(first..first + L::INFO.words) {
            Some(words) => words.copy_from_slice(value.words()),
            None => table.grow(first, value.words()),
        }
    }

    #[inline(always)]
    pub(crate) fn update<L: Layout>(&mut self, register: Register<L>, change: impl FnOnce(L) -> L) {
        self.set(register, change(self.get(register)));
    }

    #[inline]
    pub(crate) fn word(&self, at: Location) -> u64 {
        let table = &self.tables[at.table.get()];
        table.get(table.position(at))
    }

    #[inline]
    pub(crate) fn set_word(&mut self, at: Location, value: u64) {
        let table = &mut self.tables[at.table.get()];
        table.set(table.position(at), value);
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, register: CatalogIndex, word: usize, amount: u64) {
        let table = &mut self.tables[register.get()];
        match table.words.get_mut(word) {
            Some(count) => *count += amount,
            None => table.grow(word, &[amount]),
        }
    }

    pub(crate) fn clear(&mut self, table: CatalogIndex) {
        self.tables[table.get()].words.clear();
    }

    /// Whether every word of a table is zero.
    #[inline]
    pub(crate) fn is_clear(&self, table: CatalogIndex) -> bool {
        self.tables[table.get()].words.iter().all(|&word| word == 0)
    }

    /// The word at `offset`, if a defined register has one there.
    #[inline]
    pub(crate) fn locate(&mut self, offset: BarOffset) -> Option<Location> {
        let is_within = |extent: &Extent| offset.0.wrapping_sub(extent.start) < extent.bytes;
        let extent = self.last_found.filter(is_within).or_else(|| self.find(offset))?;
        let within = (offset.0 - extent.start) as usize;
        let word = (within & ((1 << extent.stride_shift) - 1)) / 8;
        let entry = within >> extent.stride_shift;
        (word < extent.words_per_entry).then_some(Location { table: extent.table, entry, word })
    }

    #[cold]
    fn find(&mut self, offset: BarOffset) -> Option<Extent> {
        let table = CatalogIndex::containing(self.chip, offset)?;
        let info = table.info();
        self.last_found = Some(Extent {
            table,
            start: info.offset.0,
            bytes: (info.entries * info.stride) as u32,
            stride_shift: info.stride.next_power_of_two().trailing_zeros(),
            words_per_entry: info.layout.words,
        });
        self.last_found
    }

    /// Applies a store by software.
    #[inline]
    pub(crate) fn store(&mut self, at: Location, value: u64) {
        let table = &mut self.tables[at.table.get()];
        let position = table.position(at);
        table.mark_written(position, 1);
        let old = table.get(position);
        if old | value != 0 {
            table.set(position, after_store(at.table.info(), at.word, old, value));
        }
    }

    /// Applies stores of zeros to `count` whole entries, if that is known to change no word.
    pub(crate) fn fill_untouched(
        &mut self,
        table: CatalogIndex,
        entry: usize,
        count: usize,
    ) -> bool {
        let table = &mut self.tables[table.get()];
        let first = entry * table.words_per_entry;
        let is_untouched = first >= table.words.len();
        if is_untouched {
            table.mark_written(first, count * table.words_per_entry);
        }
        is_untouched
    }

    /// Whether a word has valid check bits.
    pub(crate) fn is_written(&self, at: Location) -> bool {
        let table = &self.tables[at.table.get()];
        let position = table.position(at);
        position < table.written_below || table.written_ahead.contains(&position)
    }

    /// Whether every word of a table has.
    pub(crate) fn is_filled(&self, table: CatalogIndex) -> bool {
        let info = table.info();
        self.tables[table.get()].written_below >= info.entries * info.layout.words
    }
}

impl Table {
    fn at_reset(info: &RegisterInfo) -> Self {
        let fields = info.layout.fields.iter().filter(|field| field.reset != 0);
        let mut entry = Vec::new();
        for field in fields {
            entry.resize(info.layout.words, 0);
            field.set(&mut entry, field.reset);
        }
        Self {
            words: entry.repeat(info.entries),
            words_per_entry: info.layout.words,
            written_below: usize::MAX,
            written_ahead: BTreeSet::new(),
        }
    }

    #[inline]
    fn position(&self, at: Location) -> usize {
        at.entry * self.words_per_entry + at.word
    }

    #[inline(always)]
    fn get(&self, position: usize) -> u64 {
        self.words.get(position).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn set(&mut self, position: usize, value: u64) {
        match self.words.get_mut(position) {
            Some(word) => *word = value,
            None => self.grow(position, &[value]),
        }
    }

    /// Stores words that lie beyond the end, which moves by whole entries.
    #[cold]
    fn grow(&mut self, first: usize, words: &[u64]) {
        if words.iter().any(|&word| word != 0) {
            self.words.resize((first + words.len()).next_multiple_of(self.words_per_entry), 0);
            self.words[first..][..words.len()].copy_from_slice(words);
        }
    }

    #[inline]
    fn mark_written(&mut self, first: usize, count: usize) {
        if first <= self.written_below && self.written_ahead.is_empty() {
            self.written_below = self.written_below.max(first + count);
        } else {
            self.mark_written_out_of_order(first, count);
        }
    }

    #[cold]
    fn mark_written_out_of_order(&mut self, first: usize, count: usize) {
        if first > self.written_below {
            self.written_ahead.extend(first..first + count);
            return;
        }
        self.written_below = self.written_below.max(first + count);
        while self.written_ahead.first().is_some_and(|&next| next <= self.written_below) {
            let next = self.written_ahead.pop_first().unwrap_or(0);
            self.written_below = self.written_below.max(next + 1);
        }
    }
}

/// What a word holds after software stores `value` over `old`.
fn after_store(info: &RegisterInfo, word: usize, old: u64, value: u64) -> u64 {
    if info.layout.fields.is_empty() {
        return value;
    }
    info.layout.fields.iter().filter(|field| field.word() == word).fold(old, |held, field| {
        let stored = value & field.mask();
        match field.access {
            Access::ReadWrite | Access::ReadableTrigger => held & !field.mask() | stored,
            Access::SetByOne => held | stored,
            Access::ClearByOne => held & !stored,
            Access::ReadOnly | Access::WriteOnly | Access::Trigger => held,
        }
    })
}

#[cfg(test)]
mod tests {
    use huygens_cassini::csr::list_engine;

    use super::*;

    #[test]
    fn zeros_allocate_nothing_and_count_in_any_order() {
        let mut file = RegisterFile::new(Chip::Cassini1);
        let table = list_engine::RENDEZVOUS_GETS.index();
        for entry in (1..256).step_by(2).chain((0..256).step_by(2)) {
            assert!(!file.is_filled(table));
            for word in 0..7 {
                file.store(Location { table, entry, word }, 0);
            }
        }
        assert!(file.is_filled(table));
        assert_eq!(file.tables[table.get()].words.capacity(), 0);
    }

    #[test]
    fn every_table_has_a_stride_that_a_shift_can_divide_by() {
        let mut tables = csr::all().iter().filter(|register| register.entries > 1);
        assert!(tables.all(|table| table.stride.is_power_of_two()));
    }
}
