//! The registration cache on `sim:strict`, where a stale mapping really sends old bytes.
//!
//! Monitors, heaps and limits belong to a whole process, so each test runs in one of its own, on
//! the main thread. They run in turn, since the kernel counts pins by user.

#![expect(unsafe_code, reason = "changes the address space in every way that it can")]
#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod buffers;
mod changes;
mod control;
mod memhooks;
mod memory;
mod rig;
mod soak;
mod table;
mod userfaultfd;

use std::env;
use std::process::Command;

use huygens::MonitorChoice;
use huygens_mr_cache::{Cache, Settings};
use huygens_sim_attach::Strict;
use libtest_mimic::{Arguments, Trial};
use nix::unistd::{alarm, geteuid};

/// Tells a copy of this program which test, or which [`Need`], it is for.
const CHILD_VARIABLE: &str = "HUYGENS_CACHE_TEST";
/// A test that hangs for this many seconds is ended by `SIGALRM`. A long one keeps setting it anew.
const PATIENCE: u32 = 120;

struct Test {
    name: String,
    needs: Vec<Need>,
    body: Box<dyn Fn()>,
}

/// What a host may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Pins,
    Userfaultfd,
    Memhooks,
    /// The right to become another user.
    Root,
    Glibc,
    /// Linux of at least this version.
    Linux(u32, u32),
    /// A `vm.max_map_count` that a test can come near.
    FewAreas,
}

impl Test {
    fn new(name: impl Into<String>, needs: &[Need], body: impl Fn() + 'static) -> Self {
        Self { name: name.into(), needs: needs.into(), body: Box::new(body) }
    }
}

/// Lists functions as tests, each with its needs.
macro_rules! tests {
    ($($test:ident: [$($need:expr),*],)*) => {{
        let module = module_path!().trim_start_matches("cache::");
        vec![$(crate::Test::new(format!("{module}::{}", stringify!($test)), &[$($need),*], $test)),*]
    }};
}
use tests;

impl Need {
    /// Finding out may change the process for good.
    fn is_met(self) -> bool {
        let starts = |monitor, name| {
            Cache::<()>::new(Settings::with_monitor(monitor)).monitor().name == name
        };
        match self {
            Self::Pins => Strict::can_pin(),
            Self::Userfaultfd => starts(MonitorChoice::Userfaultfd, "userfaultfd"),
            Self::Memhooks => starts(MonitorChoice::Memhooks, "memhooks"),
            Self::Root => geteuid().is_root() && rig::become_nobody().is_ok(),
            Self::Glibc => cfg!(target_env = "gnu"),
            Self::Linux(major, minor) => rig::linux_is_at_least(major, minor),
            Self::FewAreas => userfaultfd::max_map_count() <= 1 << 17,
        }
    }
}

fn main() {
    let tests = [
        table::tests(),
        buffers::tests(),
        userfaultfd::tests(),
        memhooks::tests(),
        control::tests(),
        soak::tests(),
    ];
    let tests: Vec<_> = tests.into_iter().flatten().collect();
    let mut needs: Vec<_> = tests.iter().flat_map(|test| test.needs.clone()).collect();
    needs.sort_by_key(|need| format!("{need:?}"));
    needs.dedup();

    if let Ok(name) = env::var(CHILD_VARIABLE) {
        alarm::set(PATIENCE);
        return match needs.iter().find(|need| format!("{need:?}") == name) {
            Some(need) => assert!(need.is_met()),
            None => (tests.iter().find(|test| test.name == name).unwrap().body)(),
        };
    }
    needs.retain(|need| run_in_child(&format!("{need:?}")).is_ok());
    let trials = tests.into_iter().map(|test| {
        let can_run = test.needs.iter().all(|need| needs.contains(need));
        let name = test.name;
        Trial::test(name.clone(), move || Ok(run_in_child(&name)?)).with_ignored_flag(!can_run)
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.collect()).exit();
}

/// What the child prints is passed on, and its errors only if it fails.
fn run_in_child(name: &str) -> Result<(), String> {
    let mut command = Command::new(env::current_exe().unwrap());
    let is_setting =
        |name: &str| ["FI_", "HUYGENS_", "MALLOC_", "GLIBC_"].iter().any(|it| name.starts_with(it));
    for (variable, _) in env::vars_os() {
        if is_setting(&variable.to_string_lossy()) && variable != soak::VARIABLE {
            command.env_remove(variable);
        }
    }
    let output = command.env(CHILD_VARIABLE, name).output().unwrap();
    print!("{}", String::from_utf8_lossy(&output.stdout));
    let errors = String::from_utf8_lossy(&output.stderr);
    output.status.success().then_some(()).ok_or_else(|| format!("{}\n{errors}", output.status))
}
