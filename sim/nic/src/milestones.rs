//! Noting how messages pass through, for a timeline. No register shows any of it.

use huygens_bus::Milestone;
use huygens_sim_fabric::{MessageTag, Reception, Request, Response};

use crate::Nic;

impl Nic {
    /// Starts noting milestones. Someone must then [take](Self::take_milestones) them.
    pub fn start_noting_milestones(&mut self) {
        self.milestones.get_or_insert_default();
    }

    /// The milestones passed since the last call, oldest first.
    pub fn take_milestones(&mut self) -> impl Iterator<Item = Milestone> {
        self.milestones.iter_mut().flat_map(|milestones| milestones.drain(..))
    }

    /// Notes a milestone, if any are being noted.
    #[inline(always)]
    pub fn note(&mut self, milestone: impl FnOnce() -> Milestone) {
        if let Some(milestones) = &mut self.milestones {
            milestones.push(milestone());
        }
    }

    #[inline(always)]
    pub(crate) fn note_command(&mut self, message: MessageTag, user_pointer: u64) {
        self.note(|| Milestone::Command { message: message.get(), user_pointer });
    }

    #[inline(always)]
    pub(crate) fn note_served(&mut self, request: &Request, how: &Reception<Option<Response>>) {
        if let Reception::Done(Some(response)) = how {
            self.note(|| Milestone::Served {
                message: request.message.get(),
                from: request.source,
                bytes: response.accepted_bytes.into(),
                writes: request.kind.writes(),
                is_last: request.is_last(),
                code: response.code,
            });
        }
    }
}
