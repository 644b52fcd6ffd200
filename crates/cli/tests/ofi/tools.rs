//! Debian's `fi_info` and `fi_pingpong`.

use libtest_mimic::Trial;

use crate::job::Job;
use crate::software::Software;
use crate::trial;

/// The client starts once the server listens on its control port, 47592.
const PINGPONG: &str = r#"
    fi_pingpong "$@" & server=$!
    until grep -q ':B9E8 00000000:0000 0A' /proc/net/tcp; do kill -0 $server || exit; sleep 0.01; done
    fi_pingpong "$@" 127.0.0.1 || { kill $server; exit 1; }
    wait $server
"#;
const ITERATIONS: u64 = 3;

pub(crate) fn trials() -> Vec<Trial> {
    let of = |software: Software| {
        let name = |test| format!("{}::{test}", software.name());
        [
            trial(name("fi_info"), software, move || info(software)),
            trial(name("fi_pingpong_plain"), software, move || pingpong(software, "msg")),
            trial(name("fi_pingpong_tagged"), software, move || pingpong(software, "tagged")),
        ]
    };
    Software::LIBFABRICS.into_iter().flat_map(of).collect()
}

fn info(software: Software) {
    let ask = |option: &[&str]| Job::on(software).run(&[&["fi_info"], option].concat()).succeeded();
    let major = if software == Software::Libfabric1 { 1 } else { 2 };
    let version = ask(&["--version"]);
    assert!(version.stdout.contains(&format!("libfabric: {major}.")), "{version}");

    let listing = ask(&[]);
    let mut providers = listing.stdout.lines().filter(|line| line.starts_with("provider:"));
    assert_eq!(providers.next(), Some("provider: huygens"), "{listing}");
    assert!(providers.all(|line| line == "provider: huygens"), "{listing}");

    let details = ask(&["--verbose"]);
    for wanted in
        ["FI_EP_RDM", "FI_TAGGED", "FI_ATOMIC", "FI_COLLECTIVE", "FI_RMA_PMEM", "mtu: 2048"]
    {
        assert!(details.stdout.contains(wanted), "no {wanted}: {details}");
    }
    let settings = ask(&["--env"]);
    assert!(settings.stdout.contains("HUYGENS_DEVICE"), "{settings}");
}

fn pingpong(software: Software, mode: &str) {
    let options = format!("-p huygens -e rdm -m {mode} -S all -I {ITERATIONS} -c");
    let command_line: Vec<_> =
        ["sh", "-c", PINGPONG, "sh"].into_iter().chain(options.split(' ')).collect();
    let outcome = Job::on(software).run(&command_line).succeeded();
    let rows = |size: &str| {
        outcome.stdout.lines().filter(|row| row.split_whitespace().next() == Some(size)).count()
    };
    assert_eq!(["0", "1", "4k", "1m", "6m"].map(rows), [2; 5], "{outcome}");
    outcome.assert_nics_carried(2 * ITERATIONS * (6 << 20));
}
