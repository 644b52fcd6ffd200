//! A command queue's doorbell.
//!
//! A low-latency launch stores a copy of the commands in place of the write pointer, which polling
//! cannot follow. But HPE's inline code also notes how far it has launched in its `cxi_cq`, in
//! either case and only once the commands are in the ring. So that is read, if the client keeps it.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Acquire;

use huygens_bus::Memory;
use huygens_cassini::command::FIRST_SLOT;
use huygens_libcxi_abi::CommandQueue;

const SIZE_WORD: usize = offset_of!(CommandQueue, size) / 8;
const LAUNCHED_WORD: usize = offset_of!(CommandQueue, hw_wp32) / 8;
const FIRST: u64 = FIRST_SLOT as u64;

#[derive(Debug)]
pub(super) struct CommandDoorbell {
    launch_page: Memory,
    public: Memory,
    slots: u64,
    client_keeps_note: bool,
    forwarded: u64,
}

impl CommandDoorbell {
    pub(super) fn new(launch_page: Memory, public: Memory) -> Self {
        let slots = (public.words()[SIZE_WORD].load(Acquire) as u32).into();
        Self { launch_page, public, slots, client_keeps_note: false, forwarded: FIRST }
    }

    /// The slot up to which commands have been launched, if that has changed.
    pub(super) fn take(&mut self) -> Option<u64> {
        // A client that writes both writes the note first, so the note is never the older.
        let stored = self.launch_page.words()[0].load(Acquire);
        let noted = self.public.words()[LAUNCHED_WORD].load(Acquire) / 2;
        self.client_keeps_note |= noted != FIRST;
        let slot = match (self.client_keeps_note, stored) {
            // The note passes through the ring's size on its way back to the start.
            (true, _) if noted == self.slots => FIRST,
            (true, _) => noted,
            (false, 0) => FIRST,
            (false, _) => stored,
        };
        (std::mem::replace(&mut self.forwarded, slot) != slot).then_some(slot)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    /// What is forwarded after each pair of a write pointer and a note.
    fn forwarded<const STEPS: usize>(states: [(u64, u64); STEPS]) -> [Option<u64>; STEPS] {
        let [page, public] = [(); 2].map(|()| Memory::zeroed(4096).unwrap());
        public.words()[SIZE_WORD].store(64, Relaxed);
        let mut doorbell = CommandDoorbell::new(page.clone(), public.clone());
        states.map(|(pointer, note)| {
            page.words()[0].store(pointer, Relaxed);
            public.words()[LAUNCHED_WORD].store(note, Relaxed);
            doorbell.take()
        })
    }

    #[test]
    fn the_note_counts_through_a_wrap_and_a_stale_pointer_does_not() {
        assert_eq!(
            forwarded([(0, 8), (0, 10), (6, 12), (6, 126), (6, 128), (6, 8), (6, 10)]),
            [None, Some(5), Some(6), Some(63), Some(4), None, Some(5)]
        );
    }

    #[test]
    fn a_client_that_keeps_no_note_is_followed_by_its_pointer() {
        assert_eq!(forwarded([(5, 8), (5, 8), (4, 8)]), [Some(5), None, Some(4)]);
    }
}
