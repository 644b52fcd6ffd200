//! `huygens run --cxi`, which mounts. A host either allows that or not, so one test is ignored.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

#[path = "command/installation.rs"]
mod installation;

use std::fs;
use std::process::{Command, ExitCode};

use installation::Installation;
use libtest_mimic::{Arguments, Trial};

macro_rules! trial {
    ($test:ident if $can_run:expr) => {
        Trial::test(stringify!($test), || {
            $test();
            Ok(())
        })
        .with_ignored_flag(!$can_run)
    };
}

fn main() -> ExitCode {
    let may_mount = may_mount();
    let trials = vec![
        trial!(a_job_sees_a_nic_and_the_hosts_devices_and_the_host_sees_no_change if may_mount == Some(true)),
        trial!(where_mounts_are_forbidden_the_job_is_refused_with_advice if may_mount == Some(false)),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// Nothing, if there is no `unshare` to find out with.
fn may_mount() -> Option<bool> {
    let succeeds = |namespaces| {
        let mut probe = Command::new("unshare");
        probe.args([namespaces, "mount", "-t", "tmpfs", "tmpfs", "/sys/class"]);
        probe.output().ok().map(|output| output.status.success())
    };
    Some(succeeds("-m")? || succeeds("-Urm")?)
}

fn a_job_sees_a_nic_and_the_hosts_devices_and_the_host_sees_no_change() {
    let script = "cd /sys/class; cat net/hsn0/operstate net/lo/mtu; readlink net/hsn0/device; \
                  echo $FI_PROVIDER; readlink ${LD_LIBRARY_PATH%%:*}/libcxi.so.1";
    let had_nic = fs::exists("/sys/class/cxi").unwrap();
    let mtu = fs::read_to_string("/sys/class/net/lo/mtu").unwrap();
    for library in ["bin/libhuygens_libcxi.so", "lib/huygens/libcxi.so.1"] {
        let installation = Installation::with(library);
        let output = installation.run(&["--cxi", "--", "sh", "-ec", script]).output().unwrap();
        let library = installation.path(library);
        let expected = format!("up\n{mtu}0000:41:00.0\ncxi\n{}\n", library.display());
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{output:?}");
        assert_eq!(fs::exists("/sys/class/cxi").unwrap(), had_nic);
    }
}

fn where_mounts_are_forbidden_the_job_is_refused_with_advice() {
    let installation = Installation::with("lib/huygens/libcxi.so.1");
    let output = installation.run(&["--cxi", "--", "echo", "started"]).output().unwrap();
    let advice = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{output:?}");
    assert!(advice.contains("seccomp") || advice.contains("right to mount"), "{advice}");
}
