//! The list entries, and the lists that they form.
//!
//! The hardware walks a list to find a match. The model gives the same answer from an index by
//! match bits, so that a portal with thousands of regions is as quick as one with a single one.

use huygens_cassini::command::ListCommand;
use huygens_cassini::csr::list_engine::ENTRIES_PER_ENGINE;
use huygens_cassini::{BufferId, ContextId, PortalId, PortalList};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::unexpected::Header;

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
    pub(crate) next: Option<EntryIndex>,
    previous: Option<EntryIndex>,
    /// Rises with every append, and so orders entries that are indexed apart.
    sequence: u64,
}

/// Entries of one list with the same match bits, or (`None`) with any bits ignored.
type Bucket = (ListId, Option<u64>);

#[derive(Debug, Default)]
pub(crate) struct Lists {
    /// By engine, then by place within it, up to the highest one used.
    entries: [Vec<Option<Entry>>; 4],
    /// The first and last entry of each list that is not empty.
    ends: FxHashMap<ListId, (EntryIndex, EntryIndex)>,
    buckets: FxHashMap<Bucket, SmallVec<[EntryIndex; 4]>>,
    /// By portal, how many of its entries ignore any bits.
    wildcards: Vec<u32>,
    /// What the entries of unexpected lists hold.
    headers: FxHashMap<EntryIndex, Header>,
    appends: u64,
}

impl Lists {
    #[inline(always)]
    pub(crate) fn entry(&self, index: EntryIndex) -> Option<&Entry> {
        self.entries[index.engine()].get(usize::from(index.within_engine()))?.as_ref()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub(crate) fn entry_mut(&mut self, index: EntryIndex) -> Option<&mut Entry> {
        self.entries[index.engine()].get_mut(usize::from(index.within_engine()))?.as_mut()
    }

    #[inline]
    pub(crate) fn ends(&self, list: ListId) -> Option<(EntryIndex, EntryIndex)> {
        self.ends.get(&list).copied()
    }

    /// Adds an entry at the end of the list that its command names. `index` must be free.
    pub(crate) fn append(
        &mut self,
        index: EntryIndex,
        command: ListCommand,
        context: ContextId,
        pool: u8,
    ) {
        let (list, bucket) = (list_of(&command), bucket_of(&command));
        let ends = self.ends(list);
        let previous = ends.map(|(_, last)| last);
        if let Some(previous) = previous.and_then(|previous| self.entry_mut(previous)) {
            previous.next = Some(index);
        }
        self.ends.insert(list, (ends.map_or(index, |(first, _)| first), index));
        self.buckets.entry(bucket).or_default().push(index);
        *self.wildcards_of(list.0) += u32::from(bucket.1.is_none());
        self.appends += 1;
        let (entries, place) =
            (&mut self.entries[index.engine()], usize::from(index.within_engine()));
        entries.resize(entries.len().max(place + 1), None);
        let (next, sequence) = (None, self.appends);
        entries[place] =
            Some(Entry { command, context, pool, is_cached: false, next, previous, sequence });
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

    pub(crate) fn remove(&mut self, index: EntryIndex) -> Option<Entry> {
        let entry =
            self.entries[index.engine()].get_mut(usize::from(index.within_engine()))?.take()?;
        let (list, bucket) = (list_of(&entry.command), bucket_of(&entry.command));
        *self.wildcards_of(list.0) -= u32::from(bucket.1.is_none());
        self.headers.remove(&index);
        if let Some(previous) = entry.previous.and_then(|previous| self.entry_mut(previous)) {
            previous.next = entry.next;
        }
        if let Some(next) = entry.next.and_then(|next| self.entry_mut(next)) {
            next.previous = entry.previous;
        }
        let (head, tail) = self.ends.remove(&list)?;
        let head = if head == index { entry.next } else { Some(head) };
        let tail = if tail == index { entry.previous } else { Some(tail) };
        self.ends.extend(head.zip(tail).map(|ends| (list, ends)));
        let mut members = self.buckets.remove(&bucket)?;
        members.remove(members.iter().position(|&member| member == index)?);
        self.buckets.extend((!members.is_empty()).then_some((bucket, members)));
        Some(entry)
    }

    /// The first entry of a list, in append order, that `accepts` and whose match bits agree.
    #[inline(always)]
    pub(crate) fn first_match(
        &self,
        list: ListId,
        match_bits: u64,
        accepts: impl Fn(&ListCommand) -> bool,
    ) -> Option<(EntryIndex, &Entry)> {
        let exact = self.first_in((list, Some(match_bits)), &accepts);
        if self.wildcards.get(list.0.index()).is_none_or(|&count| count == 0) {
            return exact;
        }
        let wild = self.first_in((list, None), &|command: &ListCommand| {
            (command.match_bits() ^ match_bits) & !command.ignore_bits() == 0 && accepts(command)
        });
        match (exact, wild) {
            (Some(exact), Some(wild)) if wild.1.sequence < exact.1.sequence => Some(wild),
            (exact, wild) => exact.or(wild),
        }
    }

    #[inline(always)]
    fn first_in(
        &self,
        bucket: Bucket,
        accepts: &impl Fn(&ListCommand) -> bool,
    ) -> Option<(EntryIndex, &Entry)> {
        for &index in self.buckets.get(&bucket)? {
            if let Some(entry) = self.entry(index)
                && accepts(&entry.command)
            {
                return Some((index, entry));
            }
        }
        None
    }

    fn wildcards_of(&mut self, portal: PortalId) -> &mut u32 {
        self.wildcards.resize(self.wildcards.len().max(portal.index() + 1), 0);
        &mut self.wildcards[portal.index()]
    }

    /// The entries of a list in append order.
    pub(crate) fn walk(&self, list: ListId) -> impl Iterator<Item = (EntryIndex, &Entry)> {
        let at = |index| Some((index, self.entry(index)?));
        let first = self.ends(list).and_then(|(first, _)| at(first));
        std::iter::successors(first, move |(_, entry)| at(entry.next?))
    }

    pub(crate) fn find_buffer(&self, list: ListId, buffer: BufferId) -> Option<EntryIndex> {
        self.walk(list)
            .find(|(_, entry)| entry.command.buffer_id() == buffer)
            .map(|(index, _)| index)
    }
}

pub(crate) fn list_of(command: &ListCommand) -> ListId {
    (command.ptlte_index(), command.ptl_list())
}

fn bucket_of(command: &ListCommand) -> Bucket {
    (list_of(command), (command.ignore_bits() == 0).then(|| command.match_bits()))
}
