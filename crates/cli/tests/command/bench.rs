//! `huygens bench` runs and reports. How fast it is belongs to the benchmarks.

use crate::{assert_bad_input, huygens, json};

#[test]
fn every_measure_gives_a_median_and_its_unit() {
    for (arguments, unit) in [
        (&["write-lat"][..], "us"),
        (&["read-lat", "--size", "4k"], "us"),
        (&["atomic-lat"], "us"),
        (&["write-rate"], "M/s"),
        (&["write-bw", "--size", "64KiB"], "GB/s"),
        (&["open-time"], "ms"),
        (&["open-memory"], "KiB"),
        (&["idle-cpu"], "%"),
    ] {
        let result = json(&[&["bench"], arguments].concat());
        assert_eq!(result["unit"], unit);
        assert!(result["median"].as_f64().unwrap() > 0.0, "{result}");
    }
}

#[test]
fn impossible_requests_are_refused() {
    for (arguments, advice) in [
        (&["write"][..], "write-lat"),
        (&["write-bw", "--size", "0"], "from 1 byte to 1 GiB"),
        (&["write-bw", "--size", "2g"], "from 1 byte to 1 GiB"),
        (&["write-bw", "--size", "big"], "4096, 4k or 1MiB"),
        (&["atomic-lat", "--size", "16"], "leave --size out"),
    ] {
        assert_bad_input(&mut huygens(&[&["bench"], arguments].concat()), advice);
    }
}
