//! In the switch and in software, collectives give what the reference does.

use std::time::Duration;

use huygens::{
    Collective, Complex, ElementType, ErrorKind, Group, JoinOptions, Offloading,
    OperationKind as Kind, Rank, Reduction, Support,
};
use huygens_sim_testkit::PacketKind;

use super::reference::{Case, Element};
use super::{BOTH_WAYS, Job};

const NODES: usize = 17;

/// Posts on all groups before it waits on any. Returns how many of them offloaded it.
pub(super) fn check<T: Element>(groups: &mut [Group], case: Case, skips_fill_in: bool) -> usize {
    let (mut posted, mut offloaded) = (Vec::new(), 0);
    for group in groups {
        let case = Case { members: group.members().addresses().len(), ..case };
        let support =
            group.support(case.kind, case.reduction, ElementType::of::<T>(), case.input_count());
        if skips_fill_in && support == Support::FilledIn && group.switch_bytes() > 0 {
            continue;
        }
        let (expected, outcome) =
            (case.expected::<T>(group.rank()), group.post(&case.collective::<T>(group.rank())));
        assert_eq!(support == Support::Absent, expected.is_none(), "{case:?}");
        offloaded += usize::from(support == Support::Native);
        match expected {
            Some(expected) => posted.push((group, outcome.unwrap(), expected)),
            None => assert_eq!(outcome.unwrap_err().kind(), ErrorKind::InvalidInput),
        }
    }
    for (group, id, expected) in posted {
        let completion = group.wait(Duration::from_secs(1)).unwrap().unwrap();
        let output = completion.result.unwrap().to_vec::<T>().unwrap_or_default();
        let switch_bytes = group.switch_bytes();
        assert_eq!(
            (completion.id, output),
            (id, expected),
            "{case:?}, {switch_bytes} in the switch"
        );
    }
    offloaded
}

#[test]
fn offloaded_and_software_agree_for_all_operations_types_and_sizes_in_overlapping_groups() {
    let job = Job::new(1, NODES);
    for size in 1..=NODES {
        // The third has another root, and shares one member or more with the others.
        let lists = [0..size, 0..size, size - 1..(size + 2).min(NODES)];
        let ways = [Offloading::Required, Offloading::Never, BOTH_WAYS[size % 2]];
        let lists = lists.map(|places| job.members(places));
        let offloaded = job.run(move |node, place| {
            let own =
                lists.iter().zip(ways).filter(|(it, _)| it.rank_of(&node.address()).is_some());
            let join =
                |(members, way)| node.start_join(members, JoinOptions::default().offloading(way));
            let joinings = own.map(join).map(Result::unwrap).collect::<Vec<_>>();
            let mut groups = joinings.into_iter().map(|it| it.wait().unwrap()).collect::<Vec<_>>();
            if place % 2 == 1 {
                groups.reverse();
            }
            let checks = [
                check::<i8>,
                check::<u8>,
                check::<i16>,
                check::<u16>,
                check::<i32>,
                check::<u32>,
                check::<i64>,
                check::<u64>,
                check::<u128>,
                check::<f32>,
                check::<f64>,
                check::<Complex<f32>>,
                check::<Complex<f64>>,
            ];
            assert_eq!(checks.len(), ElementType::ALL.len());
            let cases =
                checks.into_iter().flat_map(|check| Case::kinds().map(move |it| (check, it)));
            let offloaded = cases.zip(size as u64..).map(|((check, (kind, reduction)), seed)| {
                let count = 1 + seed as usize % 7;
                // What a group with a tree fills in, its twin without one does too. A sample will do.
                let skips_fill_in = !seed.is_multiple_of(11);
                check(&mut groups, Case { kind, reduction, members: 0, count, seed }, skips_fill_in)
            });
            let offloaded: usize = offloaded.sum();
            for group in groups {
                group.leave().unwrap();
            }
            offloaded
        });
        // Barrier and broadcast of 13 types; to one and to all, 27 bitwise and 7 other reductions.
        assert!(offloaded[0] >= 2 * 13 + 2 * (27 + 7), "{offloaded:?}");
    }
}

#[test]
fn sizes_on_both_sides_of_each_change_of_method_agree_too() {
    for nodes in [2, 5, 8] {
        Job::new(2, nodes).run_in_group(Offloading::Required, move |_, group| {
            let groups = &mut [group];
            let sums = Case::kinds().filter(|(_, it)| it.is_none_or(|it| it == Reduction::Sum));
            for ((kind, reduction), seed) in sums.zip(0..) {
                for count in [4, 5, 32, 33, 512 * nodes - 1, 512 * nodes + 3] {
                    check::<u64>(groups, Case { kind, reduction, members: 0, count, seed }, false);
                }
            }
            let mut nothing = [0_u8; 0];
            groups[0].allreduce(&mut nothing, Reduction::Product).unwrap();
            assert_eq!(groups[0].all_to_all(&nothing).unwrap(), nothing);
        });
    }
}

