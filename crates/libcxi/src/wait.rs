//! Wait objects.
//!
//! HPE's descriptor is a sysfs file, which callers poll for `POLLPRI`. An eventfd never gives that,
//! and a Unix socket does while it holds a byte of urgent data.

use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use huygens_bus::{BusError, lock};
use nix::sys::socket::{MsgFlags, recv, send};

use crate::error::{Error, Result, Status};
use crate::handle::{Given, Made, Object, Surrendered};
use crate::interface::Interface;

#[derive(Debug)]
pub(crate) struct WaitObject {
    pub(crate) flag: Arc<UrgentFlag>,
    _interface: Arc<Interface>,
}

impl Object for WaitObject {
    type Public = ();
}

#[derive(Debug)]
pub(crate) struct UrgentFlag {
    sender: UnixStream,
    receiver: UnixStream,
    is_raised: Mutex<bool>,
}

impl UrgentFlag {
    fn new() -> Result<Self> {
        let pair = UnixStream::pair().and_then(|pair| pair.1.set_nonblocking(true).map(|()| pair));
        let (sender, receiver) = pair.map_err(BusError::during("create a pair of sockets"))?;
        let flag = Self { sender, receiver, is_raised: Mutex::new(false) };
        if !flag.raise() {
            return Err(Error::unsupported("waiting, on a kernel without CONFIG_AF_UNIX_OOB,"));
        }
        flag.lower();
        Ok(flag)
    }

    /// Says whether it is raised now.
    pub(crate) fn raise(&self) -> bool {
        let mut is_raised = lock(&self.is_raised);
        let flags = MsgFlags::MSG_OOB | MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        *is_raised = *is_raised || send(self.sender.as_raw_fd(), &[1], flags).is_ok();
        *is_raised
    }

    fn lower(&self) {
        let mut is_raised = lock(&self.is_raised);
        if std::mem::take(&mut *is_raised) {
            // The second call finds nothing, but frees the mark that the byte leaves behind.
            let _ = recv(self.receiver.as_raw_fd(), &mut [0], MsgFlags::MSG_OOB);
            let _ = (&self.receiver).read(&mut [0]);
        }
    }
}

pub(crate) extern "C" fn create(
    interface: Given<'_, Interface>,
    made: Made<'_, WaitObject>,
) -> Status {
    made.make(|| {
        let (interface, nic) = interface.get()?;
        let flag = Arc::new(UrgentFlag::new()?);
        Ok(((), WaitObject { flag, _interface: Arc::clone(interface) }, nic))
    })
}

pub(crate) extern "C" fn descriptor(wait: Given<'_, WaitObject>) -> Status {
    Status::of_number(|| Ok(wait.get()?.0.flag.receiver.as_raw_fd()))
}

pub(crate) extern "C" fn clear(wait: Given<'_, WaitObject>) {
    Status::of(|| wait.get().map(|(wait, _)| wait.flag.lower()));
}

pub(crate) extern "C" fn destroy(wait: Surrendered<WaitObject>) -> Status {
    wait.destroy()
}
