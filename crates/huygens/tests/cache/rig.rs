//! A strict NIC with a cache, and a peer to send to.

use std::{fs, process};

use huygens::{
    Access, CacheSettings, Domain, DomainBuilder, Endpoint, MonitorChoice, Region, RemoteRegion,
};
use huygens_sim_attach::{InProcess, LockLimit, Strict};
use nix::unistd::{Uid, setuid};

const INBOX_BYTES: usize = 1 << 20;

/// An endpoint, and a region of another NIC's for it to reach.
pub(crate) struct Rig {
    pub(crate) domain: Domain,
    pub(crate) endpoint: Endpoint,
    pub(crate) inbox: Region,
    pub(crate) remote: RemoteRegion,
}

/// Settings for this process's own fabric.
pub(crate) fn builder() -> DomainBuilder {
    Domain::builder().device("sim").fabric(fabric())
}

fn fabric() -> String {
    format!("cache-{}", process::id())
}

/// It has no limit on locked memory unless `adjust` gives it one.
pub(crate) fn open_strict(settings: CacheSettings, adjust: impl FnOnce(&mut Strict)) -> Domain {
    let mut nic = InProcess::on_fabric(fabric().as_bytes());
    let strict = nic.strict.insert(Strict::default());
    strict.lock_limit = LockLimit::Bytes(u64::MAX);
    adjust(strict);
    Domain::builder().cache(settings).open_on(nic.attach().unwrap()).unwrap()
}

impl Rig {
    pub(crate) fn new(monitor: MonitorChoice) -> Self {
        Self::on(&open_strict(CacheSettings::with_monitor(monitor), |_| {}))
    }

    pub(crate) fn on(domain: &Domain) -> Self {
        Self::between(domain, &builder().open().unwrap())
    }

    pub(crate) fn between(domain: &Domain, peer: &Domain) -> Self {
        let inbox = peer.allocate(INBOX_BYTES, Access::VOLATILE).unwrap();
        let remote = domain.connect(&inbox.descriptor()).unwrap();
        let mut endpoint = domain.endpoint().unwrap();
        // The link and the monitor map memory as they start, and must not take a test's addresses.
        endpoint.atomic_write(0, remote.at(0)).unwrap();
        domain.cache_monitor();
        Self { domain: domain.clone(), endpoint, inbox, remote }
    }

    /// Puts `bytes`, and returns whether the peer received just those.
    pub(crate) fn delivers(&mut self, bytes: &[u8]) -> bool {
        self.endpoint.put_bytes(bytes, self.remote.at(0)).unwrap();
        let mut received = [0; 4096];
        (0..).step_by(received.len()).zip(bytes.chunks(received.len())).all(|(offset, sent)| {
            self.inbox.read(offset, &mut received[..sent.len()]).unwrap();
            received.starts_with(sent)
        })
    }

    /// Gets bytes of `value` into `sink`, and returns whether they arrived there.
    pub(crate) fn fetches(&mut self, sink: &mut [u8], value: u8) -> bool {
        for offset in (0..sink.len()).step_by(4096) {
            self.inbox.write(offset, &[value; 4096]).unwrap();
        }
        self.endpoint.get_bytes(sink, self.remote.at(0)).unwrap();
        sink.iter().all(|&byte| byte == value)
    }
}

pub(crate) fn become_nobody() -> nix::Result<()> {
    setuid(Uid::from_raw(65534))
}

pub(crate) fn linux_is_at_least(major: u32, minor: u32) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let numbers = release.split(|c: char| !c.is_ascii_digit()).map(|it| it.parse::<u32>().unwrap());
    numbers.take(2).ge([major, minor])
}

/// Runs `body` in a forked child, and returns a function that waits for it to succeed.
pub(crate) fn fork(body: impl FnOnce()) -> impl FnOnce() {
    use nix::sys::wait::{WaitStatus, waitpid};
    use nix::unistd::ForkResult;
    // SAFETY: the other threads are the library's, and hold no lock that the child needs.
    let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }.unwrap() else {
        nix::unistd::alarm::set(crate::PATIENCE);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        // SAFETY: it only ends the process, without running the parent's exit handlers.
        unsafe { nix::libc::_exit(outcome.is_err().into()) }
    };
    move || assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)))
}
