//! A cache of memory registrations, for any NIC.
//!
//! Registering memory pins its pages, and takes microseconds. A [`Cache`] keeps each
//! registration, so that the next use of a buffer takes nanoseconds. But a pin follows pages
//! and not addresses: once a buffer is freed, its registration leads to pages that the program no
//! longer has, and nothing faults. So the cache keeps only what a [monitor](MonitorChoice) can
//! watch. Any other memory is registered for each use.
//!
//! ```
//! use std::convert::Infallible;
//!
//! use huygens_mr_cache::{Access, Cache, Settings};
//!
//! // A real NIC would pin the pages.
//! let register = |bytes, _access| Ok::<_, Infallible>(bytes);
//!
//! let cache = Cache::new(Settings::default());
//! let buffer = vec![0_u8; 10_000];
//! let start = buffer.as_ptr().addr();
//! let lease = cache.get(start..start + buffer.len(), Access::Read, register)?;
//! assert_eq!(lease.registration.start + lease.offset, start);
//! # Ok::<(), Infallible>(())
//! ```
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("the registration cache needs 64-bit Linux");

mod cache;
pub mod heap;
mod history;
mod monitor;
mod pages;
pub mod process;
mod settings;
#[cfg(test)]
mod test_memory;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cache::{Access, Cache, Entry, Lease, Refusal, Statistics};
pub use history::{Event, EventKind, History};
#[cfg(any(test, feature = "testing"))]
pub use monitor::Kdreg2Model;
pub use monitor::{MonitorChoice, MonitorStatus};
pub use settings::Settings;

/// No lock here is held over a caller's code, so a panic elsewhere leaves its data whole.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
