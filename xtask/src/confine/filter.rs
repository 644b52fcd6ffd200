//! The part of a container's default seccomp profile that Huygens meets.

#![expect(unsafe_code, reason = "makes the calls that are denied, to see that they are")]

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs::File;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc::{self, c_int, c_long};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// Given [`NONSENSE`], none of them fails with `EPERM` unless it is denied.
const DENIED: [(&str, c_long); 7] = [
    ("io_uring_setup", libc::SYS_io_uring_setup),
    ("io_uring_enter", libc::SYS_io_uring_enter),
    ("io_uring_register", libc::SYS_io_uring_register),
    ("userfaultfd", libc::SYS_userfaultfd),
    ("unshare", libc::SYS_unshare),
    ("setns", libc::SYS_setns),
    ("mount", libc::SYS_mount),
];
/// No descriptor, address or set of flags.
const NONSENSE: c_long = -1;
const NEW_NAMESPACES: [c_int; 7] = [
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWUTS,
];

pub(super) fn install() -> Result<()> {
    let has_flag = |flag: c_int| {
        let flag = flag.cast_unsigned().into();
        let test = SeccompCmpOp::MaskedEq(flag);
        SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, flag)?])
    };
    let mut rules: BTreeMap<_, _> = DENIED.iter().map(|&(_, call)| (call, Vec::new())).collect();
    rules.insert(
        libc::SYS_clone,
        NEW_NAMESPACES.map(has_flag).into_iter().collect::<Result<_, _>>()?,
    );
    fail_with(Errno::EPERM, rules)?;
    // A filter cannot read this call's flags. With this answer, libc falls back on `clone`.
    fail_with(Errno::ENOSYS, [(libc::SYS_clone3, Vec::new())].into())
}

fn fail_with(error: Errno, rules: BTreeMap<c_long, Vec<SeccompRule>>) -> Result<()> {
    let denial = SeccompAction::Errno(error as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, denial, ARCH.try_into()?)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?).context("cannot install a filter")
}

/// Makes each call with arguments that the kernel itself would refuse with another error.
pub(super) fn prove() -> Result<()> {
    for (name, call) in DENIED {
        expect(Errno::EPERM, name, call, NONSENSE)?;
    }
    for flag in NEW_NAMESPACES {
        // A thread that does not share signal handlers is invalid.
        expect(Errno::EPERM, "clone", libc::SYS_clone, (flag | libc::CLONE_THREAD).into())?;
    }
    expect(Errno::ENOSYS, "clone3", libc::SYS_clone3, NONSENSE)?;
    ensure!(File::open("/dev/userfaultfd").is_err(), "/dev/userfaultfd is a way round the filter");
    Ok(())
}

fn expect(wanted: Errno, name: &str, call: c_long, first: c_long) -> Result<()> {
    // SAFETY: the arguments are invalid, so even a call that is let through does nothing.
    let outcome = Errno::result(unsafe {
        libc::syscall(call, first, NONSENSE, NONSENSE, NONSENSE, NONSENSE, NONSENSE)
    });
    ensure!(outcome == Err(wanted), "{name} is not denied: it gave {outcome:?}");
    Ok(())
}
