//! Invalidation, and the two waits that tell when the NIC is done with memory.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use huygens_bus::DmaMapping;
use huygens_cassini::csr::translation_unit::{self as unit, TranslationCommand};
use huygens_cassini::{ContextId, NicAddress};

use crate::Error;
use crate::hardware::Hardware;

/// What the NIC stores at the end of a wait. Any value but zero would do.
pub(crate) const WAIT_MARKER: u64 = u64::from_le_bytes(*b"huygens!");
const WAIT_TIMEOUT: Duration = Duration::from_secs(10);
/// The table has 32 entries. One is the wait, and filling the last would make `wr_ptr` wrap.
const INVALIDATIONS_PER_RUN: usize = 30;

impl Hardware {
    /// Makes the NIC forget its cached translations of `addresses`, which are whole pages, and
    /// waits until none of them is in use.
    pub(crate) fn invalidate(
        &self,
        context: ContextId,
        addresses: Range<u64>,
    ) -> Result<(), Error> {
        let commands: Vec<_> = aligned_pieces(addresses)
            .map(|(address, bytes)| {
                TranslationCommand::invalidate(context, NicAddress(address), bytes)
            })
            .collect();
        commands.chunks(INVALIDATIONS_PER_RUN).try_for_each(|commands| self.run_and_wait(commands))
    }

    /// Waits until no translation made before now is still in use.
    pub(crate) fn wait_for_translations(&self) -> Result<(), Error> {
        self.run_and_wait(&[])
    }

    fn run_and_wait(&self, commands: &[TranslationCommand]) -> Result<(), Error> {
        self.marked_wait("a completion wait", |marker| {
            let wait = TranslationCommand::completion_wait(marker.address().0);
            for (entry, &command) in unit::COMMANDS.each().zip(commands.iter().chain([&wait])) {
                self.registers.write(entry, |_| command);
            }
            self.registers
                .write(unit::COMMAND_RUN, |run| run.with_wr_ptr(commands.len() as u8 + 1));
        })
    }

    /// Waits until the inbound requests that are already inside the NIC have finished.
    pub(crate) fn wait_for_inbound(&self) -> Result<(), Error> {
        self.marked_wait("an inbound wait", |marker| {
            self.registers.write(unit::INBOUND_WAIT, |wait| {
                wait.with_rsp_en(true).with_rsp_addr(marker.address().0 >> 3)
            });
        })
    }

    /// The NIC ignores a wait that is started while another of its kind is under way.
    fn marked_wait(
        &self,
        awaited: &'static str,
        start: impl FnOnce(&DmaMapping),
    ) -> Result<(), Error> {
        let marker = self.bus.scheduler.lock(&self.wait_marker);
        // Each kind uses the same word, so an earlier wait that timed out must have ended too.
        self.wait_for_register(unit::COMMAND_STATUS, WAIT_TIMEOUT, |status| {
            status.atucq_idle() && status.inbound_wait_idle()
        })?;
        let word = &marker.memory().words()[0];
        word.store(0, Relaxed);
        start(&marker);
        self.registers.flush();
        self.wait_for(awaited, WAIT_TIMEOUT, || word.load(Acquire) == WAIT_MARKER)
    }
}

/// Cuts a range into the fewest pieces whose sizes are powers of two that divide their starts.
fn aligned_pieces(mut range: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    std::iter::from_fn(move || {
        let shift = (range.end - range.start).checked_ilog2()?.min(range.start.trailing_zeros());
        let piece = (range.start, 1 << shift);
        range.start += 1 << shift;
        Some(piece)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_aligned_and_cover_exactly() {
        let pieces: Vec<_> = aligned_pieces(0x3000..0xb000).collect();
        assert_eq!(
            pieces,
            [(0x3000, 0x1000), (0x4000, 0x4000), (0x8000, 0x2000), (0xa000, 0x1000)]
        );
        assert_eq!(aligned_pieces(0..1 << 57).collect::<Vec<_>>(), [(0, 1 << 57)]);
    }
}
