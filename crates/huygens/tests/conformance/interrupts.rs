//! Sleeping until the NIC interrupts.

use std::time::{Duration, Instant};

use huygens::{Endpoint, Operation};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::rig::{PATIENCE, Pair, assert_holds, pattern};

crate::cases![
    the_descriptor_becomes_readable_for_each_completion,
    an_interrupt_wakes_only_its_own_endpoint,
    a_blocking_wait_ends_with_the_completion_or_else_the_timeout,
];

fn becomes_readable(endpoint: &Endpoint, timeout: Duration) -> bool {
    let mut watched = [PollFd::new(endpoint.wait_descriptor().unwrap(), PollFlags::POLLIN)];
    poll(&mut watched, PollTimeout::try_from(timeout).unwrap()).unwrap() == 1
}

fn the_descriptor_becomes_readable_for_each_completion(pair: &Pair) {
    let ((_window, remote), mut endpoint) = (pair.window(8), pair.endpoint());
    for round in 0..10 {
        assert!(endpoint.prepare_to_sleep().unwrap());
        endpoint.post(Operation::atomic_write(round, remote.at(0)).with_context(round)).unwrap();
        let completion = loop {
            assert!(becomes_readable(&endpoint, PATIENCE), "no interrupt in round {round}");
            // An interrupt of the round before may come late, and so early for this one.
            let may_sleep = endpoint.prepare_to_sleep().unwrap();
            if let Some(completion) = (!may_sleep).then(|| endpoint.poll().unwrap()).flatten() {
                break completion;
            }
        };
        assert!(completion.result.is_ok() && completion.context == round, "{completion:?}");
    }
}

fn an_interrupt_wakes_only_its_own_endpoint(pair: &Pair) {
    let (_window, remote) = pair.window(8);
    let (mut busy, mut idle) = (pair.endpoint(), pair.endpoint());
    assert!(busy.prepare_to_sleep().unwrap() && idle.prepare_to_sleep().unwrap());
    busy.post(Operation::atomic_write(1, remote.at(0))).unwrap();
    assert!(becomes_readable(&busy, PATIENCE));
    assert!(!becomes_readable(&idle, Duration::from_millis(10)));
}

/// The puts outlast the polling with which a wait starts, even if that loses its core for a while.
/// Without an interrupt, the wait would find the completion only at its timeout.
fn a_blocking_wait_ends_with_the_completion_or_else_the_timeout(pair: &Pair) {
    let (bytes, (window, remote)) = (pattern(2 << 20, 3), pair.window(2 << 20));
    let (source, mut endpoint) = (pair.buffer(&bytes), pair.endpoint());
    let (start, brief) = (Instant::now(), Duration::from_millis(20));
    assert!(endpoint.wait(brief).unwrap().is_none());
    assert!(start.elapsed() >= brief);

    for _ in 0..48 {
        endpoint.post(Operation::put(&source, remote.at(0)).quiet()).unwrap();
    }
    let id = endpoint.post(Operation::put(&source, remote.at(0)).until_visible()).unwrap();
    let completion = endpoint.wait(PATIENCE).unwrap().unwrap();
    assert!(start.elapsed() < PATIENCE, "the wait slept through the completion");
    assert!(completion.id == id && completion.result.is_ok(), "{completion:?}");
    assert_holds(&window, &bytes);
}
