//! The stages that need the link.

use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use huygens_cassini::csr::telemetry::{PACKET_TIMEOUTS, PACKETS_RECEIVED, PACKETS_SENT};
use huygens_cassini::{DmaOpcode, ReturnCode};
use huygens_driver::LinkState;

use crate::report::Record;
use crate::selftest::helper::{self, Helper, Order};
use crate::selftest::rig::Rig;
use crate::selftest::station::{AREA_BYTES, Refused, Station, layout};
use crate::selftest::verdict::Verdict;

const NO_PEER: &str =
    "it needs another node; run `huygens selftest --listen` there, and give --peer";

pub(super) fn link(rig: &Rig<'_>) -> anyhow::Result<Verdict> {
    Ok(match LinkState::read(&rig.bus, rig.chip) {
        LinkState::Up => Verdict::pass("aligned, with no faults"),
        LinkState::Faulty => bail!("the link is aligned, but reports faults or symbol errors"),
        LinkState::Down => Verdict::skip(
            "the link is down, as expected after a reset: training it needs firmware that is not public",
        ),
    })
}

pub(super) fn loopback(rig: &mut Rig<'_>) -> anyhow::Result<Verdict> {
    rig.counting(&[PACKETS_SENT, PACKETS_RECEIVED], |rig| {
        let mut station = Station::open(&rig.device()?, rig.network, &rig.recorder)?;
        let own = station.address;
        for (what, opcode, is_restricted, bytes) in [
            ("a restricted put of 8 bytes", DmaOpcode::PUT, true, 8),
            ("a restricted put of several packets", DmaOpcode::PUT, true, AREA_BYTES),
            ("a restricted get", DmaOpcode::GET, true, AREA_BYTES),
            ("a matched put", DmaOpcode::PUT, false, AREA_BYTES),
            ("a matched get", DmaOpcode::GET, false, AREA_BYTES),
        ] {
            // A get brings back what the put before it left.
            let lands_at = if opcode == DmaOpcode::PUT {
                station.fill_outbox();
                layout::area(0)
            } else {
                layout::FETCHED
            };
            let command = station.command(opcode, own, layout::area(0), bytes);
            let command = if is_restricted { Station::restricted(command, own) } else { command };
            station.run(command).and_then(|()| station.check(lands_at, bytes)).context(what)?;
        }
        Ok(())
    })?;
    Ok(Verdict::pass(format!(
        "restricted and matched puts and gets of up to {AREA_BYTES} bytes arrived whole"
    )))
}

pub(super) fn two_nodes(rig: &mut Rig<'_>) -> anyhow::Result<Verdict> {
    let timeouts = rig.count(PACKET_TIMEOUTS);
    let Some((station, [helper, ..])) = meet(rig, 1)? else { return Ok(Verdict::skip(NO_PEER)) };
    let node = helper.address.node;
    station.fill_outbox();
    let put = station.command(DmaOpcode::PUT, helper.address, layout::area(0), AREA_BYTES);
    station.run(put).with_context(|| format!("a put to node {node}"))?;
    helper.give(station, Order::Echo)?;
    helper.wait(station).with_context(|| format!("a put from node {node}"))?;
    station.check(layout::area(helper.slot), AREA_BYTES)?;
    ensure!(rig.count(PACKET_TIMEOUTS) == timeouts, "the data arrived, but a packet timed out");
    Ok(Verdict::pass(format!("{AREA_BYTES} bytes went to node {node}, and it put them back whole")))
}

pub(super) fn stress(rig: &mut Rig<'_>) -> anyhow::Result<Verdict> {
    let Some((station, helpers)) = meet(rig, layout::HELPERS)? else {
        return Ok(Verdict::skip(NO_PEER));
    };
    let (own, before) = (station.address, station.word(layout::TOTAL));
    station.fill_outbox();
    for helper in &mut *helpers {
        station.run(station.command(
            DmaOpcode::PUT,
            helper.address,
            layout::area(0),
            AREA_BYTES,
        ))?;
        helper.give(station, Order::Load)?;
    }
    helper::load(station, own, 0)?;
    helpers.iter_mut().try_for_each(|helper| helper.wait(station))?;
    let senders = helpers.len() + 1;
    (0..senders).try_for_each(|slot| station.check(layout::area(slot), AREA_BYTES))?;
    let (total, sent) =
        (station.word(layout::TOTAL).wrapping_sub(before), senders as u64 * helper::ADDITIONS);
    ensure!(total == sent, "{sent} fetch-adds of 1 came to {total}");

    let gone = helpers[0].address;
    helpers[0].dismiss(station)?;
    // While it closes, it may still take a put or refuse it.
    let put = station.command(DmaOpcode::PUT, gone, layout::area(0), 8);
    let failure = station.repeat_until("a put to a node that has closed to fail", |station| {
        thread::sleep(Duration::from_millis(20));
        station.run(put).err().filter(|error| {
            error.downcast_ref().is_none_or(|Refused(code)| *code == ReturnCode::UNDELIVERABLE)
        })
    })?;
    failure.downcast::<Refused>().context("a put to a node that has closed")?;
    station
        .run(station.command(DmaOpcode::PUT, own, layout::area(0), 8))
        .context("a put after a lost one")?;
    Ok(Verdict::pass(format!(
        "{senders} senders at once lost nothing; a put to a node that had closed was cancelled"
    )))
}

/// Our station and up to `wanted` other nodes, unless there can be none.
fn meet<'rig>(
    rig: &'rig mut Rig<'_>,
    wanted: usize,
) -> anyhow::Result<Option<(&'rig mut Station, &'rig mut [Helper])>> {
    let peer = rig.arguments.peer;
    if rig.is_card && peer.is_none() {
        return Ok(None);
    }
    if rig.station.is_none() {
        rig.recorder.record(&Record::Peer);
        rig.station = Some(Station::open(&rig.device()?, rig.network, &rig.recorder)?);
    }
    while rig.helpers.len() < peer.map_or(wanted, |_| 1) {
        let slot = rig.helpers.len() + 1;
        rig.helpers.push(match peer {
            Some(address) => Helper::remote(address, slot),
            None => Helper::simulated(&rig.options, rig.network, slot)?,
        });
    }
    Ok(rig.station.as_mut().map(|station| (station, &mut rig.helpers[..])))
}
