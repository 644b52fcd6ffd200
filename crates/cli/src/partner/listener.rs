//! A second process that the user starts, with `--listen`.
//!
//! The two may have nothing in common but the fabric, so they meet by RMA too. The listener's
//! address is the descriptor of a small region, in which the peer finds what the listener runs,
//! claims it, shows that it is alive, and says how the run ended.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use huygens::{Access, Atomic, Domain, Endpoint, Region, RegionDescriptor, RemoteRegion};
use serde_json::json;

use super::{LAST_ANSWER, PATIENCE};
use crate::input::bad_input;
use crate::{Common, output};

/// The number of peers that have tried to claim the listener. Only the first gets it.
const CLAIMS: usize = 0;
/// Changes every [`PULSE_PERIOD`], and ends as [`FINISHED`] or [`ABANDONED`].
const PULSE: usize = 8;
/// Two lines of text: the listener's role, and the descriptor of the region that it holds.
const OFFER: usize = 16;
const MEETING_BYTES: usize = 1024;

const FINISHED: u64 = u64::MAX;
const ABANDONED: u64 = u64::MAX - 1;
const LOOK_EVERY: Duration = Duration::from_millis(2);
const PULSE_PERIOD: Duration = Duration::from_secs(1);

/// The peer's handle on the listener. Dropping it tells the listener that the run has failed.
#[derive(Debug)]
pub(crate) struct Listener {
    pub(super) descriptor: RegionDescriptor,
    endings: mpsc::Sender<u64>,
    pulse: Option<JoinHandle<Result<(), huygens::Error>>>,
}

impl Listener {
    /// Claims the listener at `address`, if it has `role`.
    pub(crate) fn claim(
        domain: &Domain,
        address: &RegionDescriptor,
        role: &str,
    ) -> anyhow::Result<Self> {
        let not_a_listener = || bad_input!("--peer is not an address that --listen printed");
        ensure!(address.length() == MEETING_BYTES as u64, not_a_listener());
        let (meeting, mut endpoint) = (domain.connect(address)?, domain.endpoint()?);
        let copy = domain.allocate(MEETING_BYTES, Access::NONE)?;
        endpoint
            .get(&copy, meeting.at(0))
            .context("cannot reach the listener; check that it still runs, on this fabric")?;
        let mut offer = [0; MEETING_BYTES - OFFER];
        copy.read(OFFER, &mut offer)?;
        let offer = String::from_utf8_lossy(&offer);
        let mut lines = offer.lines();
        let (offered, descriptor) = lines.next().zip(lines.next()).ok_or_else(not_a_listener)?;
        let descriptor = descriptor.parse().map_err(|_| not_a_listener())?;
        ensure!(
            offered == role,
            bad_input!("the listener runs {offered:?}, not {role:?}; give both sides the same")
        );
        let earlier = endpoint.fetch_atomic(Atomic::Sum(1_u64), meeting.at(CLAIMS as u64))?;
        ensure!(earlier == 0, "the listener has another peer; start one for each");
        let (endings, ending) = mpsc::channel();
        let pulse = thread::Builder::new().spawn(move || pulse(endpoint, &meeting, &ending))?;
        Ok(Self { descriptor, endings, pulse: Some(pulse) })
    }

    pub(super) fn check_running(&mut self) -> anyhow::Result<()> {
        if self.pulse.as_ref().is_some_and(JoinHandle::is_finished) {
            self.end(ABANDONED)?;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> anyhow::Result<()> {
        self.end(FINISHED)
    }

    fn end(&mut self, ending: u64) -> anyhow::Result<()> {
        // A thread that has stopped listening tells why when it is joined.
        let _ = self.endings.send(ending);
        let Some(pulse) = self.pulse.take() else { return Ok(()) };
        let outcome = pulse.join().map_err(|_| anyhow!("the thread of the pulse panicked"))?;
        outcome.context("lost the listener")
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Whatever is dropping it has a failure of its own to report.
        let _ = self.end(ABANDONED);
    }
}

fn pulse(
    mut endpoint: Endpoint,
    meeting: &RemoteRegion,
    ending: &mpsc::Receiver<u64>,
) -> Result<(), huygens::Error> {
    let mut write = |value| endpoint.atomic_write(value, meeting.at(PULSE as u64));
    let mut beats = 0;
    loop {
        beats += 1;
        match ending.recv_timeout(PULSE_PERIOD) {
            Err(RecvTimeoutError::Timeout) => write(beats)?,
            ending => return write(ending.unwrap_or(ABANDONED)),
        }
    }
}

/// The listener's handle on its peer.
#[derive(Debug)]
pub(crate) struct Peer {
    meeting: Region,
    last_pulse: u64,
    heard_at: Instant,
}

impl Peer {
    /// Prints the address at which a peer with the same `role` finds `region`, and waits for
    /// one to come, as long as it takes.
    pub(super) fn invite(
        common: &Common,
        domain: &Domain,
        region: &Region,
        role: &str,
    ) -> anyhow::Result<Self> {
        let meeting = domain.allocate(MEETING_BYTES, Access::REMOTE_READ | Access::REMOTE_WRITE)?;
        meeting.write(OFFER, format!("{role}\n{}\n", region.descriptor()).as_bytes())?;
        let address = meeting.descriptor().to_string();
        output::result(common, || json!({ "address": address }), || [&address])?;
        output::note(format_args!("waiting for `huygens {role} --peer ADDRESS`"));
        while meeting.load_u64(CLAIMS)? == 0 {
            thread::sleep(LOOK_EVERY);
        }
        Ok(Self { meeting, last_pulse: 0, heard_at: Instant::now() })
    }

    pub(super) fn is_done(&mut self) -> anyhow::Result<bool> {
        let pulse = self.meeting.load_u64(PULSE)?;
        if let FINISHED | ABANDONED = pulse {
            thread::sleep(LAST_ANSWER);
            ensure!(pulse == FINISHED, "the peer failed; its own output says why");
            return Ok(true);
        }
        if pulse != self.last_pulse {
            (self.last_pulse, self.heard_at) = (pulse, Instant::now());
        }
        ensure!(self.heard_at.elapsed() < PATIENCE, "the peer has been silent for {PATIENCE:?}");
        Ok(false)
    }
}
