//! The checks that need no card.

use std::io::{self, ErrorKind};

use huygens_vfio::discovery::SystemTree;
use indicatif::BinaryBytes;

use super::finding::Status::{Fail, Pass, Warn};
use super::finding::{Check, Finding};
use super::probes::Probes;

/// Room for the rings and for regions of a useful size. Many hosts allow only 8 MiB.
const ENOUGH_LOCKED_BYTES: u64 = 64 << 20;
const CAP_IPC_LOCK: u64 = 1 << 14;
const KDREG2: &str = "/dev/kdreg2";

pub(super) fn checks(tree: &SystemTree, probes: &Probes, has_card: bool) -> [Check; 5] {
    [
        ("locked-memory", locked_memory(tree, has_card)),
        ("huge-pages", huge_pages(tree)),
        ("userfaultfd", userfaultfd(tree, probes)),
        ("io_uring", io_uring(tree, probes)),
        ("kdreg2", kdreg2(tree, probes)),
    ]
    .map(|(name, finding)| Check { name, card: None, finding })
}

/// The first word after `label`, on the line that begins with it.
fn labelled(tree: &SystemTree, path: &str, label: &str) -> Option<String> {
    let text = tree.text(path)?;
    Some(text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.into())
}

/// The capability counts only in the first user namespace, which maps every id to itself.
fn may_lock_without_limit(tree: &SystemTree) -> bool {
    let capabilities = labelled(tree, "/proc/self/status", "CapEff:")
        .and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    capabilities.is_some_and(|mask| mask & CAP_IPC_LOCK != 0)
        && tree
            .text("/proc/self/uid_map")
            .is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

fn locked_memory(tree: &SystemTree, has_card: bool) -> Finding {
    if may_lock_without_limit(tree) {
        return Pass.because("no limit applies, with CAP_IPC_LOCK");
    }
    let limit = labelled(tree, "/proc/self/limits", "Max locked memory").unwrap_or_default();
    let finding = match limit.parse() {
        Err(_) if limit == "unlimited" => return Pass.because("unlimited"),
        Ok(bytes) if bytes >= ENOUGH_LOCKED_BYTES => {
            return Pass.because(format!("{}, for rings and regions together", BinaryBytes(bytes)));
        }
        Ok(bytes) => if has_card { Fail } else { Warn }.because(format!(
            "the limit is {}, and a card's rings and regions count against it; allow {} or more",
            BinaryBytes(bytes),
            BinaryBytes(ENOUGH_LOCKED_BYTES)
        )),
        Err(_) => Warn.because("/proc/self/limits does not tell the limit; see `ulimit -l`"),
    };
    finding.fixed_by([
        "sudo prlimit --pid $$ --memlock=unlimited",
        r#"echo "$(id -un) - memlock unlimited" | sudo tee -a /etc/security/limits.d/huygens.conf"#,
    ])
}

fn huge_pages(tree: &SystemTree) -> Finding {
    let free =
        labelled(tree, "/proc/meminfo", "HugePages_Free:").and_then(|count| count.parse().ok());
    let transparent = tree.text("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    let mode =
        ["always", "madvise"].into_iter().find(|mode| transparent.contains(&format!("[{mode}]")));
    match (free, mode) {
        (Some(free @ 1_u64..), _) => Pass.because(format!("{free} reserved pages are free")),
        (_, Some(mode)) => Pass.because(format!("transparent, in mode {mode}")),
        _ => {
            let reserved = tree.value::<u32>("/proc/sys/vm/nr_hugepages").unwrap_or_default();
            Warn.because("none; they are optional, and spare the IOMMU misses on large regions")
                .fixed_by([format!("sudo sysctl vm.nr_hugepages={}", reserved.saturating_add(512))])
        }
    }
}

fn userfaultfd(tree: &SystemTree, probes: &Probes) -> Finding {
    // From Linux 5.11 on the setting does not stop the probe, and only a filter does.
    let is_filtered = labelled(tree, "/proc/self/status", "Seccomp:").as_deref() == Some("2");
    let is_off = !is_filtered && tree.value("/proc/sys/vm/unprivileged_userfaultfd") == Some(0);
    let setting = is_off.then_some("vm.unprivileged_userfaultfd=1");
    system_call((probes.userfaultfd)(), "notices when memory is unmapped", setting)
}

fn io_uring(tree: &SystemTree, probes: &Probes) -> Finding {
    let is_off = matches!(tree.value("/proc/sys/kernel/io_uring_disabled"), Some(1 | 2));
    let setting = is_off.then_some("kernel.io_uring_disabled=0");
    system_call((probes.io_uring)(), "can pin pages without a card", setting)
}

fn system_call(outcome: io::Result<()>, purpose: &str, setting: Option<&str>) -> Finding {
    let Err(error) = outcome else { return Pass.because("available") };
    let remedy = match (error.kind(), setting) {
        (_, Some(_)) => "a kernel setting forbids it",
        (ErrorKind::PermissionDenied, None) => "allow it in the container's seccomp profile",
        (ErrorKind::Unsupported, None) => "the kernel lacks it, or a seccomp profile hides it",
        _ => "check the limits in `ulimit -a`",
    };
    Warn.because(format!("{error}; it is optional, and {purpose}; {remedy}"))
        .fixed_by(setting.map(|setting| format!("sudo sysctl {setting}")))
}

fn kdreg2(tree: &SystemTree, probes: &Probes) -> Finding {
    match (probes.read_and_write)(&tree.locate(KDREG2)) {
        Ok(()) => Pass.because(format!("may read and write {KDREG2}")),
        Err(error) if error.kind() == ErrorKind::NotFound => Warn
            .because("not loaded; HPE's module is optional, and notices when memory is unmapped")
            .fixed_by(["sudo modprobe kdreg2"]),
        Err(error) => Warn
            .because(format!("cannot read and write {KDREG2}: {error}"))
            .fixed_by([format!("sudo chmod 0666 {KDREG2}")]),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_denied_feature_is_a_warning_that_blames_the_setting_only_if_it_is_off() {
        let root = tempfile::tempdir().unwrap();
        let tree = SystemTree::at(root.path());
        let fixes = || {
            let [_, _, features @ ..] = checks(&tree, &Probes::DENIED, true);
            assert!(features.iter().all(|check| check.finding.status == Warn));
            features.map(|check| check.finding.fix.concat())
        };
        assert_eq!(fixes(), ["", "", "sudo chmod 0666 /dev/kdreg2"]);
        for (setting, value) in
            [("vm/unprivileged_userfaultfd", "0"), ("kernel/io_uring_disabled", "2")]
        {
            let path = tree.locate(&format!("/proc/sys/{setting}"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, value).unwrap();
        }
        assert_eq!(
            fixes()[..2],
            ["sudo sysctl vm.unprivileged_userfaultfd=1", "sudo sysctl kernel.io_uring_disabled=0"]
        );
    }
}
