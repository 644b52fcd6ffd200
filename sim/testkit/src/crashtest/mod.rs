//! Cuts the power under a [log](huygens::log) that is being appended to, and checks what is left.
//!
//! One seed is one story. A writer commits batches of random records while the seed picks up to two
//! mishaps, and last a power cut at the server. The check knows nothing of the protocol: every record
//! that was acknowledged or recovered must be there, and every record before the tail must be whole.
//!
//! ```
//! use huygens::Platform;
//! use huygens_sim_testkit::crashtest::{CrashTest, Protocol};
//!
//! let test = CrashTest::new(Protocol::NoFlush, Platform::Cached);
//! let failure = (0..100).map(|seed| test.run(seed).unwrap()).find(|it| it.violation.is_some());
//! assert!(failure.unwrap().timeline.contains("never written back"));
//! ```

mod protocol;
mod story;

use huygens::Platform;
pub use protocol::Protocol;

use crate::BoxedError;

/// What to try, on which hardware.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CrashTest {
    /// How the writer commits.
    pub protocol: Protocol,
    /// The server's storage.
    pub platform: Platform,
    /// As [`Machine::two_channels`](crate::Machine::two_channels). With `None` each seed picks.
    pub two_channels: Option<bool>,
    /// As [`Machine::relaxed_ordering`](crate::Machine::relaxed_ordering). With `None` each seed picks.
    pub relaxed_ordering: Option<bool>,
}

/// How one seed went.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The promise that was broken, if any was.
    pub violation: Option<String>,
    /// How many records writers were told were durable.
    pub records_acknowledged: u64,
    /// How often the server's power was cut after a commit was posted, and before it was answered.
    pub cuts_mid_chain: u64,
    /// What happened, if there was a violation.
    pub timeline: String,
}

impl CrashTest {
    /// A test in which each seed picks the platform's options.
    pub fn new(protocol: Protocol, platform: Platform) -> Self {
        Self { protocol, platform, two_channels: None, relaxed_ordering: None }
    }

    /// Plays one seed.
    ///
    /// # Errors
    /// If the real host is out of memory or descriptors.
    pub fn run(self, seed: u64) -> Result<Verdict, BoxedError> {
        story::play(self, seed)
    }
}
