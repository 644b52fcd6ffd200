//! Log protocols under power cuts.

use huygens::Platform;
use huygens_sim_testkit::crashtest::{CrashTest, Protocol, Verdict};

use crate::PLATFORMS;

fn first_violation(test: CrashTest, seeds: u64) -> Option<(u64, Verdict)> {
    (0..seeds).map(|seed| (seed, test.run(seed).unwrap())).find(|(_, it)| it.violation.is_some())
}

#[test]
fn the_pipelined_log_survives_on_every_platform() {
    let seeds = if std::env::var_os("HUYGENS_SOAK").is_some() { 10_000 } else { 100 };
    for platform in PLATFORMS {
        let (mut records, mut cuts) = (0, 0);
        for seed in 0..seeds {
            let verdict = CrashTest::new(Protocol::Pipelined, platform).run(seed).unwrap();
            assert_eq!(verdict.violation, None, "{platform}, seed {seed}\n{}", verdict.timeline);
            records += verdict.records_acknowledged;
            cuts += verdict.cuts_mid_chain;
        }
        assert!(records > seeds && cuts > seeds / 4, "{platform}: {records} records, {cuts} cuts");
    }
}

#[test]
fn the_other_protocols_are_caught_where_visible_is_not_persistent() {
    let stages = [(Platform::Cached, "in the CPU cache"), (Platform::File, "in memory")];
    for protocol in [Protocol::NoFlush, Protocol::VisibilityOnly, Protocol::ReadAfterWrite] {
        for (platform, stage) in stages {
            let test = CrashTest::new(protocol, platform);
            let (seed, verdict) = first_violation(test, 100).unwrap();
            assert!(verdict.timeline.contains(stage), "{}", verdict.timeline);
            assert_eq!(test.run(seed).unwrap(), verdict, "the same seed gives the same run");
        }
    }
}

#[test]
fn on_a_steered_platform_visibility_is_enough_and_a_read_is_not_on_two_channels() {
    let steered = |protocol| CrashTest::new(protocol, Platform::Steered);
    assert_eq!(first_violation(steered(Protocol::VisibilityOnly), 100), None);
    let (_, verdict) = first_violation(steered(Protocol::NoFlush), 100).unwrap();
    assert!(verdict.timeline.contains("posted on PCIe"), "{}", verdict.timeline);

    let mut reading = steered(Protocol::ReadAfterWrite);
    reading.two_channels = Some(false);
    assert_eq!(first_violation(reading, 100), None);
    reading.two_channels = Some(true);
    assert!(first_violation(reading, 100).is_some());
}
