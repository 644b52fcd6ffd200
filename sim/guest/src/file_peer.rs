//! The host's end of the file's journey: a NIC of its own on the guest's fabric.

use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow, ensure};
use huygens::{Access, Domain, Region, RegionDescriptor};
use huygens_sim_guest::{inbox, receive_file};

use crate::TIME_LIMIT;

pub(crate) struct FilePeer {
    /// Where the guest should put the file.
    pub(crate) descriptor: RegionDescriptor,
    thread: JoinHandle<Result<usize>>,
}

impl FilePeer {
    /// Waits, on a thread, for a file that should equal `original`.
    pub(crate) fn start(fabric: &str, original: Vec<u8>) -> Result<Self> {
        let domain = Domain::builder().device("sim").fabric(fabric).open()?;
        let region = domain.allocate(inbox::FILE + original.len(), Access::REMOTE_WRITE)?;
        let descriptor = region.descriptor();
        let thread = thread::spawn(move || send_back(&domain, &region, &original));
        Ok(Self { descriptor, thread })
    }

    /// The size of the file, if it arrived intact and was sent back.
    pub(crate) fn finish(self) -> Result<usize> {
        self.thread.join().map_err(|_| anyhow!("the host's end of the transfer panicked"))?
    }
}

fn send_back(domain: &Domain, region: &Region, original: &[u8]) -> Result<usize> {
    let (file, descriptor_bytes) = receive_file(region, TIME_LIMIT)?;
    let mut descriptor = vec![0; inbox::FILE.min(descriptor_bytes as usize)];
    region.read(inbox::RETURN_DESCRIPTOR, &mut descriptor)?;
    let guest = domain.connect(&RegionDescriptor::from_bytes(&descriptor)?)?;
    let mut endpoint = domain.endpoint()?;
    endpoint.put(region.slice(inbox::FILE..), guest.at(inbox::FILE as u64))?;
    endpoint.atomic_write(1, guest.at(inbox::ARRIVED as u64))?;
    ensure!(file == original, "the file was damaged on its way to the host");
    Ok(file.len())
}
