//! The other nodes of a self-test: simulated NICs on threads, or a process with `--listen`.
//!
//! A helper takes its orders by RMA: the words of an order, and then its number. It answers by
//! putting that number in the inbox of the node that gave it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use huygens_backend::DeviceName;
use huygens_cassini::{DmaOpcode, NodeId, VirtualNetworkId};
use huygens_driver::{Device, DeviceOptions, LinkState};
use serde_json::json;

use super::rig::Rig;
use super::station::{AREA_BYTES, Station, layout};
use crate::input::{BadInput, bad_input};
use crate::partner::{LAST_ANSWER, PATIENCE};
use crate::report::{Record, Recorder};
use crate::{Common, output};

/// What each sender adds to the total under load, so many at a time.
pub(super) const ADDITIONS: u64 = 1024;
const ADDITIONS_AT_ONCE: usize = 16;
const LOOK_EVERY: Duration = Duration::from_millis(1);
const ADDRESS_PREFIX: &str = "selftest:";

/// A station's node, and the match bits of its inbox.
#[derive(Clone, Copy, Debug)]
pub(super) struct HelperAddress {
    pub(super) node: NodeId,
    pub(super) key: u64,
}

impl fmt::Display for HelperAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{ADDRESS_PREFIX}{}:{:016x}", self.node, self.key)
    }
}

impl FromStr for HelperAddress {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let parts = text.trim().strip_prefix(ADDRESS_PREFIX).and_then(|rest| rest.split_once(':'));
        let address = parts.and_then(|(node, key)| {
            let node = node.parse().ok().filter(|&node| node < NodeId::COUNT)?;
            Some(Self { node: NodeId::wrapping(node), key: u64::from_str_radix(key, 16).ok()? })
        });
        address.ok_or_else(|| bad_input!("give the address that `selftest --listen` printed"))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Order {
    /// Put the data in slot 0 back.
    Echo = 1,
    /// Do that many times over, and add to the total.
    Load = 2,
    Close = 3,
}

/// The handle of the node under test on a helper.
pub(super) struct Helper {
    pub(super) address: HelperAddress,
    /// Its place in our inbox.
    pub(super) slot: usize,
    orders_given: u64,
    is_dismissed: bool,
    thread: Option<JoinHandle<anyhow::Result<()>>>,
    must_stop: Arc<AtomicBool>,
}

impl Helper {
    pub(super) fn remote(address: HelperAddress, slot: usize) -> Self {
        Self {
            address,
            slot,
            orders_given: 0,
            is_dismissed: false,
            thread: None,
            must_stop: Arc::default(),
        }
    }

    pub(super) fn simulated(
        options: &DeviceOptions,
        network: VirtualNetworkId,
        slot: usize,
    ) -> anyhow::Result<Self> {
        let mut sound = DeviceOptions::default();
        sound.packet_timeout = options.packet_timeout;
        let device = Device::open(DeviceName::Simulator.open(None)?, &sound)?;
        let mut station = Station::open(&device, network, &Recorder::default())?;
        let mut helper = Self::remote(station.address, slot);
        let must_stop = Arc::clone(&helper.must_stop);
        helper.thread = Some(
            thread::Builder::new()
                .spawn(move || serve(&mut station, |_| !must_stop.load(Relaxed)))?,
        );
        Ok(helper)
    }

    pub(super) fn give(&mut self, station: &mut Station, order: Order) -> anyhow::Result<()> {
        let (own, to) = (station.address, self.address);
        let words = [order as u64, self.slot as u64, own.node.index() as u64, own.key];
        self.orders_given += 1;
        let given = station.tell(to, layout::ORDER + 8, &words);
        let given = given.and_then(|()| station.tell(to, layout::ORDER, &[self.orders_given]));
        given.with_context(|| format!("a put to node {}", to.node))
    }

