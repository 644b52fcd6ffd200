//! The kit itself: tasks, cuts, restarts and the links' speed.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use huygens::{Access, Atomic, ErrorKind, Operation, Platform};
use huygens_sim_testkit::{Cluster, Faults, Links, Machine, Node, Stage};

use crate::{EVERY_RIGHT, pattern};

const MICROSECOND: Duration = Duration::from_micros(1);

fn start<const NODES: usize>(seed: u64, machine: &Machine) -> ([Node; NODES], Cluster) {
    let mut cluster = Cluster::new(seed);
    ([(); NODES].map(|()| cluster.start(machine).unwrap()), cluster)
}

#[test]
fn tasks_block_side_by_side_in_an_order_that_the_seed_fixes() {
    let tickets = |seed| {
        let ([target, clients @ ..], cluster) = start::<5>(seed, &Machine::default());
        let counter = target.allocate(8, EVERY_RIGHT).unwrap();
        let descriptor = counter.descriptor();
        let tasks = clients.map(|client| {
            client.spawn(move |client| {
                let remote = client.connect(&descriptor).unwrap();
                let mut endpoint = client.endpoint().unwrap();
                [(); 10].map(|()| endpoint.fetch_atomic(Atomic::Sum(1_u64), remote.at(0)).unwrap())
            })
        });
        let tickets = tasks.map(|task| task.join().unwrap());
        assert!(cluster.elapsed() < 21 * MICROSECOND, "ten round trips, and not forty");
        tickets
    };
    assert!(tickets(1).into_iter().flatten().collect::<BTreeSet<_>>().into_iter().eq(0..40));
    assert_eq!(tickets(1), tickets(1));
    assert_ne!(tickets(1), tickets(2));
}

#[test]
fn a_cut_ends_the_nodes_tasks_and_objects_and_a_restart_has_new_keys() {
    let ([client, server], cluster) = start(0, &Machine::default());
    let region = server.allocate(8, EVERY_RIGHT).unwrap();
    let remote = client.connect(&region.descriptor()).unwrap();
    let ticks = Rc::new(Cell::new(0));
    let counted = Rc::clone(&ticks);
    let task = server.spawn(move |server| {
        loop {
            counted.set(counted.get() + 1);
            server.sleep(2 * MICROSECOND);
        }
    });
    cluster.run_for(5 * MICROSECOND);
    server.cut_power();
    assert_eq!(Rc::strong_count(&ticks), 1, "the task's stack was unwound");
    assert_eq!((task.join(), ticks.get()), (None::<()>, 3));
    assert!(region.load_u64(0).unwrap_err().to_string().contains("lost its power"));

    let mut endpoint = client.endpoint().unwrap();
    assert_eq!(endpoint.atomic_write(1, remote.at(0)).unwrap_err().kind(), ErrorKind::Unreachable);
    let server = server.restart().unwrap();
    drop(region);
    assert_eq!(endpoint.atomic_write(1, remote.at(0)).unwrap_err().kind(), ErrorKind::UnknownKey);
    let region = server.allocate(8, EVERY_RIGHT).unwrap();
    endpoint.atomic_write(7, client.connect(&region.descriptor()).unwrap().at(0)).unwrap();
    assert_eq!(region.load_u64(0).unwrap(), 7);
}

#[test]
fn tasks_that_make_and_close_regions_take_turns_while_the_nic_keeps_one_waiting() {
    let ([node], cluster) = start(0, &Machine::default());
    let regions = [(); 2].map(|()| node.allocate(8, Access::VOLATILE).unwrap());
    cluster.set_faults(&Faults::none().overflow(Duration::ZERO..50 * MICROSECOND));
    let closing = regions.map(|region| node.spawn(move |_| drop(region)));
    let making = [(); 2].map(|()| node.spawn(|node| drop(node.allocate(8, Access::VOLATILE))));
    cluster.run_for(MICROSECOND);
    for task in &closing {
        assert!(!task.has_ended(), "one waits for the NIC, and the other for it");
    }
    for task in closing.into_iter().chain(making) {
        assert_eq!(task.join(), Some(()));
    }
}

#[test]
fn a_task_can_cut_its_own_power() {
    let ([node], _cluster) = start(0, &Machine::default());
    let task = node.spawn(|node| {
        node.cut_power();
        node.sleep(MICROSECOND);
    });
    assert_eq!(task.join(), None);
}

