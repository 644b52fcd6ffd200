//! Domains: claims to a process id in a virtual network.

use std::sync::Arc;

use huygens_bus::lock;
use huygens_cassini::{ProcessId, VirtualNetworkId};
use huygens_libcxi_abi::{self as abi, ANY_PROCESS};
use nix::errno::Errno;

use crate::error::{Error, Status};
use crate::handle::{Given, Made, Object, Session, Surrendered};
use crate::interface::Interface;

#[derive(Debug)]
pub(crate) struct Domain {
    pub(crate) network: VirtualNetworkId,
    pub(crate) process: ProcessId,
    pub(crate) interface: Arc<Interface>,
    nic: Session,
}

impl Object for Domain {
    type Public = abi::Domain;
}

pub(crate) extern "C" fn create(
    interface: Given<'_, Interface>,
    vni: u32,
    pid: u32,
    made: Made<'_, Domain>,
) -> Status {
    made.make(|| {
        let (interface, nic) = interface.get()?;
        let network = interface.service.network(vni)?;
        let (wanted, all_taken) = match pid {
            ANY_PROCESS => (0..ANY_PROCESS, Error::EXHAUSTED),
            ..ANY_PROCESS => (pid..pid + 1, Error(Errno::EEXIST)),
            _ => return Err(Error::INVALID),
        };
        let mut claimed = lock(&nic.claimed_processes);
        let mut wanted = wanted.map(|number| ProcessId::wrapping(number as usize));
        let process =
            wanted.find(|&process| claimed.insert((network, process))).ok_or(all_taken)?;
        drop(claimed);
        let domain =
            Domain { network, process, interface: Arc::clone(interface), nic: nic.clone() };
        Ok((abi::Domain { vni, pid: process.get().into() }, domain, nic))
    })
}

pub(crate) extern "C" fn destroy(domain: Surrendered<Domain>) -> Status {
    domain.destroy()
}

impl Drop for Domain {
    fn drop(&mut self) {
        lock(&self.nic.claimed_processes).remove(&(self.network, self.process));
    }
}
