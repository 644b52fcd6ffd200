//! Put, get and flush.

use std::time::{Duration, Instant};

use huygens::{Endpoint, Operation, Region};

use crate::rig::{PATIENCE, Pair, assert_holds, pattern};

crate::cases![
    a_put_changes_exactly_its_bytes,
    a_get_changes_exactly_its_bytes,
    a_flush_makes_earlier_puts_visible,
    writes_land_in_order_as_the_rings_wrap,
    deferred_writes_start_with_the_next_plain_one_or_with_any_look,
    running_a_deferred_operation_starts_it,
    a_batch_that_is_not_deferred_starts_though_its_pieces_are,
];

/// Around a word, a packet and a page, and more than a huge page.
const LENGTHS: [usize; 8] = [0, 1, 8, 2047, 2049, 4096, 70_001, (2 << 20) + 5];
const MARGIN: usize = 13;

fn with_margins(bytes: &[u8]) -> Vec<u8> {
    [&[0; MARGIN], bytes, &[0; MARGIN]].concat()
}

fn a_put_changes_exactly_its_bytes(pair: &Pair) {
    let mut endpoint = pair.endpoint();
    for length in LENGTHS {
        let bytes = pattern(length + 3, length);
        let (window, remote) = pair.window(length + 2 * MARGIN);
        endpoint.put(pair.buffer(&bytes).slice(3..), remote.at(MARGIN as u64)).unwrap();
        assert_holds(&window, &with_margins(&bytes[3..]));
    }
}

fn a_get_changes_exactly_its_bytes(pair: &Pair) {
    let mut endpoint = pair.endpoint();
    for length in LENGTHS {
        let (bytes, (window, remote)) = (pattern(length + 3, length), pair.window(length + 3));
        window.write(0, &bytes).unwrap();
        let sink = pair.buffer(&vec![0; length + 2 * MARGIN]);
        endpoint.get(sink.slice(MARGIN..MARGIN + length), remote.at(3)).unwrap();
        assert_holds(&sink, &with_margins(&bytes[3..]));
    }
}

fn a_flush_makes_earlier_puts_visible(pair: &Pair) {
    let (bytes, (window, remote)) = (pattern(16 * 5000, 2), pair.window(16 * 5000));
    let (source, mut endpoint) = (pair.buffer(&bytes), pair.endpoint());
    for start in (0..bytes.len()).step_by(5000) {
        let put = Operation::put(source.slice(start..start + 5000), remote.at(start as u64));
        endpoint.post(put.quiet()).unwrap();
    }
    endpoint.flush(&remote).unwrap();
    assert_holds(&window, &bytes);
}

fn writes_land_in_order_as_the_rings_wrap(pair: &Pair) {
    let (window, remote) = pair.window(8);
    let mut endpoint = pair.initiator.endpoint_with_depth(16).unwrap();
    for round in 0..64_u64 {
        for value in 8 * round..8 * round + 8 {
            endpoint.post(Operation::inject(&value.to_le_bytes(), remote.at(0)).quiet()).unwrap();
        }
        endpoint.flush(&remote).unwrap();
        assert_eq!(window.load_u64(0).unwrap(), 8 * round + 7);
    }
}

fn deferred_writes_start_with_the_next_plain_one_or_with_any_look(pair: &Pair) {
    let (window, remote) = pair.window(16);
    let plain =
        |endpoint: &mut Endpoint| endpoint.post(Operation::inject(&[1], remote.at(8))).map(drop);
    let starters: [&dyn Fn(&mut Endpoint) -> _; 5] = [
        &plain,
        &|endpoint| endpoint.poll().map(drop),
        &|endpoint| endpoint.take().map(drop),
        &|endpoint| endpoint.wait(Duration::ZERO).map(drop),
        &|endpoint| endpoint.prepare_to_sleep().map(drop),
    ];
    for (last, start) in (1_u64..).map(|round| 100 * round).zip(starters) {
        let mut endpoint = pair.endpoint();
        // More than one doorbell's worth, and some over.
        for value in last - 20..=last {
            let write = Operation::atomic_write(value, remote.at(0)).until_visible();
            endpoint.post(write.deferred()).unwrap();
        }
        start(&mut endpoint).unwrap();
        await_write(pair, &window, last);
    }
}

fn running_a_deferred_operation_starts_it(pair: &Pair) {
    let (window, remote) = pair.window(8);
    let write = Operation::atomic_write(7, remote.at(0)).until_visible();
    pair.endpoint().run(write.deferred()).map(drop).unwrap();
    assert_eq!(window.load_u64(0).unwrap(), 7);
}

fn a_batch_that_is_not_deferred_starts_though_its_pieces_are(pair: &Pair) {
    let (window, remote) = pair.window(8);
    let (mut endpoint, bytes) = (pair.endpoint(), 7_u64.to_le_bytes());
    let pieces = [Operation::inject(&bytes, remote.at(0)).deferred()];
    endpoint.post(Operation::batch(&remote, &pieces).until_visible()).unwrap();
    await_write(pair, &window, 7);
}

/// Waits for `value` at the start of `window`, and touches no endpoint meanwhile.
fn await_write(pair: &Pair, window: &Region, value: u64) {
    let deadline = Instant::now() + PATIENCE;
    while window.load_u64(0).unwrap() != value {
        assert!(Instant::now() < deadline, "the write of {value} never started");
        pair.initiator.progress().unwrap();
    }
}
