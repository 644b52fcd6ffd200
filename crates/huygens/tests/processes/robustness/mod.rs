//! Real processes that die, stop, talk nonsense, are cut off, crowd in, or go on for long.
//!
//! `HUYGENS_SOAK=1` runs the long ones at full length.

mod crowd;
mod failing_peers;
mod flatness;
mod garbage;
mod hosts;

use std::net::Ipv4Addr;
use std::{fs, process};

use huygens::{Domain, DomainBuilder};
use libtest_mimic::Trial;
use tempfile::{NamedTempFile, TempDir};

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    macro_rules! on_each_cable {
        ($($module:ident::$test:ident),*) => {$(
            for cable in ["shm", "tcp"] {
                trials.push(Trial::test(format!("{}::{cable}", stringify!($test)), move || {
                    $module::$test(&Fabric::new(cable));
                    Ok(())
                }));
            }
        )*};
    }
    on_each_cable!(
        failing_peers::a_killed_peer_harms_only_its_own_operations,
        failing_peers::a_stopped_peer_harms_only_its_own_operations,
        garbage::garbage_drops_its_link_and_harms_nothing_else,
        crowd::sixty_four_writers_on_two_cores_all_finish,
        flatness::operations_leave_the_process_flat,
        flatness::opening_and_closing_leaves_the_process_flat
    );
    let hosts = Trial::test("four_hosts_exchange_a_file_across_a_partition", || {
        hosts::exchange_a_file_across_a_partition();
        Ok(())
    });
    trials.push(hosts.with_ignored_flag(!hosts::can_be_made()));
    trials
}

/// One test's own fabric, with one kind of cable.
struct Fabric {
    cable: &'static str,
    /// A loopback address of this process's own, so that a dead peer's port is nobody else's.
    address: Ipv4Addr,
    folder: TempDir,
}

impl Fabric {
    fn new(cable: &'static str) -> Self {
        let [_, high, middle, low] = process::id().to_be_bytes();
        let address = Ipv4Addr::new(127, 128 + high, middle, low);
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("secret"), "known to this test alone\n").unwrap();
        Self { cable, address, folder }
    }

    /// For a NIC with any node id.
    fn settings(&self) -> DomainBuilder {
        self.settings_with("")
    }

    fn settings_with(&self, line: &str) -> DomainBuilder {
        let Self { cable, address, folder } = self;
        let text =
            format!("cable = '{cable}'\nlisten = '{address}'\nsecret_file = 'secret'\n{line}");
        // A new file each time, since a child may be reading an earlier one.
        let (_, file) = NamedTempFile::new_in(folder).unwrap().keep().unwrap();
        fs::write(&file, text).unwrap();
        Domain::builder().device(format!("sim:{}", file.display())).fabric(folder.path())
    }
}

fn entries(folder: &str) -> usize {
    fs::read_dir(folder).unwrap().count()
}
