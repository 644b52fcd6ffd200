//! What the environment sets, seen from outside the process.

use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::{env, fs};

use huygens::{Access, Domain, Limit, Registration};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Uid, setuid};
use serde_json::Value;

use crate::rig::{PAGE, Pages, send};

const ROLE_VARIABLE: &str = "STRICT_TEST_ROLE";

crate::cases![ANYWHERE:
    the_processes_of_a_job_report_to_stderr_and_to_one_file,
    a_clean_run_leaves_an_empty_list,
    a_bad_setting_is_refused_by_name,
    the_devices_of_a_process_share_its_locked_memory_limit,
];

/// Says whether this process is a test's child, and if so has done its part.
pub(crate) fn play_role() -> bool {
    match env::var(ROLE_VARIABLE).as_deref() {
        Ok("stale") => use_a_stale_mapping(),
        Ok("open") => drop(Domain::open().inspect_err(|error| eprintln!("{error:?}"))),
        Ok("limited") => reach_the_limit_of_the_process(),
        _ => return false,
    }
    true
}

fn start(role: &str, variables: &[(&str, &str)]) -> Child {
    Command::new(env::current_exe().unwrap())
        .envs([(ROLE_VARIABLE, role), ("HUYGENS_DEVICE", " Sim:Strict")])
        .envs([("HUYGENS_MEMLOCK", "Unlimited"), ("HUYGENS_FINDINGS", "")])
        .env("HUYGENS_FABRIC", format!("strict-{}", std::process::id()))
        .envs(variables.iter().copied())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn stderr_of(child: Child) -> String {
    let Output { status, stderr, .. } = child.wait_with_output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(status.success(), "{stderr}");
    stderr
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Memory that is gone is noticed with a pin or without.
fn use_a_stale_mapping() {
    let (domain, pages) = (Domain::open().unwrap(), Pages::filled(PAGE, 1));
    let region = pages.register(&domain, Registration::default().name("halo")).unwrap();
    pages.take_away();
    send(&domain, &region).ok();
}

fn the_processes_of_a_job_report_to_stderr_and_to_one_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("findings.json");
    let ranks = [(); 4].map(|()| start("stale", &[("HUYGENS_FINDINGS", path.to_str().unwrap())]));
    let mut processes = ranks.each_ref().map(|rank| u64::from(rank.id()));
    for stderr in ranks.map(stderr_of) {
        assert_eq!(stderr.matches("stale-mapping: region \"halo\" of 4096").count(), 1, "{stderr}");
        assert!(stderr.contains(&format!("registered by {}:", file!())), "{stderr}");
    }
    let document = read(&path);
    let findings = document["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["region"] == "halo"), "{document}");
    let is_ours = |finding: &Value| finding["caller"].as_str().unwrap().starts_with(file!());
    assert!(findings.iter().all(is_ours), "{document}");
    let mut reporters: Vec<_> = findings.iter().map(|it| it["process"].as_u64().unwrap()).collect();
    reporters.sort_unstable();
    processes.sort_unstable();
    assert_eq!((&document["format"], &*reporters), (&1.into(), &processes[..]));
}

fn a_clean_run_leaves_an_empty_list() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("findings.json");
    assert_eq!(stderr_of(start("open", &[("HUYGENS_FINDINGS", path.to_str().unwrap())])), "");
    assert_eq!(read(&path), serde_json::json!({ "format": 1, "findings": [], "unchecked": [] }));
}

fn a_bad_setting_is_refused_by_name() {
    let directory = tempfile::tempdir().unwrap();
    for (name, value, expected) in [
        ("HUYGENS_FINDINGS", directory.path().to_str().unwrap(), "InvalidInput: HUYGENS_FINDINGS"),
        ("HUYGENS_MEMLOCK", "lots", "InvalidInput: HUYGENS_MEMLOCK"),
        ("HUYGENS_MEMLOCK", "-1", "InvalidInput: HUYGENS_MEMLOCK"),
        ("HUYGENS_MEMLOCK", "4", "the locked-memory limit is 4096"),
    ] {
        let stderr = stderr_of(start("open", &[(name, value)]));
        assert!(stderr.contains(expected), "{stderr}");
    }
}

fn reach_the_limit_of_the_process() {
    let (_, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap();
    let limit = hard.min(4 << 20);
    setrlimit(Resource::RLIMIT_MEMLOCK, limit, hard).unwrap();
    // The limit does not bind root. Anyone else stays who they are.
    setuid(Uid::from_raw(65534)).ok();
    let most = |domain: &Domain| domain.allocate(limit as usize * 5 / 8, Access::NONE);
    let domains = [(); 2].map(|()| Domain::open());
    let [Ok(first), Ok(second)] = domains else {
        let error = domains.into_iter().find_map(Result::err).unwrap();
        assert!(limit < 1 << 20 && error.limit() == Some(Limit::LockedMemory), "{error}");
        return;
    };
    let region = most(&first).unwrap();
    assert_eq!(most(&second).unwrap_err().limit(), Some(Limit::LockedMemory));
    drop(region);
    most(&second).unwrap();
}

fn the_devices_of_a_process_share_its_locked_memory_limit() {
    assert_eq!(stderr_of(start("limited", &[("HUYGENS_MEMLOCK", "")])), "");
}
