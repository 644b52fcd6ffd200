//! The tools for bringing up a card, on a NIC that is in another process.

use serde_json::Value;

use crate::Site;

#[test]
fn every_stage_passes_and_the_report_agrees_with_the_model() {
    let site = Site::new();
    let _server = site.serve();
    let report = site.socket.with_file_name("report");
    let run = |arguments: &[&str]| -> Value {
        let output = site.huygens(arguments).arg(&report).arg("--json").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    };
    let result = run(&["selftest", "--timeout-scale", "5", "--report"]);
    let stages = result["stages"].as_array().unwrap();
    assert!(
        stages.len() == 11 && stages.iter().all(|stage| stage["status"] == "pass"),
        "{result:#}"
    );
    assert!(run(&["replay"])["comparisons"].as_u64().unwrap() > 1000);
}
