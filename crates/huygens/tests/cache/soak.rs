//! Eight threads that allocate, send, free and trim.

use std::time::Instant;
use std::{env, thread};

use huygens::{CacheSettings, MonitorChoice};
use huygens_ctl::{Request, TrimAction, TrimStatus, ask};
use nix::libc;
use nix::unistd::alarm;

use crate::memory::call;
use crate::rig::{Rig, builder};
use crate::{Need, PATIENCE, Test};

/// Set to 1, it asks for the long runs.
pub(crate) const VARIABLE: &str = "HUYGENS_SOAK";
const THREADS: u64 = 8;
/// glibc maps and unmaps each block from this size on.
const MAPPED_BYTES: usize = 24 << 10;

pub(crate) fn tests() -> Vec<Test> {
    crate::tests! {
        no_stale_byte_and_no_deadlock_under_userfaultfd: [Need::Pins, Need::Userfaultfd],
        no_stale_byte_and_no_deadlock_under_memhooks: [Need::Pins, Need::Memhooks],
        with_invalidation_off_stale_bytes_are_sent: [Need::Pins],
    }
}

fn is_long() -> bool {
    env::var(VARIABLE).is_ok_and(|value| value == "1")
}

fn no_stale_byte_and_no_deadlock_under_userfaultfd() {
    assert_eq!(stale_rounds(MonitorChoice::Userfaultfd, is_long()), 0);
}

fn no_stale_byte_and_no_deadlock_under_memhooks() {
    assert_eq!(stale_rounds(MonitorChoice::Memhooks, is_long()), 0);
}

fn with_invalidation_off_stale_bytes_are_sent() {
    assert_ne!(stale_rounds(MonitorChoice::Blind, false), 0);
}

fn stale_rounds(monitor: MonitorChoice, is_long: bool) -> usize {
    let rounds = if is_long { 1_000_000 } else { 4000 };
    // SAFETY: there is no other thread yet.
    unsafe { env::set_var("HUYGENS_MEMLOCK", "unlimited") };
    call!(mallopt(libc::M_MMAP_THRESHOLD, MAPPED_BYTES.try_into().unwrap()));
    call!(mallopt(libc::M_TRIM_THRESHOLD, 0));
    call!(mallopt(libc::M_TOP_PAD, 0));
    // Few arenas make threads reuse each other's addresses, and few entries make them evict.
    call!(mallopt(libc::M_ARENA_MAX, 3));
    let mut settings = CacheSettings::with_monitor(monitor);
    settings.max_count = 24;
    let domain =
        builder().device("sim:strict").cache(settings).control_socket(true).open().unwrap();
    let (peer, start) = (builder().open().unwrap(), Instant::now());
    let stale = thread::scope(|scope| {
        let spawn = |seed| {
            let rig = Rig::between(&domain, &peer);
            scope.spawn(move || churn(rig, seed, rounds / THREADS))
        };
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    let statistics = domain.cache_statistics();
    assert!(statistics.hits > 0 && statistics.evictions > 0, "{statistics:?}");
    assert_eq!(domain.findings().unwrap().is_empty(), stale == 0);
    assert_eq!(domain.unchecked().unwrap(), [""; 0]);
    if is_long {
        println!("{rounds} rounds, {stale} stale, in {:.0?}: {statistics:?}", start.elapsed());
    }
    stale
}

/// Returns the number of rounds in which the wrong bytes moved.
fn churn(mut rig: Rig, mut random: u64, rounds: u64) -> usize {
    let mut draw = |below: usize| {
        random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (random >> 33) as usize % below
    };
    let mut blocks = [const { Vec::new() }; 4];
    let is_stale = |round: &u64| {
        // If one thread hangs, the alarm goes off once the others have finished.
        if round.is_multiple_of(256) {
            alarm::set(PATIENCE);
        }
        let length = if draw(8) == 0 { MAPPED_BYTES } else { 512 } + draw(8192);
        let (block, value) = (&mut blocks[draw(4)], 1 + draw(255) as u8);
        *block = Vec::new();
        match draw(1024) {
            0 => drop(
                ask::<TrimStatus>(std::process::id(), Request::Trim(TrimAction::Call)).unwrap(),
            ),
            1..32 => drop(call!(malloc_trim(0))),
            _ => {}
        }
        *block = vec![value; length];
        !if draw(4) == 0 { rig.fetches(block, !value) } else { rig.delivers(block) }
    };
    (0..rounds).filter(is_stale).count()
}
