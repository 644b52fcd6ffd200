//! The demo's first process.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use huygens::{Access, Algorithm, Endpoint, Operation, Region, RegionDescriptor, RemoteRegion};
use indicatif::BinaryBytes;
use serde_json::json;

use super::steps::{Progress, Steps, timed};
use super::{
    CONSUMED_OFFSET, END_OF_FILE, PUBLISHED_OFFSET, ROLE, WINDOW_BYTES, WINDOWS, window_offset,
};
use crate::partner::{Child, Listener, PATIENCE, Partner};
use crate::{Common, output};

const ASK_EVERY: Duration = Duration::from_micros(100);

/// The time spent in each step, over all windows.
#[derive(Debug, Default)]
struct Times {
    read: Duration,
    put: Duration,
    flush: Duration,
    persist: Duration,
    verify: Duration,
    publish: Duration,
    get: Duration,
    compare: Duration,
    notice: Duration,
}

struct Transfer {
    endpoint: Endpoint,
    remote: RemoteRegion,
    outgoing: Region,
    returned: Region,
    /// The target's count of what it has consumed, as last read.
    consumed: Region,
    partner: Partner,
    times: Times,
    sent: u64,
    windows: u64,
}

pub(super) fn send(
    common: &Common,
    file: File,
    copy: Option<File>,
    listener: Option<&RegionDescriptor>,
) -> anyhow::Result<()> {
    let (began, mut steps) = (Instant::now(), Steps::new(common));
    let mut transfer = Transfer::set_up(common, copy, listener, &mut steps)?;
    if let Err(error) = transfer.send_all(file) {
        // A dead target explains any failure better than the failure does.
        return Err(transfer.partner.check_running().err().unwrap_or(error));
    }
    let Transfer { partner, times, sent, windows, .. } = transfer;
    partner.finish()?;

    let size = BinaryBytes(sent);
    let pieces = if windows == 1 { "one window".into() } else { format!("{windows} windows") };
    steps.report("read", times.read, &format!("{size} into registered memory"));
    steps.report("put", times.put, &format!("{size} by RMA, in {pieces}"));
    steps.report("flush", times.flush, "the data is visible to the target's CPU");
    steps.report("persist", times.persist, "the target's agent wrote it to a file, and synced");
    steps.report("verify", times.verify, "what that file holds has the right CRC-32C");
    steps.report(
        "publish",
        times.publish,
        &format!("the length, {sent}, by an 8-byte atomic write"),
    );
    steps.report("notice", times.notice, "the target saw it by watching its own memory");
    steps.report("get", times.get, &format!("{size} back by RMA"));
    steps.report("compare", times.compare, "identical");
    let seconds = began.elapsed().as_secs_f64();
    output::result(
        common,
        || json!({ "bytes": sent, "verified": true, "seconds": seconds, "steps": steps.into_json() }),
        || [format!("verified {sent} bytes in {seconds:.3} s")],
    )
}

impl Transfer {
    fn set_up(
        common: &Common,
        copy: Option<File>,
        listener: Option<&RegionDescriptor>,
        steps: &mut Steps<'_>,
    ) -> anyhow::Result<Self> {
        let start = Instant::now();
        let domain = common.open_domain()?;
        let detail = format!(
            "{} on device {}, as node {}",
            domain.chip(),
            common.device()?,
            domain.address().node()
        );
        steps.report("open", start.elapsed(), &detail);

        let start = Instant::now();
        let (mut partner, who) = if let Some(address) = listener {
            (Partner::Listener(Listener::claim(&domain, address, ROLE)?), "the listener".into())
        } else {
            let output = copy.map_or_else(Stdio::null, Stdio::from);
            let child = Child::start(common, &["demo-target".into()], output)?;
            let who = format!("process {}", child.process_id());
            (Partner::Child(child), who)
        };
        let descriptor = partner.descriptor()?;
        let node = descriptor.address().node();
        let nic = if node == domain.address().node() { "the same" } else { "its own" };
        let detail = format!("{who} with {nic} NIC, as node {node}");
        steps.report("start", start.elapsed(), &detail);

        let start = Instant::now();
        let transfer = Self {
            endpoint: domain.endpoint()?,
            remote: domain.connect(&descriptor)?,
            outgoing: domain.allocate(WINDOW_BYTES, Access::NONE)?,
            returned: domain.allocate(WINDOW_BYTES, Access::NONE)?,
            consumed: domain.allocate(8, Access::NONE)?,
            partner,
            times: Times::default(),
            sent: 0,
            windows: 0,
        };
        let (ours, theirs) =
            (BinaryBytes(2 * WINDOW_BYTES as u64), BinaryBytes(descriptor.length()));
        steps.report("register", start.elapsed(), &format!("{ours} here, {theirs} there"));
        Ok(transfer)
    }

