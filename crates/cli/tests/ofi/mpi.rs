//! MPICH and Open MPI, with four ranks.

use huygens_sim_attach::Strict;
use libtest_mimic::Trial;
use serde_json::Value;

use crate::job::{Job, Outcome};
use crate::software::{self, Software};
use crate::{ignored_unless, network, trial};

const RANKS: usize = 4;
const ALL_PARTS: [&str; 5] =
    ["point-to-point", "wildcards", "collectives", "created-window", "allocated-window"];
const LARGEST: usize = 64 << 20;
/// It fits in the locked memory of a strict job.
const MODEST: usize = 256 << 10;
/// kdreg2 needs its kernel module.
const MONITORS: [&str; 3] = ["userfaultfd", "memhooks", "disabled"];

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for mpi in Software::MPIS {
        let name = |test: &str| format!("{}::{}", mpi.name(), test.replace('-', "_"));
        // Each part is a job, so that no other's traffic can stand in for its own.
        trials.extend(ALL_PARTS.map(|part| trial(name(part), mpi, move || alone(mpi, part))));
        trials.push(trial(name("corners"), mpi, move || corners(mpi)));
        trials.push(trial(name("lossy"), mpi, move || lossy(mpi)));
        trials.extend(MONITORS.map(|monitor| {
            let test = trial(name(&format!("strict_{monitor}")), mpi, move || strict(mpi, monitor));
            ignored_unless(Strict::can_pin(), test)
        }));
    }
    trials.push(trial("mpich::mpi4py", Software::Mpich, mpi4py));
    trials.push(trial("mpich::two_hosts", Software::Mpich, two_hosts));
    trials
}

fn run(mpi: Software, job: Job, largest: usize, parts: &[&str]) -> Outcome {
    launch(job, &[&[&mpi.client("mpi")[..], &largest.to_string()], parts].concat())
}

fn launch(job: Job, program: &[&str]) -> Outcome {
    went_through_nics(job.run(&[&["mpiexec", "-n", &RANKS.to_string()], program].concat()))
}

fn went_through_nics(outcome: Outcome) -> Outcome {
    let outcome = outcome.succeeded();
    assert!(outcome.nics.len() >= RANKS, "only {} NICs: {outcome}", outcome.nics.len());
    outcome.assert_nics_carried(outcome.bytes_moved());
    outcome
}

fn alone(mpi: Software, part: &str) {
    if (mpi, part) == (Software::OpenMpi, "allocated-window") {
        // That lies in shared memory, so there is nothing for the NICs to have carried.
        let (ranks, largest) = (RANKS.to_string(), LARGEST.to_string());
        Job::on(mpi)
            .run(&["mpiexec", "-n", &ranks, &mpi.client("mpi"), &largest, part])
            .succeeded();
    } else {
        run(mpi, Job::on(mpi), LARGEST, &[part]);
    }
}

/// Only in strict mode would a monitor that missed an `munmap` move stale bytes.
fn strict(mpi: Software, monitor: &str) {
    let job =
        Job::on(mpi).strict().env("FI_MR_CACHE_MONITOR", monitor).env("HUYGENS_HOOKS", "check");
    let outcome = run(mpi, job, MODEST, &[&ALL_PARTS[..], &["cache-statistics"]].concat());
    let line = outcome.stdout.lines().find(|line| line.starts_with('{')).unwrap();
    let statistics: Value = serde_json::from_str(line).unwrap();
    assert_eq!(statistics["domains"][0]["monitor"], monitor, "{outcome}");
    let has_had = |counter: &str| statistics[counter].as_u64().unwrap() > 0;
    assert_eq!(["hits", "invalidations"].map(has_had), [monitor != "disabled"; 2], "{outcome}");
}

fn corners(mpi: Software) {
    launch(Job::on(mpi), &[&mpi.client("mpi_corners")]);
}

fn lossy(mpi: Software) {
    let outcome = run(mpi, Job::on(mpi).simulating("loss = '1%'"), MODEST, &ALL_PARTS);
    assert!(outcome.total("retry_srb_requests") > 0, "no packet was resent: {outcome}");
}

fn mpi4py() {
    launch(Job::on(Software::Mpich), &["python", "-m", "mpi4py", &software::source("ring.py")]);
}

/// Half the ranks are on each host. MPICH's launcher reaches them all by inherited descriptors.
fn two_hosts() {
    let mpi = Software::Mpich;
    let (client, largest) = (mpi.client("mpi"), MODEST.to_string());
    let program = [&[&client[..], &largest][..], &ALL_PARTS].concat();
    let mut moved = 0;
    let crossed = network::with_second_host(|second| {
        let job = Job::on(mpi).env("HUYGENS_LISTEN", network::SUBNET);
        let job = job.env("HUYGENS_SECRET", "known to these two hosts");
        let there = [":", "-n", "2", "nsenter", &format!("--net={second}")];
        let command_line = [&["mpiexec", "-n", "2"][..], &program, &there, &program].concat();
        moved = went_through_nics(job.run(&command_line)).bytes_moved();
    });
    assert!(crossed >= moved / 2, "of {moved} bytes, only {crossed} crossed the cable");
}
