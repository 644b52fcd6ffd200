//! Collectives: in the switch where it can do them, and otherwise over messages.

mod blocking;
mod element;
mod engine;
mod failure;
mod group;
mod join;
mod members;
mod offload;
mod plan;
mod request;
mod run;
mod seat;
mod tree_port;
mod watch;
mod wire;

pub use element::{ElementType, Reduction};
pub(crate) use engine::GroupBook;
pub use group::{CollectiveCompletion, CollectiveId, Group};
pub use join::{JoinOptions, Joining, Offloading};
pub use members::Members;
pub use request::{Collective, Elements, Rank};

use crate::{Domain, OperationKind, Support};

impl Domain {
    /// How this device does a collective, which has a `reduction` if it is one of the three that
    /// reduce. What is native is so only for a group that gets [room](Group::support) in the switch.
    pub fn collective_support(
        &self,
        kind: OperationKind,
        reduction: Option<Reduction>,
        element: ElementType,
    ) -> Support {
        let is_sound = match reduction {
            Some(it) => kind.reduces() && it.applies_to(element),
            None => kind.is_collective() && !kind.reduces(),
        };
        let has_switch = self.0.host.network.manager().is_some();
        match request::switch_opcode(kind, reduction, element) {
            _ if !is_sound => Support::Absent,
            Some(_) if has_switch => Support::Native,
            _ => Support::FilledIn,
        }
    }
}