#[test]
fn the_blocking_reductions_leave_each_member_its_own_part() {
    for offloading in BOTH_WAYS {
        Job::new(4, 3).run_in_group(offloading, |_, mut group| {
            let (rank, root) = (group.rank(), huygens::Rank(1));
            let own = [1, 10, 100].map(|unit| unit * (rank.0 as u64 + 1));
            let sums = [6, 60, 600];
            assert_eq!(group.reduce_scatter(&own, Reduction::Sum).unwrap(), [sums[rank.0]]);

            let mut values = own;
            group.reduce(&mut values, Reduction::Sum, root).unwrap();
            assert_eq!(values, if rank == root { sums } else { own });
            group.leave().unwrap();
        });
    }
}

#[test]
fn what_is_native_crosses_the_switch_as_reduction_packets_and_nothing_else_does() {
    for offloading in BOTH_WAYS {
        let job = Job::new(3, 6);
        let mut groups = job.run_in_group(offloading, |_, group| group);
        job.cluster.start_trace();
        for group in &mut groups {
            group.post(&Collective::allreduce(&[2.5], Reduction::Sum)).unwrap();
        }
        while groups.iter().any(|group| group.in_flight() > 0) {
            for group in &mut groups {
                group.poll().unwrap();
            }
        }
        let trace = job.cluster.take_trace();
        let requests = trace.iter().filter(|it| it.kind() != PacketKind::Response);
        let mut is_reduction =
            requests.map(|it| it.is_restricted() && it.payload().len() == 49 && it.is_multicast());
        let expected = offloading == Offloading::Required;
        assert!(trace.len() > 10 && is_reduction.all(|it| it == expected), "{trace:?}");
    }
}

#[test]
fn many_in_flight_outlast_the_sequence_numbers() {
    for offloading in BOTH_WAYS {
        let job = Job::new(4, 3);
        let members = job.everyone();
        job.run(move |node, _| {
            let options =
                JoinOptions::default().offloading(offloading).in_flight(5).switch_bytes(64);
            let mut group = node.join(&members, options).unwrap();
            let (mut posted, mut completed) = (0_u64, 0);
            while completed < 2200 {
                let next = Collective::allreduce(&[posted], Reduction::Sum).with_context(posted);
                match (posted < 2200).then(|| group.post(&next)) {
                    Some(Ok(_)) => posted += 1,
                    full => {
                        assert!(full.is_none() || posted - completed == 5, "{full:?}");
                        let done = group.wait(Duration::from_secs(1)).unwrap().unwrap();
                        assert_eq!(done.result.unwrap().to_vec(), Some(vec![3 * done.context]));
                        completed += 1;
                    }
                }
            }
        });
    }
}

#[test]
fn partial_results_after_a_timeout_are_completed_by_the_root() {
    // How late each leaf is, in milliseconds, and how many packets the root's NIC then gets.
    for (lateness, packets) in [([0, 0, 1, 2], 1), ([0, 0, 0, 50], 2), ([0, 0, 50, 90], 3)] {
        let received = Job::new(5, 5).run_in_group(Offloading::Required, move |node, mut group| {
            let Rank(rank) = group.rank();
            let puts = || node.telemetry().unwrap()[huygens_cassini::csr::telemetry::PUTS.name];
            let before = puts();
            node.sleep(Duration::from_millis(rank.checked_sub(1).map_or(0, |leaf| lateness[leaf])));
            let mut values = [1_i64 << rank, -1];
            group.allreduce(&mut values, Reduction::Sum).unwrap();
            assert_eq!(values, [31, -5]);
            puts() - before
        });
        assert_eq!(received[0], packets, "{lateness:?}");
    }
}

#[test]
fn nobody_passes_a_barrier_before_the_last_has_come_however_late() {
    for (offloading, last) in BOTH_WAYS.into_iter().flat_map(|it| [(it, 0), (it, 3)]) {
        let times = Job::new(6, 5).run_in_group(offloading, move |node, mut group| {
            if group.rank() == Rank(last) {
                node.sleep(Duration::from_secs(60));
            }
            group.barrier().unwrap();
            node.elapsed().as_secs()
        });
        assert_eq!(times, [60; 5]);
    }
}

#[test]
fn both_ways_treat_nans_and_zeros_alike() {
    for offloading in BOTH_WAYS {
        Job::new(7, 3).run_in_group(offloading, |_, mut group| {
            let inputs = [[f64::NAN, 0.0, 1.0], [2.0, -0.0, f64::NAN], [3.0, 0.0, f64::NAN]];
            for (reduction, expected) in
                [(Reduction::Min, [2.0, -0.0, 1.0]), (Reduction::Max, [3.0, 0.0, 1.0])]
            {
                let mut values = inputs[group.rank().0];
                group.allreduce(&mut values, reduction).unwrap();
                assert_eq!(values.map(f64::to_bits), expected.map(f64::to_bits));
            }
            assert_eq!(group.support(Kind::Put, None, ElementType::U8, 1), Support::Absent);
        });
    }
}
