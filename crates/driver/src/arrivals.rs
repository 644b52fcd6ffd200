//! Messages that have matched and are still arriving.
//!
//! Cancelling one stops its data. It still names its portal and that portal's event queue until
//! its sender finishes or its connection times out, and then posts its event. Neither number may
//! have a new owner by then.

use huygens_bus::lock;
use huygens_cassini::csr::message_state::{self as messages, Cancel, CancelStatus, Message};
use huygens_cassini::{BufferId, EventQueueId, Layout, PortalId, PortalList, ReturnCode};

use crate::Error;
use crate::hardware::{BRIEF, Hardware};

/// The word of a message's entry that names its portal, list and buffer.
const MESSAGE_OWNER_WORD: usize = 2;

/// The numbers of destroyed objects that a message may still name.
#[derive(Debug, Default)]
pub(crate) struct Quarantine {
    /// Each with the event queue that it had.
    pub(crate) portals: Vec<(PortalId, EventQueueId)>,
    pub(crate) event_queues: Vec<EventQueueId>,
}

impl Hardware {
    /// Cancels the messages of `portal` that `cancel` selects, and says whether there were any.
    pub(crate) fn cancel_messages(&self, portal: PortalId, cancel: Cancel) -> Result<bool, Error> {
        let (registers, mut found_any) = (&self.registers, false);
        if registers.read(messages::MESSAGE_COUNT).cnt() == 0 {
            return Ok(false);
        }
        let cancel = cancel
            .with_portal_vld(true)
            .with_portal_idx(portal)
            .with_return_code(ReturnCode::MST_CANCELLED);
        for entry in messages::MESSAGES.each() {
            let owner = self.bus.bar.read(entry.offset().word(MESSAGE_OWNER_WORD));
            if Message::from_words(&[0, 0, owner]).portal_index() == portal {
                let _handshake = lock(&self.handshake);
                registers.clear(messages::CANCEL_STATUS);
                registers.write(messages::CANCEL, |_| cancel.with_mst_idx(entry.entry() as u16));
                self.wait_for_register(messages::CANCEL_STATUS, BRIEF, CancelStatus::done)?;
                found_any |= registers.read(messages::CANCEL_STATUS).matched();
            }
        }
        Ok(found_any)
    }

    /// An idle entry may still name its last message. Where another thread's probe gets between
    /// ours and its answer, the entry counts as in use.
    pub(crate) fn has_arrivals(
        &self,
        portal: PortalId,
        list: PortalList,
        buffer: BufferId,
    ) -> bool {
        let registers = &self.registers;
        registers.read(messages::MESSAGE_COUNT).cnt() != 0
            && messages::MESSAGES.each().any(|entry| {
                let owner = self.bus.bar.read(entry.offset().word(MESSAGE_OWNER_WORD));
                let (owner, index) = (Message::from_words(&[0, 0, owner]), entry.entry() as u16);
                (owner.portal_index(), owner.ptl_list(), owner.buffer_id())
                    == (portal, list, buffer)
                    && {
                        registers.write(messages::MESSAGE_PROBE, |probe| probe.with_mst_idx(index));
                        let probe = registers.read(messages::MESSAGE_PROBE);
                        probe.mst_idx_st() || probe.mst_idx() != index
                    }
            })
    }

    /// Returns to their pools the numbers in quarantine that no message names any longer.
    pub(crate) fn release_quarantined(&self) {
        let Quarantine { portals, event_queues } = &mut *lock(&self.quarantine);
        let is_quiet = |portal| matches!(self.cancel_messages(portal, Cancel::new()), Ok(false));
        for (portal, _) in portals.extract_if(.., |&mut (portal, _)| is_quiet(portal)) {
            self.pools.portals.give_back(portal);
        }
        let is_named = |queue| portals.iter().any(|&(_, named)| named == queue);
        for queue in event_queues.extract_if(.., |&mut queue| !is_named(queue)) {
            self.pools.event_queues.give_back(queue);
        }
    }
}
