//! Hits in a registration cache: finding a random one-page entry, and letting it go. A registration
//! does nothing, and no NIC takes part, since a hit never reaches one.

mod ucx;

use std::convert::Infallible;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Barrier;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use huygens_bus::{Memory, PAGE_BYTES};
use huygens_mr_cache::{Access, Cache, Settings};
use serde::{Deserialize, Serialize};

use crate::pair::{self, Role};
use crate::software::Software;

const BATCH: u32 = 4096;
/// The pages are never touched. A gap after each keeps them apart.
const STRIDE: usize = 2 * PAGE_BYTES;

/// Whose cache it is, and who uses it. Ours is under memhooks, as UCX's is under its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Users {
    Ucx,
    OneThread,
    /// Each has half of the entries, as threads have their own buffers.
    TwoThreads,
    /// The same cache and the same half, while the other half lies idle.
    OneOfTwoThreads,
    /// Both use all the entries.
    TwoSharingThreads,
}

/// Holds its first address. It is aligned like the library's, which keeps each one's count of
/// users in a cache line of its own.
#[repr(align(64))]
struct Registration(usize);

/// The hits in a second, of all threads together.
pub(crate) fn hits_per_second(users: Users, entries: usize, software: &Software) -> Result<f64> {
    let memory = Memory::zeroed(entries * STRIDE)?;
    let first_page = memory.as_ptr().addr().get();
    let (rate, misses) = if users == Users::Ucx {
        let cache = ucx::Cache::new(&software.libucp(), entries)?;
        pair::pin(Role::Initiator)?;
        (hit(first_page, entries, 1, || (), |page| cache.serves(page))?, ucx::misses())
    } else {
        let mut settings = Settings::default();
        (settings.max_count, settings.max_bytes) = (entries, usize::MAX);
        settings.monitor = "memhooks".parse().map_err(|error| anyhow!("{error}"))?;
        let cache = Cache::new(settings);
        let monitor = cache.monitor();
        ensure!(monitor.name == "memhooks", "the monitor is {monitor}");
        let rate = hit_ours(&cache, users, first_page, entries)?;
        (rate, cache.statistics().misses as usize)
    };
    ensure!(misses == entries, "{misses} requests missed, with {entries} entries");
    Ok(rate)
}

fn hit_ours(
    cache: &Cache<Registration>,
    users: Users,
    first_page: usize,
    entries: usize,
) -> Result<f64> {
    let serves = |page: usize| {
        let register = |bytes: Range<usize>, _| Ok::<_, Infallible>(Registration(bytes.start));
        let Ok(lease) = cache.get(page..page + PAGE_BYTES, Access::ReadWrite, register);
        lease.registration.0 + lease.offset == page
    };
    let both = [Role::Initiator, Role::Target];
    let roles = if matches!(users, Users::OneThread | Users::OneOfTwoThreads) {
        &both[..1]
    } else {
        &both[..]
    };
    if matches!(users, Users::TwoSharingThreads | Users::OneOfTwoThreads) {
        fill(first_page, entries, serves)?;
    }
    let start_line = Barrier::new(roles.len());
    let run = |role: Role| {
        let (first_page, entries) = match users {
            Users::TwoThreads | Users::OneOfTwoThreads => {
                (first_page + role as usize * entries / 2 * STRIDE, entries / 2)
            }
            _ => (first_page, entries),
        };
        let pinned = pair::pin(role);
        let rate = hit(first_page, entries, role as u64 + 1, || _ = start_line.wait(), serves);
        pinned.and(rate)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = roles.iter().map(|&role| scope.spawn(move || run(role))).collect();
        threads.into_iter().map(|it| it.join().expect("a thread's panic ends the run")).sum()
    })
}

fn fill(first_page: usize, entries: usize, serves: impl Fn(usize) -> bool) -> Result<()> {
    let are_served = (0..entries).all(|entry| serves(first_page + entry * STRIDE));
    ensure!(are_served, "the cache gave a registration of other pages");
    Ok(())
}

/// One thread's hits in a second. It calls `ready` once it has registered its pages.
fn hit(
    first_page: usize,
    entries: usize,
    mut random: u64,
    ready: impl FnOnce(),
    serves: impl Fn(usize) -> bool,
) -> Result<f64> {
    let filled = fill(first_page, entries, &serves);
    ready();
    filled?;
    let (_, seconds) = pair::time_batches(BATCH, |_| {
        for _ in 0..BATCH {
            random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            let page = first_page + (((random >> 32) as usize * entries) >> 32) * STRIDE;
            ensure!(serves(black_box(page)), "the cache gave a registration of other pages");
        }
        Ok(())
    })?;
    Ok(1.0 / seconds)
}
