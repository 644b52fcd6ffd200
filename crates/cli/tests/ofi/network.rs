//! Network namespaces. `fi_pingpong` and the MPI launchers listen on every address that they find.

use std::process::{self, Command};
use std::sync::{OnceLock, mpsc};
use std::{env, fs, thread};

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid, gettid};

/// The subnet of [`with_second_host`].
pub(crate) const SUBNET: &str = "10.77.0.0/24";

static HAS_LEFT: OnceLock<bool> = OnceLock::new();

/// Moves this process, which must have one thread, off the host's networks. Without privilege that
/// takes a user namespace, which is second best: strict mode can pin only `ulimit -l` there.
pub(crate) fn leave_the_hosts() {
    let (user, group) = (geteuid(), getegid());
    let in_user_namespace = || {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET).is_ok()
            && fs::write("/proc/self/uid_map", format!("0 {user} 1")).is_ok()
            && fs::write("/proc/self/setgroups", "deny").is_ok()
            && fs::write("/proc/self/gid_map", format!("0 {group} 1")).is_ok()
    };
    HAS_LEFT.get_or_init(|| {
        (unshare(CloneFlags::CLONE_NEWNET).is_ok() || in_user_namespace()) && ip("link set lo up")
    });
}

/// Why no test can run, if that is so.
pub(crate) fn lack() -> Option<String> {
    (HAS_LEFT.get() != Some(&true))
        .then(|| "this needs `ip`, and the right to make network or user namespaces".into())
}

/// Gives the calling thread a network that has only loopback.
pub(crate) fn start_afresh() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    assert!(ip("link set lo up"));
}

/// Cables the calling thread's network to a new one, whose path `test` gets. Returns how many bytes
/// crossed the cable.
pub(crate) fn with_second_host(test: impl FnOnce(&str)) -> u64 {
    let first = gettid();
    let ((made, second), (_is_needed, is_done)) = (mpsc::channel(), mpsc::channel::<()>());
    thread::spawn(move || {
        start_afresh();
        assert!(ip(&format!("link add name hsn0 type veth peer name hsn0 netns {first}")));
        assert!(ip("address add 10.77.0.2/24 dev hsn0") && ip("link set hsn0 up"));
        made.send(gettid()).unwrap();
        is_done.recv().ok();
    });
    let second = second.recv().unwrap();
    assert!(ip("address add 10.77.0.1/24 dev hsn0") && ip("link set hsn0 up"));
    test(&format!("/proc/{}/task/{second}/ns/net", process::id()));

    let table = fs::read_to_string("/proc/thread-self/net/dev").unwrap();
    let (_, row) = table.split_once("hsn0:").unwrap();
    let columns: Vec<u64> = row.split_whitespace().map_while(|it| it.parse().ok()).collect();
    let (received, sent) = (columns[0], columns[8]);
    received + sent
}

fn ip(arguments: &str) -> bool {
    let path = env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let output = Command::new("ip").env("PATH", path).args(arguments.split(' ')).output();
    output.is_ok_and(|output| output.status.success())
}
