//! What every backend must do, tested through the library alone. `docs/vfio-user.md` tells how to
//! point it at a device.
//!
//! A card can be open only once and an open may take seconds, so the tests run one after another,
//! and those of one translation mode share one open.

#![expect(clippy::unwrap_used, reason = "a helper that cannot go on fails its test")]

mod atomics;
mod collectives;
mod counters;
mod hosted;
mod interrupts;
mod messages;
mod registration;
mod reset;
mod rig;
mod server;
mod transfers;

use std::process::{self, ExitCode};
use std::sync::Arc;
use std::{env, iter};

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

/// Those that every backend can run.
const CASES: [&[Case]; 6] = [
    messages::CASES,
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
    let (device, fabric) = (variable("HUYGENS_DEVICE"), format!("conformance-{}", process::id()));
    #[expect(unsafe_code, reason = "sets variables")]
    // SAFETY: there is no other thread yet.
    unsafe {
        // The cases need more than some hosts let an ordinary user lock.
        env::set_var("HUYGENS_MEMLOCK", "65536");
        if device.is_none() {
            env::set_var("HUYGENS_LIBCXI", hosted::drop_in());
            env::set_var("HUYGENS_FABRIC", &fabric);
            for name in ["SLINGSHOT_DEVICES", "SLINGSHOT_SVC_IDS", "SLINGSHOT_VNIS"] {
                env::remove_var(name);
            }
        }
    }
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let run = |trials: Vec<Trial>| libtest_mimic::run(&arguments, trials).exit_code();
    let with_simulated_peer = |device: &str| Rig::new(device, Some("sim"), Some(&fabric));
    match device.as_deref() {
        None => {
            let server = Server::start(&fabric);
            let rigs =
                ["sim", "sim:strict", &server.device, hosted::DEVICE].map(with_simulated_peer);
            let rigs =
                rigs.into_iter().chain([Rig::new(hosted::DEVICE, Some(hosted::DEVICE), None)]);
            run(hosted::trials().into_iter().chain(rigs.flat_map(trials)).collect())
        }
        Some(device @ ("sim" | "sim:strict")) => run(trials(with_simulated_peer(device))),
        Some(device) => {
            run(trials(Rig::new(device, variable("HUYGENS_PEER_DEVICE").as_deref(), None)))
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
            let groups = CASES.into_iter().map(|cases| (cases, true));
            let groups = groups.chain([(counters::CASES, rig.has_counters())]);
            for (&(name, case), is_offered) in
                groups.flat_map(|(cases, is_offered)| cases.iter().zip(iter::repeat(is_offered)))
            {
                let (is_ignored, rig) = (!is_offered || !rig.can_go(direction), Arc::clone(&rig));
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
