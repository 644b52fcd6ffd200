//! Members that die, leave, stall or disagree give the others an error.

use std::time::Duration;

use huygens::{Collective, ErrorKind, JoinOptions, Offloading, Rank, Reduction};
use huygens_sim_testkit::Faults;

use super::{BOTH_WAYS, Job};

const NODES: usize = 7;
/// The peer timeout, and some time for the news to spread.
const SOON: Duration = Duration::from_secs(1);

#[test]
fn a_member_that_dies_at_any_moment_gives_all_others_an_error() {
    for seed in 0..28 {
        let (job, victim) = (Job::new(seed, NODES), seed as usize % NODES);
        let (members, offloading) = (job.everyone(), BOTH_WAYS[seed as usize % 2]);
        let tasks = job.spawn(move |node, _| {
            let collectives = [
                Collective::barrier(),
                Collective::allreduce(&[1_u64; 9], Reduction::Sum),
                Collective::broadcast(&vec![0_u8; 40_000], Rank(2)),
                Collective::all_to_all(&[0_u8; NODES]),
            ];
            let mut group =
                node.join(&members, JoinOptions::default().offloading(offloading)).unwrap();
            let mut outcomes = collectives.iter().cycle().map(|collective| group.run(collective));
            let error = outcomes.find_map(Result::err).unwrap();
            let noticed = node.elapsed();
            assert_eq!(group.barrier().unwrap_err().kind(), error.kind(), "it stays failed");
            (error, noticed)
        });
        job.cluster.run_for(Duration::from_micros(250 + 5 * seed));
        job.nodes[victim].kill();
        for (_, task) in tasks.into_iter().enumerate().filter(|&(place, _)| place != victim) {
            let (error, noticed) = task.join().unwrap();
            assert!(
                error.kind() == ErrorKind::Unreachable && noticed < SOON,
                "{error} at {noticed:?}"
            );
        }
    }
}

#[test]
fn a_member_that_leaves_early_is_named_and_the_rest_can_join_without_it() {
    for (offloading, leaver) in BOTH_WAYS.into_iter().flat_map(|it| [(it, 0), (it, 4)]) {
        let job = Job::new(1, NODES);
        let rest = job.members((0..NODES).filter(|&place| place != leaver));
        job.run_in_group(offloading, move |node, mut group| {
            group.barrier().unwrap();
            if group.rank() != Rank(leaver) {
                let error = group.barrier().unwrap_err();
                assert!(error.to_string().contains(&format!("rank {leaver} (node")), "{error}");
                assert!(node.elapsed() < Duration::from_secs(2));
                let mut smaller = node.join(&rest, JoinOptions::default()).unwrap();
                assert_eq!(smaller.allgather(&[7_u8]).unwrap(), [7; NODES - 1]);
            }
        });
    }
}

#[test]
fn a_member_that_died_before_joining_fails_the_join() {
    let mut job = Job::new(2, NODES);
    let members = job.everyone();
    job.nodes.remove(3).kill();
    job.run(move |node, _| {
        let error = node.join(&members, JoinOptions::default()).unwrap_err();
        assert!(error.kind() == ErrorKind::Unreachable && node.elapsed() < SOON, "{error}");
    });
}

#[test]
fn a_member_that_lives_and_takes_no_part_is_waited_for_until_the_timeout() {
    for offloading in BOTH_WAYS {
        let job = Job::new(3, 3);
        let members = job.everyone();
        job.run(move |node, place| {
            let options = JoinOptions::default().offloading(offloading);
            let mut group = node.join(&members, options.timeout(Duration::from_secs(30))).unwrap();
            if place == 1 {
                node.sleep(Duration::from_secs(40));
            } else {
                assert_eq!(group.barrier().unwrap_err().kind(), ErrorKind::TimedOut);
                assert_eq!(node.elapsed().as_secs(), 30);
            }
        });
    }
}

#[test]
fn members_that_post_different_reductions_get_no_result() {
    for offloading in BOTH_WAYS {
        Job::new(4, 4).run_in_group(offloading, |node, mut group| {
            let reduction = if group.rank() == Rank(2) { Reduction::Max } else { Reduction::Sum };
            let error = group.allreduce(&mut [1_i64], reduction).unwrap_err();
            assert!(error.to_string().contains("different collectives"), "{error}");
            node.sleep(Duration::from_secs(1));
        });
    }
}

#[test]
fn a_member_whose_offloaded_collective_differs_from_rank_0s_gets_no_result_and_fails_the_group() {
    let sum = |values: &[u64]| Collective::allreduce(values, Reduction::Sum);
    let pairs = [
        [sum(&[1, 2]), sum(&[1])],
        [sum(&[1]), sum(&[1; 5])],
        [sum(&[1]), Collective::allreduce(&[1_i64], Reduction::Sum)],
        [1, 2].map(|root| Collective::broadcast(&[7_u8], Rank(root))),
    ];
    for (pair, odd_one) in pairs.iter().flat_map(|pair| (0..4).map(move |rank| (pair, rank))) {
        let pair = pair.clone();
        Job::new(5, 4).run_in_group(Offloading::Required, move |node, mut group| {
            let is_odd = |rank| rank == odd_one;
            let Rank(rank) = group.rank();
            let outcome = group.run(&pair[usize::from(is_odd(rank))]);
            assert!(outcome.is_err() || is_odd(rank) == is_odd(0), "{pair:?}: {outcome:?}");
            let error = group.barrier().unwrap_err();
            assert!(error.to_string().contains("different collectives"), "{error}");
            node.sleep(SOON);
        });
    }
}

#[test]
fn what_is_sent_to_groups_that_have_ended_holds_up_no_later_one() {
    let job = Job::new(6, 2);
    let members = job.everyone();
    job.run(move |node, place| {
        let options = JoinOptions::default().offloading(Offloading::Never).timeout(SOON);
        let mut lasting = node.join(&members, options).unwrap();
        let large = Collective::broadcast(&vec![1_u8; 9000], Rank(0));
        // More sends than the queue has room for.
        for _ in 0..5 {
            let mut group = node.join(&members, options.in_flight(240)).unwrap();
            for _ in 0..240 * (1 - place) {
                group.post(&large).unwrap();
            }
            lasting.barrier().unwrap();
        }
        lasting.run(&large).unwrap();
    });
}

#[test]
fn a_member_whose_own_device_fails_is_told_soon() {
    let faults = [Faults::vanish_after, Faults::reset_after];
    for (offloading, fault) in BOTH_WAYS.into_iter().zip(faults) {
        let job = Job::new(7, 2);
        let mut groups = job.run_in_group(offloading, |_, group| group);
        groups[1].post(&Collective::barrier()).unwrap();
        let faults = fault(Faults::none(), Duration::from_millis(1));
        job.cluster.set_faults_of(job.nodes[1].id(), &faults);
        let completion = groups[1].wait(SOON).unwrap().expect("it should have ended");
        assert_eq!(completion.result.unwrap_err().kind(), ErrorKind::Device);
    }
}
