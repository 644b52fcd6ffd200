//! Messages that matched an entry before it was unlinked.
//!
//! libcxi can cancel those that are still arriving, but cannot tell whether there are any. So they
//! get a while to finish, and are then cancelled.

use std::time::Duration;

use huygens_bus::Timestamp;
use huygens_cassini::{BufferId, PortalList};

/// Ample for a message none of whose packets is lost.
const GRACE: Duration = Duration::from_millis(100);

/// The entries of one portal that have been asked about, each with the end of its grace.
#[derive(Debug, Default)]
pub(crate) struct Graces(Vec<((PortalList, BufferId), Timestamp)>);

impl Graces {
    /// Starts the entry's grace if it has none. Once that is over, the entry is forgotten.
    pub(crate) fn is_over(&mut self, entry: (PortalList, BufferId), now: Timestamp) -> bool {
        let Some(index) = self.0.iter().position(|&(known, _)| known == entry) else {
            self.0.push((entry, now + GRACE));
            return false;
        };
        let is_over = now >= self.0[index].1;
        if is_over {
            self.0.swap_remove(index);
        }
        is_over
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_use_of_a_handle_gets_a_whole_grace() {
        let (mut graces, start) = (Graces::default(), Timestamp::after_origin(Duration::ZERO));
        let [first, second] =
            [PortalList::PRIORITY, PortalList::OVERFLOW].map(|list| (list, BufferId::wrapping(1)));
        assert!(!graces.is_over(first, start));
        assert!(!graces.is_over(second, start + GRACE / 2));
        assert!(graces.is_over(first, start + GRACE));
        assert!(!graces.is_over(second, start + GRACE));
        assert!(!graces.is_over(first, start + 3 * GRACE), "the handle's next entry");
    }
}
