//! Reservations, and what is refused.

use std::time::Duration;

use huygens::{Collective, ErrorKind, JoinOptions, Members, Offloading, Rank, Reduction};

use super::Job;

#[test]
fn switch_buffer_that_one_member_lacks_fails_on_all_or_falls_back() {
    let job = Job::new(1, 4);
    let (members, root_alone) = (job.everyone(), job.members([0]));
    job.run(move |node, place| {
        let required = JoinOptions::default().offloading(Offloading::Required).in_flight(1);
        // All but 32 of the root's 4096 bytes.
        let sizes = [[224].as_slice(), &[256; 15]].concat().into_iter().filter(|_| place == 0);
        let hog = |bytes| node.join(&root_alone, required.switch_bytes(bytes)).unwrap();
        let mut hogs = sizes.map(hog).collect::<Vec<_>>();

        let error = node.join(&members, required.switch_bytes(33)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
        let mut in_software = node.join(&members, JoinOptions::default()).unwrap();
        let mut small = node.join(&members, required.switch_bytes(32)).unwrap();
        hogs.pop();
        let mut large = node.join(&members, required).unwrap();
        for (group, bytes) in [(&mut in_software, 0), (&mut small, 32), (&mut large, 256)] {
            let mut values = [1_u64; 8];
            group.allreduce(&mut values, Reduction::Sum).unwrap();
            assert_eq!((group.switch_bytes(), values), (bytes, [4; 8]));
        }
    });
}

#[test]
fn collectives_in_flight_that_one_member_lacks_fail_on_all() {
    let job = Job::new(2, 5);
    let (members, one_alone) = (job.everyone(), job.members([3]));
    job.run(move |node, place| {
        let holding = |in_flight| JoinOptions::default().in_flight(in_flight);
        let _hog = (place == 3).then(|| node.join(&one_alone, holding(250)).unwrap());
        let error = node.join(&members, holding(7)).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Exhausted && error.to_string().contains("rank 3"),
            "{error}"
        );
        node.join(&members, holding(6)).unwrap().barrier().unwrap();
    });
}

#[test]
fn members_may_join_far_apart_and_again_and_again() {
    let job = Job::new(3, 5);
    let members = job.everyone();
    job.run(move |node, place| {
        // More often than the switch has room for, if leaving freed nothing.
        for round in 0..20 {
            node.sleep(Duration::from_micros(((place * 7 + round) % 5 * 300) as u64));
            let options = JoinOptions::default().offloading(Offloading::Required).in_flight(100);
            let mut group = node.join(&members, options).unwrap();
            let mut value = [round as u64 + place as u64];
            group.broadcast(&mut value, Rank(4)).unwrap();
            assert_eq!(
                group.gather(&value, Rank(0)).unwrap().len(),
                if place == 0 { 5 } else { 0 }
            );
            assert_eq!(value, [round as u64 + 4]);
            group.leave().unwrap();
        }
    });
}

#[test]
fn what_is_not_valid_is_refused_and_harms_nothing() {
    let job = Job::new(4, 3);
    let (members, first_two) = (job.everyone(), job.members(0..2));
    assert!(Members::new([]).is_err() && Members::new([job.nodes[0].address(); 2]).is_err());
    let outsider = job.nodes[2].start_join(&first_two, JoinOptions::default()).unwrap_err();
    assert!(outsider.to_string().contains("not among"), "{outsider}");
    job.run(move |node, place| {
        let differing = node.join(&members, JoinOptions::default().in_flight(1 + place / 2));
        assert!(differing.unwrap_err().to_string().contains("options differ"));
        let mut group = node.join(&members, JoinOptions::default()).unwrap();
        for collective in [
            Collective::broadcast(&[1_u8], Rank(3)),
            Collective::scatter(&[1_u8; 4], Rank(0)),
            Collective::allreduce(&[1.0_f32], Reduction::BitwiseOr),
        ] {
            assert_eq!(group.post(&collective).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        assert_eq!(group.scatter(&[4_u8, 5, 6], Rank(0)).unwrap(), [4 + place as u8]);
    });
}

#[test]
fn the_tasks_of_one_domain_may_join_and_leave_at_any_time() {
    let job = Job::new(5, 2);
    let tasks = [0, 1, 2].map(|tag| {
        let members = job.everyone();
        job.spawn(move |node, _| {
            for round in 0..8 {
                let mut group = node.join(&members, JoinOptions::default().tag(tag)).unwrap();
                assert_eq!(group.allgather(&[tag]).unwrap(), [tag; 2]);
                group.leave().unwrap();
                node.sleep(Duration::from_micros(40 * tag * round));
            }
        })
    });
    tasks.into_iter().flatten().for_each(|task| task.join().unwrap());
}
