//! Sending notices, again if the peer had no room for one.

use std::collections::VecDeque;

use huygens_bus::Timestamp;
use huygens_cassini::{DmaOpcode, ReturnCode};
use slab::Slab;

use super::Peer;
use super::queues::{Purpose, Queues, WINDOW};
use super::timer::{RECHECK, Timer};
use super::wire::{NOTICE_INDEX, Notice};

/// The most peers whose notices wait for an answer. Peers name themselves, so nothing else bounds
/// them. One that finds no place asks again by itself.
pub(super) const MAX_ASKERS: usize = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct Notices {
    unsent: VecDeque<(Peer, Notice)>,
    unanswered: Slab<(Peer, Notice)>,
    refused: VecDeque<(Timestamp, Peer, Notice)>,
}

impl Notices {
    pub(super) fn send(&mut self, peer: Peer, notice: Notice) {
        self.unsent.push_back((peer, notice));
    }

    /// While it is, peers' notices are not answered, so that they cannot make it grow.
    pub(super) fn is_congested(&self) -> bool {
        self.unsent.len() + self.refused.len() >= WINDOW
    }

    /// Whether a peer's send waits for one of them.
    pub(super) fn owes_receipt(&self) -> bool {
        let unanswered = self.unanswered.iter().map(|(_, it)| it);
        let refused = self.refused.iter().map(|it| it.2);
        let mut all = self.unsent.iter().chain(unanswered).map(|it| it.1).chain(refused);
        all.any(|notice| matches!(notice, Notice::Receipt(_)))
    }

    pub(super) fn advance(&mut self, queues: &mut Queues, timer: &mut Timer) {
        while let Some(&(_, peer, notice)) =
            self.refused.front().filter(|it| timer.has_reached(it.0))
        {
            self.refused.pop_front();
            self.send(peer, notice);
        }
        while let Some(&(peer, notice)) = self.unsent.front() {
            let (bits, data) = notice.encode();
            let put = queues.command(DmaOpcode::PUT, peer, NOTICE_INDEX);
            let purpose = Purpose::Notice(self.unanswered.vacant_key());
            if !queues.transmit(purpose, put.with_match_bits(bits).with_header_data(data)) {
                return;
            }
            self.unanswered.insert((peer, notice));
            self.unsent.pop_front();
        }
    }

    /// Returns the peer if the answer shows that it has gone.
    pub(super) fn take_answer(
        &mut self,
        slot: usize,
        code: ReturnCode,
        timer: &mut Timer,
    ) -> Option<Peer> {
        let (peer, notice) = self.unanswered.try_remove(slot)?;
        let is_periodic = matches!(
            notice,
            Notice::Ping(..) | Notice::Forgotten(_) | Notice::Stalled { drops: 0, .. }
        );
        match code {
            ReturnCode::OK => {}
            ReturnCode::ENTRY_NOT_FOUND if is_periodic => {}
            ReturnCode::ENTRY_NOT_FOUND => {
                self.refused.push_back((timer.after(RECHECK), peer, notice));
            }
            _ if matches!(notice, Notice::Resume | Notice::Forgotten(_) | Notice::Receipt(_)) => {}
            _ => return Some(peer),
        }
        None
    }
}
