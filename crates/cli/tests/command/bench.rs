//! `huygens bench` runs and reports. How fast it is belongs to the benchmarks.

#[path = "../../benches/peers/statistics.rs"]
mod statistics;

use statistics::Sample;

use crate::{assert_bad_input, huygens, json};

/// The ranks are those of the sign test's tables.
#[test]
fn the_interval_of_a_median_is_between_the_right_ranks() {
    let ranks = |count: u32| Sample::of((1..=count).rev().map(f64::from));
    let as_ranks = |ends: [f64; 2]| ends.map(|rank| rank as i32);
    for (count, expected) in [
        (1, None),
        (5, None),
        (6, Some([1, 6])),
        (10, Some([2, 9])),
        (30, Some([10, 21])),
        (100, Some([40, 61])),
        (2000, Some([956, 1045])),
    ] {
        assert_eq!(ranks(count).interval().map(as_ranks), expected, "of {count}");
        assert_eq!((2.0 * ranks(count).median()) as i64, i64::from(count) + 1);
    }
    assert_eq!(as_ranks(ranks(30).quartiles()), [8, 23]);
}

#[test]
fn every_measure_gives_a_median_and_its_unit() {
    for (arguments, unit) in [
        (&["write-lat"][..], "us"),
        (&["read-lat", "--size", "4k"], "us"),
        (&["atomic-lat"], "us"),
        (&["write-rate"], "M/s"),
        (&["write-bw", "--size", "64KiB"], "GB/s"),
        (&["read-bw", "--size", "64KiB"], "GB/s"),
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
#[cfg_attr(not(all(target_arch = "x86_64", target_env = "gnu")), ignore = "needs memhooks")]
fn mr_cache_times_hits_or_says_why_there_are_none() {
    let result = json(&["bench", "mr-cache", "--entries", "2k", "--monitor", "MemHooks"]);
    assert_eq!([&result["unit"], &result["monitor"]], ["ns", "memhooks"]);
    assert!(result["entries"] == 2048 && result["hits"].as_u64() > Some(0), "{result}");
    let uncached = huygens(&["bench", "mr-cache", "--monitor", "disabled"]).output().unwrap();
    assert_eq!(uncached.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&uncached.stderr).contains("the monitor is disabled"));
}

#[test]
fn impossible_requests_are_refused() {
    for (arguments, advice) in [
        (&["write"][..], "write-lat"),
        (&["write-bw", "--size", "0"], "from 1 byte to 1 GiB"),
        (&["write-bw", "--size", "2g"], "from 1 byte to 1 GiB"),
        (&["write-bw", "--size", "big"], "4096, 4k or 1MiB"),
        (&["allreduce", "--nodes", "1"], "from 2 to 4096"),
        (&["allreduce", "--size", "12"], "a multiple of 8"),
        (&["write-lat", "--nodes", "4"], "are for allreduce"),
        (&["atomic-lat", "--size", "16"], "leave --size out"),
        (&["mr-cache", "--entries", "0"], "--entries must be from 1"),
        (&["mr-cache", "--monitor", "memhook"], "the nearest is memhooks"),
        (&["write-lat", "--entries", "8"], "are for mr-cache"),
    ] {
        assert_bad_input(&mut huygens(&[&["bench"], arguments].concat()), advice);
    }
}

#[test]
fn an_append_is_measured_beside_local_writes() {
    let result = json(&["bench", "append", "--size", "100"]);
    let [median, local, ratio] =
        ["median", "local_median", "ratio"].map(|it| result[it].as_f64().unwrap());
    assert!(local > 0.0 && (ratio - median / local).abs() < 1e-6, "{result}");
    assert!(result["after_idle_median"].as_f64() > Some(0.0), "{result}");
}

#[test]
fn allreduce_plots_offloaded_against_software_and_repeats_exactly() {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("plot.svg");
    let arguments = ["bench", "allreduce", "--nodes", "24", "--plot", plot.to_str().unwrap()];
    let result = json(&arguments);
    assert_eq!(result, json(&arguments));
    let sizes = result["points"].as_array().unwrap().iter().map(|point| &point["nodes"]);
    assert_eq!(sizes.collect::<Vec<_>>(), [2, 4, 8, 16, 24]);
    assert!(result["median"].as_f64().unwrap() < result["software_median"].as_f64().unwrap());
    let svg = std::fs::read_to_string(plot).unwrap();
    assert!(svg.starts_with("<svg") && svg.contains("offloaded") && svg.contains("software"));
}
