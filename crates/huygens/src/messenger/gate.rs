//! Flow control at the receiver.
//!
//! A portal that runs out of room disables itself, and counts the messages that it refuses. The
//! NIC enables it again only for the right count. We add that up from the senders' notices, so the
//! portal opens only once every sender has stopped, and none can have a later message on the way.

use std::collections::BTreeMap;
use std::time::Duration;

use huygens_bus::Timestamp;
use huygens_cassini::event::TargetLongEvent;
use huygens_cassini::{Chip, PortalState, ReturnCode};

use super::Peer;
use super::engine::Workshop;
use super::notices::MAX_ASKERS;
use super::wire::Notice;

/// Enables a portal whatever it has dropped.
const ANY_DROP_COUNT: u32 = 0xff_ffff;

#[derive(Debug)]
pub(super) struct Gate {
    /// While the portal is disabled: when to give up on the senders that have not reported.
    closed_until: Option<Timestamp>,
    reported_drops: u32,
    /// The count that the NIC last found wrong.
    rejected_drops: u32,
    /// The count in the command that is unanswered.
    offered_drops: Option<u32>,
    /// With the match bits of the message that each would send next.
    stalled: BTreeMap<Peer, u64>,
    /// Something has happened that may let one of them go on.
    pub(super) must_reconsider: bool,
    /// Cassini 1 does not count the message that disabled the portal.
    uncounted: u32,
    patience: Duration,
}

impl Gate {
    pub(super) fn new(chip: Chip, peer_timeout: Duration) -> Self {
        Self {
            closed_until: None,
            reported_drops: 0,
            rejected_drops: 0,
            offered_drops: None,
            stalled: BTreeMap::new(),
            must_reconsider: false,
            uncounted: chip.choose(1, 0),
            patience: 2 * peer_timeout,
        }
    }

    pub(super) fn note_stalled(&mut self, peer: Peer, drops: u32, next: u64) {
        self.reported_drops = self.reported_drops.saturating_add(drops);
        if self.stalled.len() < MAX_ASKERS {
            self.stalled.insert(peer, next);
        }
        self.must_reconsider = true;
    }

    pub(super) fn take_state_change(&mut self, event: &TargetLongEvent, shop: &mut Workshop) {
        if event.sc_nic_auto() {
            (self.closed_until, self.rejected_drops) = (Some(shop.timer.after(self.patience)), 0);
        } else if event.return_code() == ReturnCode::OK
            && event.ptlte_state() == PortalState::ENABLED
        {
            (self.closed_until, self.offered_drops, self.must_reconsider) = (None, None, true);
        } else if let Some(offered) = self.offered_drops.take() {
            self.reported_drops = self.reported_drops.saturating_add(offered);
            self.rejected_drops = offered;
        }
    }

    /// Opens the portal if it can. Then resumes every sender if there `is_room` for unexpected
    /// messages, and otherwise those whose next message `is_expected`.
    pub(super) fn advance(
        &mut self,
        is_room: bool,
        is_expected: impl Fn(Peer, u64) -> bool,
        shop: &mut Workshop,
    ) {
        if let Some(deadline) = self.closed_until {
            if self.offered_drops.is_some() {
                return;
            }
            let count = if shop.timer.has_reached(deadline) {
                ANY_DROP_COUNT
            } else if self.reported_drops > self.rejected_drops {
                self.reported_drops - self.uncounted
            } else {
                return;
            };
            self.offered_drops = Some(std::mem::take(&mut self.reported_drops));
            return shop.queues.enable(shop.queues.messages.portal.id(), count);
        }
        // A report that came after its deadline would open the portal too early the next time.
        self.reported_drops = 0;
        if !shop.notices.is_congested() && (std::mem::take(&mut self.must_reconsider) || is_room) {
            self.stalled.retain(|&peer, &mut next| {
                let may_go_on = is_room || is_expected(peer, next);
                if may_go_on {
                    shop.notices.send(peer, Notice::Resume);
                }
                !may_go_on
            });
        }
    }
}