#[test]
fn a_tasks_panic_fails_the_test() {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let ([one, other], cluster) = start(0, &Machine::default());
        let region = other.allocate(8, EVERY_RIGHT).unwrap();
        let remote = one.connect(&region.descriptor()).unwrap();
        other.spawn(|other| other.sleep(Duration::from_secs(1)));
        one.spawn(move |one| {
            let mut endpoint = one.endpoint().unwrap();
            endpoint.post(Operation::atomic_write(1, remote.at(0))).unwrap();
            panic!("on purpose");
        });
        cluster.run_for(MICROSECOND);
    }));
    assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"on purpose"));
}

#[test]
fn a_cut_link_loses_packets_until_it_is_restored() {
    let ([client, server], _cluster) = start(0, &Machine::default());
    let region = server.allocate(8, EVERY_RIGHT).unwrap();
    let remote = client.connect(&region.descriptor()).unwrap();
    let mut endpoint = client.endpoint().unwrap();
    endpoint.post(Operation::atomic_write(1, remote.at(0))).unwrap();
    server.cut_link();
    let completion = endpoint.wait(Duration::from_secs(60)).unwrap().unwrap();
    assert_eq!(completion.result.unwrap_err().kind(), ErrorKind::Unreachable);
    assert_eq!(region.load_u64(0).unwrap(), 0);
    server.restore_link();
    endpoint.atomic_write(2, remote.at(0)).unwrap();
    assert_eq!(region.load_u64(0).unwrap(), 2);
}

#[test]
fn links_have_a_latency_and_a_bandwidth() {
    let ([client, server], cluster) = start(0, &Machine::default());
    let region = server.allocate(1_000_000, EVERY_RIGHT).unwrap();
    let remote = client.connect(&region.descriptor()).unwrap();
    let source = client.allocate(1_000_000, Access::NONE).unwrap();
    let mut endpoint = client.endpoint().unwrap();
    let mut time_put = |links, bytes| {
        cluster.set_links(links);
        let start = cluster.elapsed();
        endpoint.put(source.slice(..bytes), remote.at(0)).unwrap();
        cluster.elapsed().saturating_sub(start).as_micros()
    };
    let mut links = Links::default();
    (links.latency, links.jitter) = (10 * MICROSECOND, Duration::ZERO);
    assert_eq!(time_put(links, 8), 20);
    links.bytes_per_second = NonZeroU64::new(1_000_000_000);
    let with_headers = 1020..1100;
    assert!(with_headers.contains(&time_put(links, 1_000_000)));
}

#[test]
fn the_timeline_says_which_write_was_lost_and_where() {
    let lost_at = |platform, wait| {
        let mut stages = BTreeSet::new();
        for seed in 0..20 {
            let machine = Machine::default().platform(platform).posting_delay(20 * MICROSECOND);
            let ([client, server], cluster) = start(seed, &machine);
            let memory = server.create_persistent("data", 4096).unwrap();
            let region = server.register_persistent(&memory, Access::all()).unwrap();
            let remote = client.connect(&region.descriptor()).unwrap();
            let mut endpoint = client.endpoint().unwrap();
            drop(endpoint.run(Operation::inject(&pattern(200), remote.at(8))).unwrap());
            cluster.run_for(wait);
            let losses = server.cut_power();
            let is_whole = server.persistent_bytes("data").unwrap()[8..208] == pattern(200);
            assert_eq!(is_whole, losses.is_empty());
            for loss in losses {
                assert!(loss.write.is_some() && loss.range.start >= 8 && loss.range.end <= 208);
                assert!(cluster.timeline().contains(&format!("node 2  LOST {loss}\n")));
                stages.insert(loss.stage);
            }
        }
        Vec::from_iter(stages)
    };
    assert_eq!(lost_at(Platform::Steered, Duration::ZERO), [Stage::Posted]);
    assert_eq!(lost_at(Platform::Steered, 20 * MICROSECOND), []);
    assert_eq!(lost_at(Platform::Cached, 20 * MICROSECOND), [Stage::CpuCache]);
    assert_eq!(lost_at(Platform::File, 20 * MICROSECOND), [Stage::Memory]);
}
