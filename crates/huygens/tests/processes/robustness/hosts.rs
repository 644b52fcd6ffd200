//! Four hosts, each a process in a network namespace of its own, on a bridge in a fifth.
//!
//! All of it is inside a user namespace that the test makes, so it needs no privilege, touches none
//! of the machine's networks, and ends with its processes.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use huygens::{Access, Domain, Endpoint, Operation};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::geteuid;

use crate::child::Child;

const HOSTS: usize = 4;
/// Longer than a TCP link bears silence, so that the links are lost and dialled again.
const PARTITION: Duration = Duration::from_secs(4);

fn ip(arguments: &str) -> bool {
    let path = env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let output = Command::new("ip").env("PATH", path).args(arguments.split(' ')).output();
    output.is_ok_and(|output| output.status.success())
}

/// Moves this process, which has one thread, to a network of its own with two bridges.
fn become_the_switch() -> bool {
    let user = geteuid();
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET).is_ok()
        && fs::write("/proc/self/uid_map", format!("0 {user} 1")).is_ok()
        && ["east", "west"].iter().all(|name| ip(&format!("link add name {name} up type bridge")))
}

/// It takes user namespaces, bridges, veth pairs and the `ip` command.
pub(super) fn can_be_made() -> bool {
    let mut probe = Child::fork(|socket| {
        let works = become_the_switch() && ip("link add name one type veth peer name other");
        writeln!(socket, "{works}").unwrap();
    });
    probe.read_line() == "true\n"
}

pub(super) fn exchange_a_file_across_a_partition() {
    let mut switch = Child::fork(|socket| {
        assert!(become_the_switch());
        run_the_switch();
        writeln!(socket, "done").unwrap();
    });
    // Each of its steps has a deadline of its own.
    switch.socket.get_ref().set_read_timeout(None).unwrap();
    assert_eq!(switch.read_line(), "done\n");
    switch.assert_succeeds();
}

fn run_the_switch() {
    let mut hosts: [_; HOSTS] =
        std::array::from_fn(|host| Child::fork(|socket| run_host(host, socket)));
    for (number, host) in hosts.iter_mut().enumerate() {
        assert_eq!(host.read_line(), "apart\n");
        let pair = format!("type veth peer name hsn0 netns {}", host.id);
        assert!(ip(&format!("link add name port{number} master east up {pair}")));
    }
    let mut ask_all = |question: &str| {
        for host in &mut hosts {
            writeln!(host.socket.get_mut(), "{question}").unwrap();
        }
        hosts.each_mut().map(|host| host.read_line().trim().to_owned())
    };
    let move_two_hosts_to = |bridge| {
        assert!((2..HOSTS).all(|host| ip(&format!("link set dev port{host} master {bridge}"))));
    };
    let descriptors = ask_all("open").join(" ");
    assert_eq!(ask_all(&descriptors), ["first half sent"; HOSTS]);
    move_two_hosts_to("west");
    assert_eq!(ask_all("go on"), ["waiting for 2"; HOSTS]);
    move_two_hosts_to("east");
    let healed = Instant::now();
    assert_eq!(ask_all("finish"), ["all sent"; HOSTS]);
    println!("all had arrived {:.2?} after the partition healed", healed.elapsed());
    assert_eq!(ask_all("compare"), ["the file is whole"; HOSTS]);
    hosts.into_iter().for_each(Child::assert_succeeds);
}

/// Starts with a quarter of this program's file, and puts it into every host's copy.
fn run_host(host: usize, socket: &mut UnixStream) {
    let mut questions = BufReader::new(socket.try_clone().unwrap()).lines();
    let mut answer = |answer: &str| {
        writeln!(socket, "{answer}").unwrap();
        questions.next().map(Result::unwrap).unwrap_or_default()
    };
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    answer("apart");
    assert!(ip(&format!("address add 10.77.0.{}/24 dev hsn0", host + 1)) && ip("link set hsn0 up"));
    // SAFETY: this process has one thread.
    unsafe {
        env::set_var("HUYGENS_LISTEN", "10.77.0.0/24");
        env::set_var("HUYGENS_SECRET", "known to these four hosts");
        env::set_var("HUYGENS_NODE", host.to_string());
    }
    let domain =
        Domain::builder().device("sim").peer_timeout(Duration::from_secs(60)).open().unwrap();
    let file = fs::read("/proc/self/exe").unwrap();
    let copy = domain.allocate(file.len(), Access::VOLATILE).unwrap();
    let [start, middle, end] = [0, 1, 2].map(|half| (2 * host + half) * file.len() / (2 * HOSTS));
    let quarter = domain.register(file[start..end].to_vec(), Access::NONE).unwrap();

    let descriptors = answer(&copy.descriptor().to_string());
    let connect = |text: &str| domain.connect(&text.parse().unwrap()).unwrap();
    let copies: Vec<_> = descriptors.split(' ').map(connect).collect();
    let mut endpoints: [_; HOSTS] = std::array::from_fn(|_| domain.endpoint().unwrap());
    let send = |endpoints: &mut [Endpoint], from: usize, to: usize| {
        for (endpoint, copy) in endpoints.iter_mut().zip(&copies) {
            let part = quarter.slice(from - start..to - start);
            endpoint.post(Operation::put(part, copy.at(from as u64)).until_visible()).unwrap();
        }
    };
    send(&mut endpoints, start, middle);
    endpoints.iter_mut().for_each(finish);
    answer("first half sent");

    send(&mut endpoints, middle, end);
    let (east, west) = endpoints.split_at_mut(2);
    let (near, far) = if host < 2 { (east, west) } else { (west, east) };
    near.iter_mut().for_each(finish);
    thread::sleep(PARTITION);
    let waiting = far.iter_mut().map(|endpoint| endpoint.poll().unwrap()).filter(Option::is_none);
    answer(&format!("waiting for {}", waiting.count()));
    far.iter_mut().for_each(finish);
    answer("all sent");

    let mut arrived = vec![0; file.len()];
    copy.read(0, &mut arrived).unwrap();
    assert!(arrived == file);
    writeln!(socket, "the file is whole").unwrap();
}

fn finish(endpoint: &mut Endpoint) {
    endpoint.wait(crate::child::PATIENCE).unwrap().unwrap().result.unwrap();
}
