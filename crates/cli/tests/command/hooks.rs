//! `HUYGENS_HOOKS`, on the two processes of `huygens demo`.

use std::fs;

use serde_json::Value;
use tempfile::tempdir;

use crate::{assert_bad_input, huygens};

#[test]
fn stacked_hooks_count_and_trace_a_put_from_doorbell_to_target_memory() {
    let folder = tempdir().unwrap();
    let (file, trace) = (folder.path().join("file"), folder.path().join("trace.json"));
    fs::write(&file, [7; 5000]).unwrap();
    let mut demo = huygens(&["demo", file.to_str().unwrap()]);
    demo.env("HUYGENS_HOOKS", " Stats, trace,check,").env("HUYGENS_TRACE", &trace);
    demo.output().unwrap();
    let output = demo.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !errors.contains("registered by"), "{errors}");
    assert_eq!(errors.matches("stats of node").count(), 2, "{errors}");
    let puts = errors.lines().find(|line| line.trim().starts_with("put ")).unwrap();
    assert_eq!(puts.split_whitespace().collect::<Vec<_>>()[1..4], ["1", "0", "5000"]);

    let trace: Value = serde_json::from_slice(&fs::read(&trace).unwrap()).unwrap();
    assert_eq!(trace.as_object().unwrap().len(), 1, "Perfetto may stop at any other key");
    let events = trace["traceEvents"].as_array().unwrap();
    let named = |name: &'static str| events.iter().filter(move |event| event["name"] == name);
    assert_eq!(named("process_name").count(), 2, "nothing is left of the first run");
    let landing = named("target memory written").find(|it| it["args"]["bytes"] == 5000).unwrap();
    let on_its_way = |name| named(name).find(|it| it["bind_id"] == landing["bind_id"]).unwrap();
    let [begin, end] = ["b", "e"].map(|phase| named("put").find(|it| it["ph"] == phase).unwrap());
    let way = [begin, on_its_way("doorbell"), on_its_way("command"), landing];
    assert!(way.map(|event| event["ts"].as_f64().unwrap()).is_sorted(), "{way:?}");
    assert!(begin["id2"] == end["id2"] && end["args"]["result"] == "ok", "{end}");
    assert!(begin["args"]["peer"] == landing["pid"] && begin["pid"] != landing["pid"]);
    assert_ne!(begin["tid"], landing["tid"]);
}

#[test]
fn a_hook_that_cannot_be_had_is_refused() {
    let folder = tempdir().unwrap();
    let notes = folder.path().join("notes");
    fs::write(&notes, "my thesis").unwrap();
    assert_bad_input(huygens(&["demo"]).env("HUYGENS_HOOKS", "stat"), "stats, trace and check");
    for path in [&notes, &notes.join("below")] {
        let mut demo = huygens(&["demo"]);
        assert_bad_input(
            demo.env("HUYGENS_HOOKS", "trace").env("HUYGENS_TRACE", path),
            "another file",
        );
    }
    assert_eq!(fs::read_to_string(&notes).unwrap(), "my thesis");
}
