//! The list entries, and the lists that they form.
//!
//! The hardware walks a list to find a match. The model gives the same answer from an index by
//! match bits, so that a portal with thousands of regions or receives is as quick as one with a
//! single one. Entries are indexed only once a search has to go past the head of a long list.

use std::collections::hash_map;

use huygens_cassini::command::ListCommand;
use huygens_cassini::csr::list_engine::ENTRIES_PER_ENGINE;
use huygens_cassini::{BufferId, ContextId, PortalId, PortalList};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::unexpected::Header;

/// A list of no more entries is quicker walked than indexed.
const LONGEST_WALK: usize = 4;

/// An entry's place among those of all engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EntryIndex(pub(crate) u16);

impl EntryIndex {
    pub(crate) fn new(engine: usize, within_engine: usize) -> Self {
        Self((engine * ENTRIES_PER_ENGINE + within_engine) as u16)
    }

    pub(crate) fn engine(self) -> usize {
        usize::from(self.0) / ENTRIES_PER_ENGINE
    }

    pub(crate) fn within_engine(self) -> u16 {
        self.0 % ENTRIES_PER_ENGINE as u16
    }
}

/// One list of one portal.
pub(crate) type ListId = (PortalId, PortalList);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    /// As appended. A locally managed entry's `start` and `length` follow what is left of it.
    pub(crate) command: ListCommand,
    pub(crate) context: ContextId,
    pub(crate) pool: u8,
    /// A request has brought it into the cache of persistent entries.
    pub(crate) is_cached: bool,
    /// Its neighbours in its list, and once it is indexed, among those with its [`Key`].
    in_list: Links,
    in_index: Option<Links>,
    /// Rises with every append, and so orders entries that are indexed apart.
    sequence: u64,
}

#[derive(Clone, Copy, Debug)]
struct Links {
    previous: Option<EntryIndex>,
    next: Option<EntryIndex>,
}

/// The first and the last of some linked entries.
type Ends = (EntryIndex, EntryIndex);

/// A list's number, and the match bits that an entry of it does not ignore.
type Key = (usize, u64);

#[derive(Debug, Default)]
struct List {
    ends: Option<Ends>,
    length: usize,
    /// This entry and all behind it are not in the index.
    first_unindexed: Option<EntryIndex>,
    /// Each set of ignored bits that its indexed entries have, and how many have it.
    masks: SmallVec<[(u64, usize); 1]>,
}

#[derive(Debug, Default)]
pub(crate) struct Lists {
    /// By engine, then by place within it, up to the highest one used.
    entries: [Vec<Option<Entry>>; 4],
    /// By number, up to the highest one used.
    by_number: Vec<List>,
    index: FxHashMap<Key, Ends>,
    /// What the entries of unexpected lists hold.
    headers: FxHashMap<EntryIndex, Header>,
    /// By engine, entries to try before the mask of free ones is searched.
    pub(crate) spares: [Vec<EntryIndex>; 4],
    appends: u64,
}

impl Entry {
    pub(crate) fn next(&self) -> Option<EntryIndex> {
        self.in_list.next
    }

    #[inline(always)]
    fn agrees_with(&self, match_bits: u64) -> bool {
        (self.command.match_bits() ^ match_bits) & !self.command.ignore_bits() == 0
    }

    fn key(&self) -> Key {
        let command = &self.command;
        (number_of(list_of(command)), command.match_bits() & !command.ignore_bits())
    }
}

impl Lists {
    #[inline(always)]
    pub(crate) fn entry(&self, index: EntryIndex) -> Option<&Entry> {
        self.entries[index.engine()].get(usize::from(index.within_engine()))?.as_ref()
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.appends == 0
    }

    #[inline(always)]
    pub(crate) fn entry_mut(&mut self, index: EntryIndex) -> Option<&mut Entry> {
        self.entries[index.engine()].get_mut(usize::from(index.within_engine()))?.as_mut()
    }

    #[inline(always)]
    pub(crate) fn ends(&self, list: ListId) -> Option<Ends> {
        self.by_number.get(number_of(list))?.ends
    }

