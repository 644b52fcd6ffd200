//! Collectives over a fabric that loses, reorders and duplicates packets.

use std::time::Duration;

use huygens::{JoinOptions, Reduction};
use huygens_sim_testkit::Faults;

use super::agreement::check;
use super::reference::Case;
use super::{BOTH_WAYS, Job};

/// Long enough that chance never loses all the resends.
const PEER_TIMEOUT: Duration = Duration::from_secs(2);

#[test]
fn results_are_exact_with_loss_reordering_and_duplication() {
    let seeds = if std::env::var_os("HUYGENS_SOAK").is_some() { 1000 } else { 20 };
    for seed in 0..seeds {
        let job = Job::with_peer_timeout(seed, 2 + seed as usize % 5, PEER_TIMEOUT);
        job.cluster.set_faults(&Faults::none().loss(0.05).reordering(0.05).duplication(0.05));
        let members = job.everyone();
        job.run(move |node, _| {
            let join = |way| node.join(&members, JoinOptions::default().offloading(way));
            let mut groups = BOTH_WAYS.map(|way| join(way).unwrap());
            let sums = Case::kinds().filter(|(_, it)| it.is_none_or(|it| it == Reduction::Sum));
            for (kind, reduction) in sums {
                // One packet, all of the tree, and a rendezvous.
                for count in [1, 32, 1100] {
                    let case = Case { kind, reduction, members: 0, count, seed };
                    check::<u64>(&mut groups, case, true);
                }
            }
            for group in groups {
                group.leave().unwrap();
            }
        });
        let hit = job.cluster.fault_counts();
        assert!(hit.lost > 0 && hit.reordered > 0 && hit.duplicated > 0, "seed {seed}: {hit:?}");
    }
}