    /// Waits until it has carried out its last order.
    pub(super) fn wait(&mut self, station: &mut Station) -> anyhow::Result<()> {
        let is_done =
            |station: &Station| station.word(layout::ANSWERS + 8 * self.slot) == self.orders_given;
        let has_ended = || self.thread.as_ref().is_some_and(JoinHandle::is_finished);
        station.repeat_until("the other node", |station| {
            (is_done(station) || has_ended()).then_some(())
        })?;
        if is_done(station) { Ok(()) } else { self.join().context("the other node failed") }
    }

    /// Tells it to close its NIC, unless that has been done.
    pub(super) fn dismiss(&mut self, station: &mut Station) -> anyhow::Result<()> {
        if std::mem::replace(&mut self.is_dismissed, true) {
            Ok(())
        } else {
            self.give(station, Order::Close)
        }
    }

    fn join(&mut self) -> anyhow::Result<()> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        thread.join().map_err(|_| anyhow!("its thread panicked"))?
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.must_stop.store(true, Relaxed);
        // A failure that mattered has failed a stage.
        let _ = self.join();
    }
}

/// Serves as the helper of a self-test elsewhere. It waits for that to begin as long as it takes.
pub(super) fn listen(common: &Common, rig: &mut Rig<'_>) -> anyhow::Result<()> {
    ensure!(
        LinkState::read(&rig.bus, rig.chip) != LinkState::Down,
        "no peer can reach this NIC: its link is down"
    );
    rig.recorder.announce(&Record::Peer)?;
    let mut station = Station::open(&rig.device()?, rig.network, &rig.recorder)?;
    let address = station.address.to_string();
    output::result(common, || json!({ "address": address }), || [&address])?;
    output::note("waiting for `huygens selftest --peer ADDRESS`");
    let patience = PATIENCE.mul_f64(rig.arguments.timeout_scale.max(1.0));
    serve(&mut station, |last_order| last_order.is_none_or(|given| given.elapsed() < patience))
}

/// Carries out orders until it is told to close. `may_wait` is given the time of the last one.
fn serve(station: &mut Station, may_wait: impl Fn(Option<Instant>) -> bool) -> anyhow::Result<()> {
    const ECHO: u64 = Order::Echo as u64;
    const LOAD: u64 = Order::Load as u64;
    const CLOSE: u64 = Order::Close as u64;
    let (mut done, mut last_order) = (0, None);
    loop {
        let [number, order, slot, node, key] =
            std::array::from_fn(|word| station.word(layout::ORDER + 8 * word));
        if number == done {
            ensure!(may_wait(last_order), "the peer has fallen silent");
            thread::sleep(LOOK_EVERY);
            continue;
        }
        let (peer, slot) =
            (HelperAddress { node: NodeId::wrapping(node as usize), key }, slot as usize);
        station.turn_data_around();
        match (order, slot) {
            (ECHO, 1..=layout::HELPERS) => {
                station.run(station.command(
                    DmaOpcode::PUT,
                    peer,
                    layout::area(slot),
                    AREA_BYTES,
                ))?;
            }
            (LOAD, 1..=layout::HELPERS) => load(station, peer, slot)?,
            (CLOSE, _) => {
                thread::sleep(LAST_ANSWER);
                return Ok(());
            }
            _ => bail!(
                "the peer gave order {order}, which means nothing; run the same version on both"
            ),
        }
        station.tell(peer, layout::ANSWERS + 8 * slot, &[number])?;
        (done, last_order) = (number, Some(Instant::now()));
    }
}

/// Adds [`ADDITIONS`] to the total of `peer` one by one, among puts to its area for `slot`.
pub(super) fn load(station: &mut Station, peer: HelperAddress, slot: usize) -> anyhow::Result<()> {
    let mut batches = (0..ADDITIONS).step_by(ADDITIONS_AT_ONCE);
    batches.try_for_each(|_| station.add_and_put(peer, ADDITIONS_AT_ONCE, layout::area(slot)))
}
