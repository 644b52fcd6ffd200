//! What every backend must do, tested through the library alone. `docs/vfio-user.md` tells how to
//! point it at a device.
//!
//! A card can be open only once and an open may take seconds, so the tests run one after another,
//! and those of one translation mode share one open.

#![expect(clippy::unwrap_used, reason = "a helper that cannot go on fails its test")]

mod atomics;
mod collectives;
mod counters;
mod interrupts;
mod messages;
mod registration;
mod reset;
mod rig;
mod server;
mod transfers;

use std::env;
use std::process::ExitCode;
use std::sync::Arc;

use huygens::Translation;
use libtest_mimic::{Arguments, Trial};
use rig::{Direction, Pair, Rig};
use server::Server;

/// A test's name, and its body. Each runs in every mode and direction.
type Case = (&'static str, fn(&Pair));

macro_rules! cases {
    ($($test:ident),* $(,)?) => {
        pub(crate) const CASES: &[crate::Case] = &[$((stringify!($test), $test)),*];
    };
}
use cases;

const CASES: [&[Case]; 7] = [
    messages::CASES,
    counters::CASES,
    registration::CASES,
    transfers::CASES,
    atomics::CASES,
    interrupts::CASES,
    collectives::CASES,
];
const MODES: [(&str, Translation); 4] = [
    ("page_tables", Translation::PageTables),
    ("pass_through", Translation::PassThrough),
    ("on_demand", Translation::OnDemand),
    ("ats", Translation::Ats),
];
const DIRECTIONS: [(&str, Direction); 3] = [
    ("to_itself", Direction::ToItself),
    ("to_peer", Direction::ToPeer),
    ("from_peer", Direction::FromPeer),
];

fn main() -> ExitCode {
    // The cases need more than some hosts let an ordinary user lock.
    #[expect(unsafe_code, reason = "sets a variable")]
    // SAFETY: there is no other thread yet.
    unsafe {
        env::set_var("HUYGENS_MEMLOCK", "65536");
    }
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let run = |rigs: Vec<Rig>| {
        libtest_mimic::run(&arguments, rigs.into_iter().flat_map(trials).collect()).exit_code()
    };
    let fabric = format!("conformance-{}", std::process::id());
    let with_simulated_peer = |device: &str| Rig::new(device, Some("sim"), Some(&fabric));
    match variable("HUYGENS_DEVICE").as_deref() {
        None => {
            let server = Server::start(&fabric);
            run(["sim", "sim:strict", &server.device].map(with_simulated_peer).into())
        }
        Some(device @ ("sim" | "sim:strict")) => run(vec![with_simulated_peer(device)]),
        Some(device) => {
            run(vec![Rig::new(device, variable("HUYGENS_PEER_DEVICE").as_deref(), None)])
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn trials(rig: Rig) -> Vec<Trial> {
    let (rig, mut trials) = (Arc::new(rig), Vec::new());
    for (mode_name, mode) in MODES.into_iter().filter(|&(_, mode)| rig.offers(mode)) {
        let prefix = format!("{}::{mode_name}", rig.backend());
        for (direction_name, direction) in DIRECTIONS {
            for &(name, case) in CASES.into_iter().flatten() {
                let (is_ignored, rig) = (!rig.can_go(direction), Arc::clone(&rig));
                let trial = Trial::test(format!("{prefix}::{direction_name}::{name}"), move || {
                    let pair = rig.pair(mode, direction)?;
                    case(&pair);
                    assert_eq!([pair.initiator.findings()?, pair.target.findings()?].concat(), []);
                    Ok(())
                });
                trials.push(trial.with_ignored_flag(is_ignored));
            }
        }
        let rig = Arc::clone(&rig);
        trials.push(Trial::test(format!("{prefix}::reopening_resets_the_device"), move || {
            reset::reopening_resets_the_device(&rig, mode)
        }));
    }
    trials
}
