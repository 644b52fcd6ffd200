//! What strict mode does to packets that the library never sends. This runs in real time.

use std::time::Duration;

use huygens_bus::Bus;
use huygens_cassini::ReturnCode;
use huygens_driver::{DeviceOptions, PortalOptions};
use huygens_sim_attach::{InProcess, LockLimit, Strict, VirtualFabric};

use crate::rig::{INITIATOR, Node, Pair, TARGET, drain, load};

const PUTS: u64 = 4;

/// Puts one word after another to one place, and gives their numbers in the order answered.
fn order_of_puts(is_restricted: bool) -> Vec<u64> {
    let fabric = format!("reordering-{is_restricted}-{}", std::process::id());
    let mut options = DeviceOptions::default();
    options.peer_timeout = Duration::from_secs(30);
    options.packet_timeout = Some(options.peer_timeout);
    let [initiator, target] = [INITIATOR, TARGET].map(|node| {
        let mut nic = InProcess::on_fabric(fabric.as_bytes());
        nic.node = Some(node);
        nic.strict.insert(Strict::default()).lock_limit = LockLimit::Bytes(u64::MAX);
        Node::open(&VirtualFabric::new(1), nic.attach().unwrap(), &options)
    });
    let mut pair = Pair::of(initiator, target, PortalOptions::default()).exposing_memory();
    for number in 0..PUTS {
        let put = pair.put(8).with_restricted(is_restricted).with_flush(true).with_user_ptr(number);
        let put = put.with_local_addr(put.local_addr().offset(8 * number));
        pair.initiator.transmit.push_dma(put).unwrap();
    }
    pair.initiator.transmit.launch();

    let (Bus { scheduler, .. }, mut order) = (pair.initiator.device.bus().clone(), Vec::new());
    let all_answered = scheduler.poll_for(options.peer_timeout, || {
        for event in drain(&mut pair.initiator.events) {
            assert_eq!(event.return_code(), ReturnCode::OK);
            order.push(event.initiator().unwrap().user_ptr());
        }
        order.get(PUTS as usize - 1).copied()
    });
    let last = load(&pair.initiator.memory, 8 * all_answered.unwrap() as usize, 8);
    assert_eq!(load(&pair.target.memory, 0, 8), last);
    order
}

#[test]
fn restricted_puts_land_newest_first_and_the_others_in_order() {
    assert_eq!(order_of_puts(true), [3, 2, 1, 0]);
    assert_eq!(order_of_puts(false), [0, 1, 2, 3]);
}
