//! Forks, kills, stops, and other users. The tests run one at a time, since they fork and count
//! this process's descriptors.

#![expect(unsafe_code, reason = "forks, scribbles, and counts allocations")]
#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod child;
mod robustness;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use child::{Child, PATIENCE, eventually};
use huygens::{
    Access, Address, Atomic, Domain, DomainBuilder, ErrorKind, JoinOptions, Members, Offloading,
    Operation, Reduction, RegionDescriptor, ReturnCode,
};
use libtest_mimic::{Arguments, Trial};
use nix::sys::signal::Signal;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr, connect, recv, setsockopt, socket,
    sockopt,
};
use nix::sys::time::TimeVal;
use nix::unistd::{Uid, geteuid, seteuid};

const SHORT_TIMEOUT: Duration = Duration::from_millis(1250);
const NOBODY: Uid = Uid::from_raw(65534);

fn main() {
    macro_rules! trial {
        ($test:ident) => {
            Trial::test(stringify!($test), || {
                $test(&Domain::builder().device("sim").fabric(format!(
                    "{}-{}",
                    stringify!($test),
                    process::id()
                )));
                Ok(())
            })
        };
    }
    let can_change_user =
        geteuid().is_root() && seteuid(NOBODY).and_then(|()| seteuid(Uid::from_raw(0))).is_ok();
    let mut trials = vec![
        trial!(a_fork_does_no_harm),
        trial!(a_killed_peer_fails_its_operations_and_leaves_nothing_behind),
        trial!(a_peers_death_is_noticed_while_its_child_lives),
        trial!(a_stopped_peer_fails_its_operations_and_is_reachable_afterwards),
        trial!(processes_reduce_in_the_switch_until_one_is_killed),
        trial!(opening_and_closing_leaves_nothing_behind),
        trial!(another_user_cannot_join).with_ignored_flag(!can_change_user),
    ];
    trials.extend(robustness::trials());
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit();
}

/// This process's descriptors, threads and mappings of fabric memory.
fn resources() -> [usize; 3] {
    let entries = |path| fs::read_dir(path).unwrap().count();
    let mappings = fs::read_to_string("/proc/self/maps").unwrap().matches("/memfd:huygens").count();
    // The retry handler's alarm is a thread that starts at the first timeout, and then stays.
    let has_alarm = fs::read_dir("/proc/self/task").unwrap().any(|task| {
        fs::read(task.unwrap().path().join("comm")).is_ok_and(|name| name == b"huygens-worker\n")
    });
    [entries("/proc/self/fd"), entries("/proc/self/task") - usize::from(has_alarm), mappings]
}

/// The abstract name of the socket on which a region's NIC listens, if there is one.
fn socket_name(region: &RegionDescriptor) -> Option<String> {
    let route = region.to_bytes()[16..24].try_into().unwrap();
    let ending = format!("/{:016x}/{}", u64::from_le_bytes(route), region.address().node());
    let sockets = fs::read_to_string("/proc/net/unix").unwrap();
    sockets
        .lines()
        .find(|line| line.ends_with(&ending))
        .map(|line| line.rsplit('@').next().unwrap().into())
}

fn a_fork_does_no_harm(settings: &DomainBuilder) {
    let (initiator, target) = (settings.open().unwrap(), settings.open().unwrap());
    let region = target.allocate(1 << 20, Access::VOLATILE).unwrap();
    let descriptor = region.descriptor();
    let remote = initiator.connect(&descriptor).unwrap();
    let buffer = initiator.allocate(1 << 19, Access::NONE).unwrap();
    let endpoint = initiator.endpoint().unwrap();
    let mut objects = Some((endpoint, buffer, region, initiator, target));
    for round in 0..20 {
        let (endpoint, buffer, ..) = objects.as_mut().unwrap();
        // So that the fork comes while the NICs' threads are at work, and may hold their locks.
        let in_flight = endpoint.post(Operation::put(&*buffer, remote.at(8))).unwrap();
        thread::sleep(Duration::from_micros(150 * round));
        Child::fork(|_| {
            let (mut endpoint, buffer, region, initiator, target) = objects.take().unwrap();
            let errors = [
                endpoint.atomic_write(999, remote.at(0)).unwrap_err(),
                endpoint.post(Operation::put(&buffer, remote.at(0))).unwrap_err(),
                endpoint.poll().unwrap_err(),
                endpoint.wait(PATIENCE).unwrap_err(),
                endpoint.prepare_to_sleep().unwrap_err(),
                initiator.endpoint().unwrap_err(),
                initiator.connect(&descriptor).unwrap_err(),
                target.allocate(8, Access::VOLATILE).unwrap_err(),
                target.register([0], Access::VOLATILE).unwrap_err(),
                target.progress().unwrap_err(),
                target.telemetry().unwrap_err(),
                region.write(0, &[1]).unwrap_err(),
                buffer.close().unwrap_err(),
            ];
            assert!(errors.iter().all(|error| error.kind() == ErrorKind::Forked), "{errors:?}");
            drop((endpoint, region, initiator, target));

            let own = settings.open().unwrap();
            let parents = own.connect(&descriptor).unwrap();
            own.endpoint().unwrap().atomic(Atomic::Sum(1_u64), parents.at(0)).unwrap();
        })
        .assert_succeeds();

        let (endpoint, _, region, ..) = objects.as_mut().unwrap();
        let completion = endpoint.wait(PATIENCE).unwrap().unwrap();
        assert_eq!((completion.id, completion.result.is_ok()), (in_flight, true));
        assert_eq!(endpoint.fetch_atomic(Atomic::Sum(1_u64), remote.at(0)).unwrap(), 2 * round + 1);
        assert_eq!(region.load_u64(0).unwrap(), 2 * round + 2);
    }
}

