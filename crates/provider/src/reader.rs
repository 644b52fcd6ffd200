//! A program's room for completions, during one call that reads a queue.

use std::mem::MaybeUninit;

use crate::abi::{FabricAddress, TaggedEntry};
use crate::completion_queue::CompletionQueue;

/// While its queue is empty, an endpoint that it moves along writes straight to it.
#[derive(Debug, Default)]
pub(crate) struct Reader<'call> {
    /// Without one, it takes nothing.
    queue: Option<&'call CompletionQueue>,
    /// What is left of the program's arrays. It may have given none for sources.
    words: &'call mut [MaybeUninit<u64>],
    sources: &'call mut [MaybeUninit<FabricAddress>],
    taken: usize,
}

impl<'call> Reader<'call> {
    /// `words` must be whole entries of the queue's format.
    #[inline(always)]
    pub(crate) fn new(
        queue: &'call CompletionQueue,
        words: &'call mut [MaybeUninit<u64>],
        sources: &'call mut [MaybeUninit<FabricAddress>],
    ) -> Self {
        Self { queue: Some(queue), words, sources, taken: 0 }
    }

    #[inline(always)]
    pub(crate) fn taken(&self) -> usize {
        self.taken
    }

    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        !self.words.is_empty()
    }

    /// Stores an entry, if it is from its own `queue` and there is room.
    #[inline(always)]
    pub(crate) fn store(
        &mut self,
        queue: &CompletionQueue,
        fields: &TaggedEntry,
        source: FabricAddress,
    ) -> bool {
        if !self.queue.is_some_and(|own| std::ptr::eq(own, queue)) {
            return false;
        }
        let Some(place) = self.words.split_off_mut(..queue.entry_words) else { return false };
        let TaggedEntry { op_context, flags, len, buf, data, tag } = *fields;
        // Each format is the first so many words of the widest.
        let widest = [op_context.0 as u64, flags.bits(), len as u64, buf as u64, data, tag];
        for (index, word) in widest.into_iter().enumerate() {
            let Some(place) = place.get_mut(index) else { break };
            place.write(word);
        }
        if let Some(place) = self.sources.split_off_first_mut() {
            place.write(source);
        }
        self.taken += 1;
        true
    }
}
