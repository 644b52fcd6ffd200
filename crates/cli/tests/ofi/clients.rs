//! Our own C programs, which are written to libfabric.

use huygens_sim_attach::Strict;
use libtest_mimic::Trial;

use crate::job::Job;
use crate::software::{self, Software};
use crate::{ignored_unless, trial};

/// Each runs its own list of tests.
const SUITES: [&str; 7] =
    ["objects", "messages", "queues", "rma", "ordering", "collectives", "extension"];
const EXIT_LOST: i32 = 3;

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for software in Software::LIBFABRICS {
        let name = |test| format!("{}::{test}", software.name());
        trials.extend(SUITES.map(|suite| {
            trial(name(suite), software, move || {
                Job::on(software).run(&[&software.client(suite)]).succeeded();
            })
        }));
        trials.push(trial(name("shmem"), software, move || shmem(Job::on(software))));
    }
    let software = Software::Libfabric1;
    let job = move || Job::on(software);
    let stale = trial("strict::a_stale_registration_is_caught", software, stale_registration);
    trials.extend([
        ignored_unless(Strict::can_pin(), stale),
        trial("strict::shmem", software, move || shmem(job().strict())),
        trial("lossy::shmem", software, move || shmem(job().simulating("loss = '1%'"))),
        trial("strict::ordering", software, move || ordering(job().strict())),
        trial("lossy::ordering", software, move || ordering(job().simulating("loss = '1%'"))),
        trial("cxi::shmem", software, move || shmem(job().hosted())),
        trial("check::a_changed_source_fails_the_job", software, changed_source),
    ]);
    // That suite reserves room in a switch, and `cxi:N` has none to ask.
    trials.extend(SUITES.into_iter().filter(|&suite| suite != "collectives").map(|suite| {
        trial(format!("cxi::{suite}"), software, move || {
            job().hosted().run(&[&software.client(suite)]).succeeded();
        })
    }));
    trials.extend(["file", "cached"].map(|platform| {
        trial(format!("power_cuts::{platform}"), software, move || power_cuts(platform))
    }));
    trials
}

fn shmem(job: Job) {
    let outcome = job.run(&[&Software::Libfabric1.client("shmem")]).succeeded();
    outcome.assert_nics_carried(outcome.bytes_moved());
}

fn ordering(job: Job) {
    job.run(&[&Software::Libfabric1.client("ordering")]).succeeded();
}

fn stale_registration() {
    let software = Software::Libfabric1;
    let run = |way| Job::on(software).strict().run(&[&software.client("own_cache"), way]);
    run("careful").succeeded();

    let outcome = run("careless");
    assert!(outcome.status.code() == Some(1) && outcome.stdout == "done\n", "{outcome}");
    let finding = &outcome.findings["findings"][0];
    assert_eq!(finding["kind"], "stale-mapping", "{outcome}");
    assert!(finding["caller"].as_str().unwrap().contains("look_up_or_register"), "{outcome}");
    assert!(outcome.stderr.contains("look_up_or_register"), "{outcome}");
}

fn changed_source() {
    let software = Software::Libfabric1;
    let run = |job: Job| job.run(&[&software.client("hasty")]);
    run(Job::on(software)).succeeded();
    let outcome = run(Job::on(software).env("HUYGENS_HOOKS", "check"));
    assert!(outcome.status.code() == Some(1) && outcome.stdout == "done\n", "{outcome}");
    assert_eq!(outcome.findings["findings"][0]["kind"], "source-changed", "{outcome}");
}

fn power_cuts(platform: &str) {
    let software = Software::Libfabric1;
    let run = |level| {
        let job = Job::on(software).simulating(&format!("platform = '{platform}'"));
        job.run(&[&software.client("durable"), &software::huygens(), "records", level])
    };
    let kept = run("commit").succeeded();
    assert_eq!(kept.stdout.lines().filter(|line| line.starts_with("0 of ")).count(), 3, "{kept}");
    let lost = run("delivery");
    assert_eq!(lost.status.code(), Some(EXIT_LOST), "{lost}");
}
