//! Atomics, and the atomic write.

use std::thread;
use std::time::Instant;

use huygens::{Atomic, Comparison, Operation};

use crate::rig::{PATIENCE, Pair, assert_holds, pattern};

crate::cases![
    atomics_apply_and_fetch_the_old_value,
    a_swap_stores_and_does_not_add,
    concurrent_fetch_adds_each_get_their_own_ticket,
    an_atomic_write_is_whole_and_follows_earlier_puts,
];

fn atomics_apply_and_fetch_the_old_value(pair: &Pair) {
    let ((window, remote), mut endpoint) = (pair.window(32), pair.endpoint());
    let swap_if =
        |operand, new| Atomic::CompareSwap { operand, comparison: Comparison::Equal, new };
    for (atomic, old) in [(Atomic::Sum(7_u64), 0), (swap_if(6, 1), 7), (swap_if(7, 9), 7)] {
        assert_eq!(endpoint.fetch_atomic(atomic, remote.at(0)).unwrap(), old);
    }
    endpoint.atomic(Atomic::BitwiseOr(0x81_u8), remote.at(9)).unwrap();
    endpoint.atomic(Atomic::Min(-2_i32), remote.at(16)).unwrap();
    endpoint.atomic(Atomic::Sum(1.5_f64), remote.at(24)).unwrap();
    let words = [0, 8, 16, 24].map(|offset| window.load_u64(offset).unwrap());
    assert_eq!(words, [9, 0x8100, 0xffff_fffe, 1.5_f64.to_bits()]);
}

/// Under HPE's driver, the NIC's own unsigned swap would add.
fn a_swap_stores_and_does_not_add(pair: &Pair) {
    let ((_window, remote), mut endpoint) = (pair.window(16), pair.endpoint());
    for (new, old) in [(5_u8, 0_u8), (5, 5), (3, 5), (0, 3)] {
        let long = endpoint.fetch_atomic(Atomic::Swap(u64::from(new)), remote.at(0)).unwrap();
        let short = endpoint.fetch_atomic(Atomic::Swap(u32::from(new)), remote.at(8)).unwrap();
        assert_eq!((long, short), (old.into(), old.into()));
    }
}

fn concurrent_fetch_adds_each_get_their_own_ticket(pair: &Pair) {
    let (_window, remote) = pair.window(8);
    let draw = || {
        let mut endpoint = pair.endpoint();
        let draw_one = |_| endpoint.fetch_atomic(Atomic::Sum(1_u64), remote.at(0)).unwrap();
        (0..50).map(draw_one).collect::<Vec<_>>()
    };
    let mut tickets = thread::scope(|scope| {
        [scope.spawn(draw), scope.spawn(draw)].map(|thread| thread.join().unwrap()).concat()
    });
    tickets.sort_unstable();
    assert_eq!(tickets, (0..100).collect::<Vec<_>>());
}

fn an_atomic_write_is_whole_and_follows_earlier_puts(pair: &Pair) {
    const EVERY_BYTE: u64 = 0x0101_0101_0101_0101;
    let ((data, remote_data), (flag, remote_flag)) = (pair.window(30_000), pair.window(8));
    let mut endpoint = pair.endpoint();
    for round in 1..=8 {
        let bytes = pattern(30_000, round as usize);
        let source = pair.buffer(&bytes);
        endpoint.post(Operation::put(&source, remote_data.at(0)).quiet()).unwrap();
        let announce = Operation::atomic_write(round * EVERY_BYTE, remote_flag.at(0));
        endpoint.post(announce.quiet()).unwrap();
        let deadline = Instant::now() + PATIENCE;
        let seen = loop {
            let seen = flag.load_u64(0).unwrap();
            if seen != (round - 1) * EVERY_BYTE || Instant::now() > deadline {
                break seen;
            }
            pair.target.progress().unwrap();
        };
        assert_eq!(seen, round * EVERY_BYTE);
        assert_holds(&data, &bytes);
        endpoint.wait_until_idle().unwrap();
    }
}