fn a_killed_peer_fails_its_operations_and_leaves_nothing_behind(settings: &DomainBuilder) {
    let (peer, descriptor) = Child::target(settings, 64 << 20, |_| {});
    let domain = settings.clone().peer_timeout(SHORT_TIMEOUT).open().unwrap();
    let (remote, mut endpoint) = (domain.connect(&descriptor).unwrap(), domain.endpoint().unwrap());
    let source = domain.allocate(64 << 20, Access::NONE).unwrap();
    endpoint.wait_descriptor().unwrap();
    let before = resources();
    endpoint.atomic_write(1, remote.at(0)).unwrap();
    assert!(resources() != before && socket_name(&descriptor).is_some());

    peer.signal(Signal::SIGSTOP);
    endpoint.post(Operation::put(&source, remote.at(0))).unwrap();
    peer.signal(Signal::SIGKILL);
    let in_flight = endpoint.wait(PATIENCE).unwrap().unwrap().result;
    for error in [in_flight.unwrap_err(), endpoint.atomic_write(2, remote.at(0)).unwrap_err()] {
        assert_eq!(error.return_code(), Some(ReturnCode::UNDELIVERABLE), "{error}");
    }
    assert_eq!((resources(), socket_name(&descriptor)), (before, None));
}

fn a_peers_death_is_noticed_while_its_child_lives(settings: &DomainBuilder) {
    let (mut peer, descriptor) = Child::target(settings, 8, |socket| {
        let mut inherited = socket.try_clone().unwrap();
        // It holds copies of the peer's sockets until ours to it closes.
        let _grandchild = Child::fork(|_| _ = inherited.read(&mut [0]));
        writeln!(socket, "forked").unwrap();
        thread::sleep(PATIENCE);
    });
    let domain = settings.clone().peer_timeout(SHORT_TIMEOUT).open().unwrap();
    let (remote, mut endpoint) = (domain.connect(&descriptor).unwrap(), domain.endpoint().unwrap());
    endpoint.wait_descriptor().unwrap();
    let before = resources();
    endpoint.atomic_write(1, remote.at(0)).unwrap();
    peer.socket.get_mut().write_all(b"?").unwrap();
    assert_eq!(peer.read_line(), "forked\n");

    peer.signal(Signal::SIGKILL);
    eventually("the link is closed", || resources() == before);
    assert!(socket_name(&descriptor).is_some(), "the peer's child still has its sockets");
    assert_eq!(endpoint.atomic_write(2, remote.at(0)).unwrap_err().kind(), ErrorKind::Unreachable);
    assert_eq!(resources(), before);
}

fn a_stopped_peer_fails_its_operations_and_is_reachable_afterwards(settings: &DomainBuilder) {
    let (peer, descriptor) = Child::target(settings, 8 << 20, |_| {});
    let domain = settings.clone().peer_timeout(SHORT_TIMEOUT).open().unwrap();
    let (remote, mut endpoint) = (domain.connect(&descriptor).unwrap(), domain.endpoint().unwrap());
    let source = domain.allocate(4 << 20, Access::NONE).unwrap();
    endpoint.atomic_write(1, remote.at(0)).unwrap();

    peer.signal(Signal::SIGSTOP);
    // Far more than the link holds. They must fail together, not take a timeout each.
    for _ in 0..100 {
        endpoint.post(Operation::put(&source, remote.at(8))).unwrap();
    }
    let deadline = Instant::now() + PATIENCE;
    for _ in 0..100 {
        let completion =
            endpoint.wait(deadline.saturating_duration_since(Instant::now())).unwrap().unwrap();
        assert_eq!(completion.result.unwrap_err().kind(), ErrorKind::Unreachable);
    }

    peer.signal(Signal::SIGCONT);
    eventually("the late responses are dropped", || {
        domain.telemetry().unwrap()["rsp_dropped_inactive"] > 0
    });
    assert_eq!(endpoint.fetch_atomic(Atomic::Sum(1_u64), remote.at(0)).unwrap(), 1);
    assert!(endpoint.poll().unwrap().is_none());
}

