//! One host of the cluster, and the process on it.

use std::ops::Deref;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use huygens::{Domain, NodeId};
use huygens_sim_attach::{Loss, Storage, VirtualFabric};

use crate::{BoxedError, Machine, Task};

/// A host with a process that has opened its NIC. It dereferences to that process's [`Domain`].
///
/// Paths name files in the host's own simulated storage, and never real ones.
#[derive(Clone, Debug)]
pub struct Node {
    domain: Domain,
    machine: Machine,
    storage: Storage,
    fabric: VirtualFabric,
}

impl Node {
    pub(crate) fn boot(
        fabric: &VirtualFabric,
        machine: &Machine,
        id: NodeId,
    ) -> Result<Self, BoxedError> {
        let domain =
            machine.settings.open_on(fabric.attach_in(&machine.host, machine.chip, id)?)?;
        let storage = fabric.storage(id).ok_or("the host has no storage")?;
        Ok(Self { domain, machine: machine.clone(), storage, fabric: fabric.clone() })
    }

    /// Its number, which a restart keeps.
    pub fn id(&self) -> NodeId {
        self.domain.address().node()
    }

    /// Runs `code` as a thread of this node's process, from the cluster's next turn on.
    ///
    /// Tasks are coroutines on the caller's thread. One gives way when it polls, waits, sleeps or
    /// persists, so a loop must do one of those. Calls of the library may block as usual. Hold no
    /// lock of your own across them.
    pub fn spawn<T: 'static>(&self, code: impl FnOnce(Self) -> T + 'static) -> Task<T> {
        let node = self.clone();
        Task::start(&self.fabric, self.id(), move || code(node))
    }

    /// Lets `duration` of virtual time pass, in a task or outside one.
    pub fn sleep(&self, duration: Duration) {
        self.fabric.run_for(duration);
    }

    /// The virtual time since the cluster was made.
    pub fn elapsed(&self) -> Duration {
        self.fabric.now().since_origin()
    }

    /// Adds a line to the cluster's timeline.
    pub fn note(&self, text: impl fmt::Display) {
        self.fabric.timeline().note(self.id(), text);
    }

    /// Fails the host's power, and says which writes to its storage were lost. Its tasks end, and
    /// its objects fail from now on.
    pub fn cut_power(&self) -> Vec<Loss> {
        self.note("POWER CUT");
        self.fabric.cut_power(self.id())
    }

    /// Ends the process as `SIGKILL` does. The CPU's cache and the page cache keep what they hold.
    pub fn kill(&self) {
        self.note("KILLED");
        self.fabric.kill(self.id());
    }

    /// Starts a new process on this host, with a new domain and the same storage. If the old one
    /// still runs, it is killed.
    ///
    /// # Errors
    /// If the real host is out of memory.
    pub fn restart(&self) -> Result<Self, BoxedError> {
        self.fabric.kill(self.id());
        self.note("restarted");
        Self::boot(&self.fabric, &self.machine, self.id())
    }

    /// Loses every packet to or from the host, those under way included.
    pub fn cut_link(&self) {
        self.note("LINK CUT");
        self.fabric.cut_link(self.id());
    }

    /// Undoes [`Self::cut_link`].
    pub fn restore_link(&self) {
        self.note("link restored");
        self.fabric.restore_link(self.id());
    }

    /// Turns its retry handler off, to show that a test needs one. An operation that loses a
    /// packet then never ends.
    #[doc(hidden)]
    pub fn stop_retry_handler(&self) {
        self.fabric.stop_retry_handler(self.id());
    }

    /// Makes every sync fail with this error number, such as 28 for a full disk, or with `None`
    /// work again. As on Linux, what a failed sync held is never written.
    pub fn fail_syncs(&self, error_number: Option<i32>) {
        self.storage.fail_syncs(error_number);
    }

    /// What the media holds of a file now, which is what the worst power cut would leave.
    pub fn persistent_bytes(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        self.storage.persistent_bytes(path.as_ref())
    }

    /// Puts a file on the media, in place of any of that name.
    ///
    /// # Errors
    /// If that is open.
    pub fn install(&self, path: impl AsRef<Path>, bytes: &[u8]) -> io::Result<()> {
        self.storage.install(path.as_ref(), bytes)
    }
}

impl Deref for Node {
    type Target = Domain;

    fn deref(&self) -> &Domain {
        &self.domain
    }
}