    /// Adds an entry at the end of the list that its command names. `index` must be free.
    #[inline]
    pub(crate) fn append(
        &mut self,
        index: EntryIndex,
        command: ListCommand,
        context: ContextId,
        pool: u8,
    ) {
        let number = number_of(list_of(&command));
        if number >= self.by_number.len() {
            self.by_number.resize_with(number + 1, List::default);
        }
        let list = &mut self.by_number[number];
        list.length += 1;
        list.first_unindexed.get_or_insert(index);
        let in_list = extend(&mut list.ends, index);
        if let Some(previous) = in_list.previous.and_then(|previous| self.entry_mut(previous)) {
            previous.in_list.next = Some(index);
        }
        self.appends += 1;
        let (entries, place) =
            (&mut self.entries[index.engine()], usize::from(index.within_engine()));
        if place >= entries.len() {
            entries.resize(place + 1, None);
        }
        let (in_index, sequence) = (None, self.appends);
        entries[place] =
            Some(Entry { command, context, pool, is_cached: false, in_list, in_index, sequence });
    }

    /// Adds a header at the end of a portal's unexpected list. `index` must be free.
    pub(crate) fn append_header(
        &mut self,
        index: EntryIndex,
        portal: PortalId,
        header: Header,
        pool: u8,
    ) {
        let command = ListCommand::new()
            .with_ptlte_index(portal)
            .with_ptl_list(PortalList::UNEXPECTED)
            .with_match_bits(header.request.match_bits);
        self.append(index, command, ContextId::ZERO, pool);
        self.headers.insert(index, header);
    }

    pub(crate) fn header(&self, index: EntryIndex) -> Option<&Header> {
        self.headers.get(&index)
    }

    /// A portal's unexpected headers, oldest first.
    pub(crate) fn headers(&self, portal: PortalId) -> impl Iterator<Item = (EntryIndex, Header)> {
        let entries = self.walk((portal, PortalList::UNEXPECTED));
        entries.filter_map(|(index, _)| Some((index, *self.headers.get(&index)?)))
    }

    /// Takes an entry out of its list, and gives that list and its pool.
    #[inline]
    pub(crate) fn remove(&mut self, index: EntryIndex) -> Option<(ListId, u8)> {
        let entry = self.entry(index)?;
        let (id, pool, links) = (list_of(&entry.command), entry.pool, entry.in_list);
        if entry.in_index.is_some() {
            self.remove_from_index(index);
        }
        if id.1 == PortalList::UNEXPECTED {
            self.headers.remove(&index);
        }
        self.entries[index.engine()][usize::from(index.within_engine())] = None;
        self.close_gap(links, |entry| Some(&mut entry.in_list));
        let list = &mut self.by_number[number_of(id)];
        list.length -= 1;
        list.ends = list.ends.and_then(|ends| without(ends, links));
        if list.first_unindexed == Some(index) {
            list.first_unindexed = links.next;
        }
        Some((id, pool))
    }

    #[inline(always)]
    fn close_gap(
        &mut self,
        Links { previous, next }: Links,
        links: impl Fn(&mut Entry) -> Option<&mut Links>,
    ) {
        if let Some(before) = previous.and_then(|previous| links(self.entry_mut(previous)?)) {
            before.next = next;
        }
        if let Some(after) = next.and_then(|next| links(self.entry_mut(next)?)) {
            after.previous = previous;
        }
    }

    #[inline(never)]
    fn remove_from_index(&mut self, index: EntryIndex) -> Option<()> {
        let entry = self.entry(index)?;
        let (key, mask, links) = (entry.key(), entry.command.ignore_bits(), entry.in_index?);
        self.close_gap(links, |entry| entry.in_index.as_mut());
        if let hash_map::Entry::Occupied(mut ends) = self.index.entry(key) {
            match without(*ends.get(), links) {
                Some(rest) => ends.insert(rest),
                None => ends.remove(),
            };
        }
        self.by_number[key.0].masks.retain(|(known, count)| {
            *count -= usize::from(*known == mask);
            *count > 0
        });
        Some(())
    }

    #[inline(never)]
    fn index_the_rest(&mut self, number: usize) -> Option<()> {
        let mut next = self.by_number[number].first_unindexed.take();
        while let Some(index) = next {
            let entry = self.entry(index)?;
            let (key, mask) = (entry.key(), entry.command.ignore_bits());
            next = entry.next();
            let ends = self.index.entry(key).or_insert((index, index));
            let previous = Some(std::mem::replace(&mut ends.1, index)).filter(|&it| it != index);
            self.entry_mut(index)?.in_index = Some(Links { previous, next: None });
            if let Some(previous) = previous {
                self.entry_mut(previous)?.in_index.as_mut()?.next = Some(index);
            }
            let masks = &mut self.by_number[number].masks;
            match masks.iter_mut().find(|(known, _)| *known == mask) {
                Some((_, count)) => *count += 1,
                None => masks.push((mask, 1)),
            }
        }
        Some(())
    }