    fn send_all(&mut self, mut file: File) -> anyhow::Result<()> {
        let metadata = file.metadata().ok().filter(std::fs::Metadata::is_file);
        let mut progress = Progress::new(metadata.map(|metadata| metadata.len()));
        let (mut data, mut echo) = (Vec::with_capacity(WINDOW_BYTES), Vec::new());
        loop {
            timed(&mut self.times.read, || {
                data.clear();
                (&mut file)
                    .take(WINDOW_BYTES as u64)
                    .read_to_end(&mut data)
                    .context("cannot read the file")?;
                anyhow::Ok(self.outgoing.write(0, &data)?)
            })?;
            // The window is free once the target has taken what it held a lap ago.
            self.wait_until_consumed(
                self.sent.saturating_sub(((WINDOWS - 1) * WINDOW_BYTES) as u64),
            )?;
            let is_last = data.len() < WINDOW_BYTES;
            self.send_window(&data, is_last)?;
            timed(&mut self.times.compare, || {
                echo.resize(data.len(), 0);
                self.returned.read(0, &mut echo)?;
                ensure!(
                    echo == data,
                    "the {} bytes before offset {} came back changed",
                    data.len(),
                    self.sent
                );
                Ok(())
            })?;
            progress.advance_to(self.sent);
            if is_last {
                return self.wait_until_consumed(self.sent | END_OF_FILE);
            }
        }
    }

    fn send_window(&mut self, data: &[u8], is_last: bool) -> anyhow::Result<()> {
        let Self { endpoint, remote, times, .. } = self;
        let (offset, length) = (window_offset(self.sent) as u64, data.len());
        let window = remote.range(offset..offset + length as u64);
        self.sent += length as u64;
        self.windows += u64::from(length > 0 || self.windows == 0);
        let published = if is_last { self.sent | END_OF_FILE } else { self.sent };
        let put = Operation::put(self.outgoing.slice(..length), remote.at(offset));
        timed(&mut times.put, || endpoint.run(put).map(drop))?;
        timed(&mut times.flush, || endpoint.flush(window))?;
        timed(&mut times.persist, || endpoint.persist(window))?;
        timed(&mut times.verify, || endpoint.verify(window, Algorithm::Crc32c.digest(data)))?;
        timed(&mut times.publish, || {
            endpoint.atomic_write(published, remote.at(PUBLISHED_OFFSET as u64))
        })?;
        timed(&mut times.get, || endpoint.get(self.returned.slice(..length), remote.at(offset)))?;
        Ok(())
    }

    /// Waits until the target has dealt with the published value `wanted`, or a later one.
    fn wait_until_consumed(&mut self, wanted: u64) -> anyhow::Result<()> {
        let Self { endpoint, remote, consumed, partner, times, .. } = self;
        let deadline = Instant::now() + PATIENCE;
        timed(&mut times.notice, || {
            while consumed.load_u64(0)? < wanted {
                partner.check_running()?;
                ensure!(
                    Instant::now() < deadline,
                    "the second process took nothing in {PATIENCE:?}; check where --out leads"
                );
                endpoint.get(&*consumed, remote.at(CONSUMED_OFFSET as u64))?;
                if consumed.load_u64(0)? < wanted {
                    thread::sleep(ASK_EVERY);
                }
            }
            Ok(())
        })
    }
}
