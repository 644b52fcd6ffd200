//! The device `sim:strict`, through the library, and the properties of DMA mapping.
//!
//! Tests that need a real pin are reported as ignored on a host that gives none. They run one
//! after another, since one unmaps memory whose address no other thread may take.

#![expect(clippy::unwrap_used, reason = "a helper that cannot go on fails its test")]
#![expect(unsafe_code, reason = "plants the bugs that strict mode is to find")]

mod jobs;
mod limits;
mod mapping;
mod pins;
mod rig;
mod visibility;

use std::process::ExitCode;

use huygens_sim_attach::Strict;
use libtest_mimic::Arguments;

/// A test's name, and its body.
type Case = (&'static str, fn());

macro_rules! cases {
    ($list:ident: $($test:ident),* $(,)?) => {
        pub(crate) const $list: &[crate::Case] = &[$((stringify!($test), $test)),*];
    };
}
use cases;

fn main() -> ExitCode {
    if jobs::play_role() {
        return ExitCode::SUCCESS;
    }
    let can_pin = Strict::can_pin();
    let groups = [
        (pins::ANYWHERE, true),
        (pins::PINNING, can_pin),
        (pins::PINNING_MUCH, can_pin && pins::can_pin_much()),
        (jobs::ANYWHERE, true),
        (limits::ANYWHERE, true),
        (visibility::ANYWHERE, true),
    ];
    let trials = groups.into_iter().flat_map(|(cases, can_run)| {
        cases.iter().map(move |&(name, case)| rig::trial(name, can_run, case))
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.chain(mapping::trials()).collect()).exit_code()
}