    /// The first entry of a list, in append order, that `accepts` and whose match bits agree.
    #[inline(always)]
    pub(crate) fn first_match(
        &mut self,
        list: ListId,
        match_bits: u64,
        accepts: impl Fn(&ListCommand) -> bool,
    ) -> Option<(EntryIndex, &Entry)> {
        let List { ends, length, .. } = *self.by_number.get(number_of(list))?;
        let (mut found, _) = ends?;
        loop {
            let entry = self.entry(found)?;
            if entry.agrees_with(match_bits) && accepts(&entry.command) {
                break;
            }
            if length > LONGEST_WALK {
                found = self.look_up(number_of(list), match_bits, &accepts)?;
                break;
            }
            found = entry.next()?;
        }
        Some((found, self.entry(found)?))
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        number: usize,
        match_bits: u64,
        accepts: &impl Fn(&ListCommand) -> bool,
    ) -> Option<EntryIndex> {
        if self.by_number[number].first_unindexed.is_some() {
            self.index_the_rest(number);
        }
        let (mut found, mut sequence) = (None, u64::MAX);
        for (mask, _) in &self.by_number[number].masks {
            let mut next = self.index.get(&(number, match_bits & !mask)).map(|&(first, _)| first);
            while let Some(entry) =
                next.and_then(|it| self.entry(it)).filter(|it| it.sequence < sequence)
            {
                if entry.agrees_with(match_bits) && accepts(&entry.command) {
                    (found, sequence) = (next, entry.sequence);
                    break;
                }
                next = entry.in_index.and_then(|links| links.next);
            }
        }
        found
    }

    /// The entries of a list in append order.
    pub(crate) fn walk(&self, list: ListId) -> impl Iterator<Item = (EntryIndex, &Entry)> {
        let at = |index| Some((index, self.entry(index)?));
        let first = self.ends(list).and_then(|(first, _)| at(first));
        std::iter::successors(first, move |(_, entry)| at(entry.next()?))
    }

    pub(crate) fn find_buffer(&self, list: ListId, buffer: BufferId) -> Option<EntryIndex> {
        self.walk(list)
            .find(|(_, entry)| entry.command.buffer_id() == buffer)
            .map(|(index, _)| index)
    }
}

#[inline(always)]
pub(crate) fn list_of(command: &ListCommand) -> ListId {
    (command.ptlte_index(), command.ptl_list())
}

#[inline(always)]
fn number_of((portal, list): ListId) -> usize {
    portal.index() * PortalList::ALL.len() + usize::from(list.0)
}

/// Puts `index` last, and gives its links.
#[inline(always)]
fn extend(ends: &mut Option<Ends>, index: EntryIndex) -> Links {
    let previous = ends.map(|(_, last)| last);
    *ends = Some((ends.map_or(index, |(first, _)| first), index));
    Links { previous, next: None }
}

/// What is left of `ends` once the entry that had `links` has gone.
#[inline(always)]
fn without((first, last): Ends, Links { previous, next }: Links) -> Option<Ends> {
    previous.map_or(next, |_| Some(first)).zip(next.map_or(previous, |_| Some(last)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_always_finds_what_a_walk_would() {
        let (mut lists, mut state) = (Lists::default(), 1_u64);
        let mut draw = |bound: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) % bound
        };
        let mut hits = 0;
        for _ in 0..20_000 {
            let (index, portal) =
                (EntryIndex(draw(48) as u16), PortalId::wrapping(draw(2) as usize));
            let (bits, sender) = (draw(8), BufferId::wrapping(draw(2) as usize));
            if lists.remove(index).is_none() {
                let command = (ListCommand::new().with_ptlte_index(portal).with_buffer_id(sender))
                    .with_match_bits(draw(8))
                    .with_ignore_bits([0, 0, 0, 1, 1, 6][draw(6) as usize]);
                lists.append(index, command, ContextId::ZERO, 0);
            }
            if draw(4) == 0 {
                let list = (portal, PortalList::PRIORITY);
                let accepts = |command: &ListCommand| command.buffer_id() == sender;
                let walked =
                    lists.walk(list).find(|(_, it)| it.agrees_with(bits) && accepts(&it.command));
                let walked = walked.map(|(index, _)| index);
                assert_eq!(lists.first_match(list, bits, accepts).map(|(index, _)| index), walked);
                hits += usize::from(walked.is_some());
            }
        }
        assert!(hits > 1000);
        for index in 0..48 {
            lists.remove(EntryIndex(index));
        }
        assert!(lists.index.is_empty() && lists.by_number.iter().all(|list| list.masks.is_empty()));
    }
}
