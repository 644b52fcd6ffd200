//! Random sequences of mapping and DMA, held to simple references.
//!
//! They run on the model, and on the kernel too if `HUYGENS_DEVICE` is `vfio:…`, as in the guest.
//! The seed is fixed, so both get the same sequences. `HUYGENS_SOAK=1` runs many more.

mod arena;
mod iommu;
mod ledger;
mod regions;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::fmt::Debug;

use huygens::{Chip, Translation};
use huygens_backend::DeviceName;
use huygens_bus::Bus;
use huygens_sim_attach::Strict;
use libtest_mimic::Trial;
use proptest::collection::vec;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::rig::{nic, trial};

const TRANSLATIONS: [Translation; 4] =
    [Translation::PageTables, Translation::PassThrough, Translation::OnDemand, Translation::Ats];
/// Those of x86, and the larger two of Arm. The NIC's own are 4 KiB and 2 MiB under each.
const IOMMU_PAGE_KIBIBYTES: [u64; 3] = [4, 16, 64];
const SOAK_FACTOR: u32 = 100;

/// What is held to the reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Subject {
    Sim,
    Strict,
    Kernel,
}

pub(crate) fn trials() -> Vec<Trial> {
    let has_card = matches!(DeviceName::resolve(None), Ok(DeviceName::Vfio(_)));
    let mut trials = Vec::new();
    let mut add = |subject, name: &str, body: Box<dyn FnOnce() + Send>| {
        let name = format!("mapping::{subject:?}::{name}").to_lowercase();
        trials.push(trial(&name, subject != Subject::Kernel || has_card, body));
    };
    for subject in [Subject::Strict, Subject::Kernel] {
        add(subject, "iommu", Box::new(move || iommu::check(subject)));
    }
    for translation in TRANSLATIONS {
        let models = IOMMU_PAGE_KIBIBYTES.map(|kibibytes| (Subject::Strict, kibibytes));
        let kernel = (translation != Translation::Ats).then_some((Subject::Kernel, 4));
        for (subject, kibibytes) in models.into_iter().chain([(Subject::Sim, 4)]).chain(kernel) {
            let body = move || regions::check(subject, translation, kibibytes << 10);
            add(subject, &format!("regions::{translation:?}::{kibibytes}k"), Box::new(body));
        }
    }
    trials
}

impl Subject {
    /// Only the strict model takes settings.
    fn attach(self, chip: Chip, adjust: impl FnOnce(&mut Strict)) -> Bus {
        if self == Self::Kernel {
            return DeviceName::resolve(None).unwrap().open(None).unwrap();
        }
        let mut nic = nic(adjust);
        nic.chip = chip;
        nic.strict.take_if(|_| self == Self::Sim);
        let bus = nic.attach().unwrap();
        bus.findings.keep_off_stderr();
        bus
    }

    /// Whether DMA on `bus` keeps to the old pages when an address gets new ones.
    fn is_pinning(self, bus: &Bus) -> bool {
        let lacks_a_pin = |reason: &String| {
            reason.contains("cannot pin") && !reason.contains("only memory that can be written")
        };
        self != Self::Sim && !bus.findings.unchecked().iter().any(lacks_a_pin)
    }
}

/// How often each outcome came up, which shows that the sequences reach them all.
#[derive(Debug, Default)]
struct Tally(BTreeMap<String, u64>);

impl Tally {
    fn count(&mut self, outcome: impl Into<String>) {
        *self.0.entry(outcome.into()).or_default() += 1;
    }

    #[track_caller]
    fn assert_reached(&self, outcomes: &[&str]) {
        for &outcome in outcomes {
            assert!(self.0.contains_key(outcome), "no step came to {outcome:?}: {self:?}");
        }
    }
}

/// Has `run` play `quick_count` sequences, or more in a soak. One that panics is shrunk.
fn for_each_sequence<Step: Debug>(
    quick_count: u32,
    step: impl Strategy<Value = Step>,
    run: impl FnMut(&[Step], &mut Tally),
) -> Tally {
    let is_soak = env::var_os("HUYGENS_SOAK").is_some_and(|value| value == "1");
    let cases = if is_soak { quick_count * SOAK_FACTOR } else { quick_count };
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    let config =
        Config { cases, rng_seed, failure_persistence, max_shrink_iters: 200, ..Config::default() };
    let state = RefCell::new((run, Tally::default(), 0));
    let outcome = TestRunner::new(config).run(&vec(step, 0..80), |steps| {
        let (run, tally, step_count) = &mut *state.borrow_mut();
        *step_count += steps.len();
        run(&steps, tally);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let (_, tally, step_count) = state.into_inner();
    if is_soak {
        println!("{cases} sequences, {step_count} steps: {:?}", tally.0);
    }
    tally
}
