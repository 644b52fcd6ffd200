//! Collectives, in the switch if both sides have one and filled in if not.

use std::thread;
use std::time::Duration;

use huygens::{JoinOptions, Members, OperationKind, Rank, Reduction, Support};

use crate::rig::{PATIENCE, Pair, pattern};

crate::cases![collectives_give_the_same_with_or_without_a_switch];

fn collectives_give_the_same_with_or_without_a_switch(pair: &Pair) {
    let mut domains = vec![&pair.initiator, &pair.target];
    domains.dedup_by_key(|domain| domain.address());
    let (members, size) =
        (Members::new(domains.iter().map(|it| it.address())).unwrap(), domains.len());
    let has_switch = domains.iter().all(|it| it.support(OperationKind::Barrier) == Support::Native);
    let options = JoinOptions::default().timeout(PATIENCE);
    thread::scope(|scope| {
        for domain in domains {
            scope.spawn(|| {
                let mut group = domain.join(&members, options).unwrap();
                let Rank(rank) = group.rank();
                assert_eq!(group.switch_bytes() > 0, has_switch);
                // Long enough for the other to fall asleep.
                thread::sleep(Duration::from_millis(2 * rank as u64));
                let mut values = [rank as u64 + 1; 9];
                group.allreduce(&mut values, Reduction::Sum).unwrap();
                assert_eq!(values, [(1..=size as u64).sum::<u64>(); 9]);
                let all = (0..size).flat_map(|rank| pattern(20_000, rank)).collect::<Vec<_>>();
                assert!(group.allgather(&pattern(20_000, rank)).unwrap() == all);
                group.barrier().unwrap();
                group.leave().unwrap();
            });
        }
    });
}
