//! A peer that is killed or stopped while transfers run to it and from it.

use std::io::{Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use huygens::{
    Access, Atomic, DomainBuilder, Endpoint, ErrorKind, Operation, RegionDescriptor, Registration,
    RemoteKey,
};
use nix::sys::signal::Signal;

use super::Fabric;
use crate::child::{Child, PATIENCE};

const PEER_TIMEOUT: Duration = Duration::from_secs(2);
/// Far more than a link holds, so that each transfer is cut in the middle.
const BYTES: usize = 16 << 20;

pub(super) fn a_killed_peer_harms_only_its_own_operations(fabric: &Fabric) {
    lose_a_peer(fabric, Signal::SIGKILL);
}

pub(super) fn a_stopped_peer_harms_only_its_own_operations(fabric: &Fabric) {
    lose_a_peer(fabric, Signal::SIGSTOP);
}

/// Every life of it has the same node id and key. It writes to `other` without end.
fn start_victim(settings: &DomainBuilder, other: &RegionDescriptor) -> (Child, RegionDescriptor) {
    let mut child = Child::fork(|socket| {
        let domain = settings.open().unwrap();
        let how = Registration::new(Access::VOLATILE).key(RemoteKey(7));
        let region = domain.allocate(BYTES, how).unwrap();
        let (remote, mut endpoint) = (domain.connect(other).unwrap(), domain.endpoint().unwrap());
        endpoint.put(&region, remote.at(8)).unwrap();
        writeln!(socket, "{}", region.descriptor()).unwrap();
        socket.set_nonblocking(true).unwrap();
        while socket.read(&mut [0]).is_err() {
            endpoint.put(&region, remote.at(8)).unwrap();
        }
    });
    let descriptor = child.read_line().parse().unwrap();
    (child, descriptor)
}

fn lose_a_peer(fabric: &Fabric, signal: Signal) {
    let (_bystander, bystanders) = Child::target(&fabric.settings(), BYTES + 8, |_| {});
    let victims_settings = fabric.settings_with("node = 7");
    let (victim, first_life) = start_victim(&victims_settings, &bystanders);
    let domain = fabric.settings().peer_timeout(PEER_TIMEOUT).open().unwrap();
    let [lost, healthy] = [first_life, bystanders].map(|region| domain.connect(&region).unwrap());
    let [mut to_lost, mut to_healthy] = [(); 2].map(|()| domain.endpoint().unwrap());
    let source = domain.register(vec![1; BYTES], Access::NONE).unwrap();
    for _ in 0..16 {
        to_lost.post(Operation::put(&source, lost.at(0))).unwrap();
    }
    to_lost.wait(PATIENCE).unwrap().unwrap().result.unwrap();

    victim.signal(signal);
    let start = Instant::now();
    let (mut clock, mut added, mut failures) = (RunningTime::default(), 0, Vec::new());
    while to_lost.in_flight() > 0 {
        if let Some(Err(error)) = to_lost.poll().unwrap().map(|completion| completion.result) {
            failures.push((error.kind(), clock.elapsed));
        }
        if to_healthy.in_flight() == 0 {
            to_healthy.post(Operation::atomic(Atomic::Sum(1_u64), healthy.at(0))).unwrap();
        }
        added += completed(&mut to_healthy);
        clock.pause();
    }
    let &(_, longest) = failures.last().unwrap();
    println!(
        "{} puts failed within {:.2?}, beside {added} other operations",
        failures.len(),
        start.elapsed()
    );
    assert!(failures.iter().all(|&(kind, _)| kind == ErrorKind::Unreachable), "{failures:?}");
    assert!(longest <= PEER_TIMEOUT && added > 0);
    added += to_healthy.in_flight() as u64;
    to_healthy.wait_until_idle().unwrap();
    assert_eq!(to_lost.fetch_atomic(Atomic::Sum(0_u64), healthy.at(0)).unwrap(), added);

    drop(victim);
    let (_restarted, second_life) = start_victim(&victims_settings, &bystanders);
    let identity = |life: RegionDescriptor| (life.address().node(), life.key());
    assert_eq!(identity(first_life), identity(second_life));
    let found = domain.connect(&second_life).unwrap();
    to_lost.atomic_write(1, found.at(0)).unwrap();
    for stale in [lost, domain.connect(&first_life).unwrap()] {
        assert_eq!(to_lost.atomic_write(2, stale.at(0)).unwrap_err().kind(), ErrorKind::UnknownKey);
    }
    assert_eq!(to_lost.fetch_atomic(Atomic::Sum(0_u64), found.at(0)).unwrap(), 1);
}

fn completed(endpoint: &mut Endpoint) -> u64 {
    endpoint.poll().unwrap().map(|completion| completion.result.unwrap()).into_iter().count() as u64
}

/// Time without the spells in which a loaded machine did not run this thread.
struct RunningTime {
    elapsed: Duration,
    last: Instant,
}

impl Default for RunningTime {
    fn default() -> Self {
        Self { elapsed: Duration::ZERO, last: Instant::now() }
    }
}

impl RunningTime {
    fn pause(&mut self) {
        thread::sleep(Duration::from_micros(200));
        let last = std::mem::replace(&mut self.last, Instant::now());
        self.elapsed += (self.last - last).min(Duration::from_millis(1));
        assert!(self.elapsed < PATIENCE);
    }
}