fn opening_and_closing_leaves_nothing_behind(settings: &DomainBuilder) {
    let before = resources();
    for _ in 0..50 {
        let (initiator, target) = (settings.open().unwrap(), settings.open().unwrap());
        let region = target.allocate(8, Access::VOLATILE).unwrap();
        let remote = initiator.connect(&region.descriptor()).unwrap();
        initiator.endpoint().unwrap().atomic_write(1, remote.at(0)).unwrap();
    }
    eventually("everything is released", || resources() == before);
}

/// The names of sockets keep users apart already, so the visitor goes straight to ours.
fn another_user_cannot_join(settings: &DomainBuilder) {
    let region = settings.open().unwrap().allocate(8, Access::VOLATILE).unwrap();
    let address =
        UnixAddr::new_abstract(socket_name(&region.descriptor()).unwrap().as_bytes()).unwrap();
    for (user, is_thrown_out) in [(geteuid(), false), (NOBODY, true)] {
        Child::fork(|_| {
            seteuid(user).unwrap();
            let visitor =
                socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::empty(), None).unwrap();
            let seconds = if is_thrown_out { 20 } else { 1 };
            setsockopt(&visitor, sockopt::ReceiveTimeout, &TimeVal::new(seconds, 0)).unwrap();
            connect(visitor.as_raw_fd(), &address).unwrap();
            assert_eq!(
                recv(visitor.as_raw_fd(), &mut [0], MsgFlags::empty()) == Ok(0),
                is_thrown_out
            );

            if is_thrown_out {
                let domain =
                    settings.clone().peer_timeout(Duration::from_millis(50)).open().unwrap();
                let remote = domain.connect(&region.descriptor()).unwrap();
                let error = domain.endpoint().unwrap().atomic_write(1, remote.at(0)).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Unreachable);
            }
        })
        .assert_succeeds();
    }
    assert_eq!(region.load_u64(0).unwrap(), 0);
}

fn processes_reduce_in_the_switch_until_one_is_killed(settings: &DomainBuilder) {
    const MEMBERS: u64 = 4;
    let settings = settings.clone().peer_timeout(SHORT_TIMEOUT);
    let member = |socket: &mut UnixStream| {
        let domain = settings.open().unwrap();
        writeln!(socket, "{}", hex::encode(domain.address().to_bytes())).unwrap();
        let line = BufReader::new(&*socket).lines().next().unwrap().unwrap();
        let address = |text| Address::from_bytes(&hex::decode(text).unwrap()).unwrap();
        let members = Members::new(line.split(' ').map(address)).unwrap();
        let options = JoinOptions::default().offloading(Offloading::Required);
        let mut group = domain.join(&members, options).unwrap();
        let rank = group.rank().0 as u64;
        let error = (0..).find_map(|round| {
            if round == 100 {
                writeln!(socket, "done").unwrap();
            } else if round == 10 + rank {
                // The switch gives up on this member, and the root has to finish the sum.
                thread::sleep(Duration::from_millis(30));
            }
            let mut value = [round + rank];
            let outcome = group.allreduce(&mut value, Reduction::Sum);
            outcome.inspect(|()| assert_eq!(value, [MEMBERS * round + 6])).err()
        });
        assert_eq!(error.unwrap().kind(), ErrorKind::Unreachable);
    };
    let mut children = (0..MEMBERS).map(|_| Child::fork(member)).collect::<Vec<_>>();
    let addresses =
        children.iter_mut().map(|it| it.read_line().trim().to_owned()).collect::<Vec<_>>();
    for child in &mut children {
        writeln!(child.socket.get_mut(), "{}", addresses.join(" ")).unwrap();
    }
    for child in &mut children {
        assert_eq!(child.read_line(), "done\n");
    }
    children.remove(2).signal(Signal::SIGKILL);
    children.into_iter().for_each(Child::assert_succeeds);
}
