//! `huygens selftest --report` and `huygens replay`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use huygens_cassini::Chip;
use huygens_cassini::csr::ram;
use serde_json::Value;

use crate::assert_bad_input;
use crate::selftest::{Bench, IMPATIENT};

/// The stages that need no other node.
const ALONE: &str = "record,identify,reset,first-dma,board,queues,nta,link,loopback";

impl Bench {
    fn record(self, arguments: &[&str]) -> Self {
        self.selftest(&[&["--report", "report"], arguments].concat());
        self
    }

    fn report(&self) -> String {
        fs::read_to_string(self.path("report")).unwrap()
    }

    fn replay(&self) -> Value {
        let output = self.command(&["replay", "report", "--json"]).output().unwrap();
        let result: Value = serde_json::from_slice(&output.stdout).expect("JSON");
        let differs = result["differences"] != serde_json::json!([]);
        assert_eq!(output.status.code(), Some(differs.into()), "{output:?}");
        result
    }

    fn holding(report: &str) -> Self {
        let bench = Self::with_model("");
        fs::write(bench.path("report"), report).unwrap();
        bench
    }
}

fn differences(result: &Value) -> &[Value] {
    result["differences"].as_array().unwrap()
}

#[test]
fn the_model_does_not_differ_from_itself() {
    for (model, arguments) in [
        ("", &[][..]),
        ("chip = 'cassini2'\nstrict = true", &["--only", ALONE]),
        ("link = 'down'", &[]),
    ] {
        let result = Bench::with_model(model).record(arguments).replay();
        assert!(differences(&result).is_empty(), "{model}: {result:#}");
        assert!(result["comparisons"].as_u64().unwrap() > 2500, "{result:#}");
    }
}

#[test]
fn a_cards_own_factory_address_is_no_difference() {
    let bench = Bench::with_model("");
    fs::write(bench.path("overrides"), "node 5").unwrap();
    let result = bench.record(&["--overrides", "overrides", "--only", "board"]).replay();
    assert!(differences(&result).is_empty(), "{result:#}");
    assert_eq!(result["remarks"][1], "recorded with \"node 5\"");
}

#[test]
fn a_defect_of_the_card_is_found_in_what_it_answered() {
    for (defect, stage, subject, field) in [
        ("no-msix", "record", "configuration space at 0x70", None),
        ("unknown-revision", "identify", "c_mb_sts_rev", Some("rev")),
        ("stuck-in-reset", "reset", "c_lpe_sts_init_done", Some("ptlte_init_done")),
        ("silent-board", "board", "c_pi_err_flg", None),
        ("deaf-target-queues", "queues", "event", None),
        ("ignored-invalidation", "nta", "data at", None),
        ("symbol-errors", "link", "c1_hni_pml_sts_rx_pcs", Some("hi_ser")),
        ("flipped-data-bit", "loopback", "data at", None),
    ] {
        let result = Bench::with_defect(defect).record(&IMPATIENT).replay();
        assert!(
            differences(&result)
                .iter()
                .all(|found| found["stage"] != "record" || stage == "record")
        );
        let is_it = |found: &&Value| {
            found["stage"] == stage && found["subject"].as_str().unwrap().starts_with(subject)
        };
        let found = differences(&result).iter().find(is_it).unwrap_or_else(|| panic!("{result:#}"));
        assert!(field.is_none_or(|field| found["fields"][field].is_object()), "{found:#}");
        assert!(result["remarks"][1].as_str().unwrap().contains(&format!("stage {stage} failed")));
    }
}

#[test]
fn one_changed_value_is_the_only_difference() {
    let report = Bench::with_model("").record(&["--only", ALONE]).report();
    for (start, subject) in [("read 0x48000800 ", "c_atu_sts_init_done"), ("event 0x", "event")] {
        let mut lines: Vec<String> = report.lines().map(String::from).collect();
        let index = lines.iter().position(|line| line.starts_with(start)).unwrap();
        let mut words: Vec<_> = lines[index].split(' ').map(String::from).collect();
        words[2] = (u64::from_str_radix(&words[2][2..], 16).unwrap() ^ 1).to_string();
        lines[index] = words.join(" ");
        let result = Bench::holding(&lines.join("\n")).replay();
        let [only] = differences(&result) else { panic!("{result:#}") };
        assert_eq!((&only["line"], &only["subject"]), (&(index + 1).into(), &subject.into()));
    }
}

#[test]
fn a_card_that_takes_its_time_does_not_differ() {
    let report = Bench::with_model("").record(&["--only", "reset"]).report();
    let done = "read 0x48000800 0x7";
    let slow =
        report.replace(done, &format!("read 0x48000800 0x0\nreread 0x48000800 0x99\n{done}"));
    assert!(slow != report && differences(&Bench::holding(&slow).replay()).is_empty());
}

#[test]
fn every_store_of_the_table_fill_is_in_the_report() {
    let report = Bench::with_model("").record(&["--only", "reset"]).report();
    let count = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        ["write", ..] => 1,
        ["writes", _, _, count, ..] => u64::from_str_radix(&count[2..], 16).unwrap(),
        _ => 0,
    };
    let step = report.lines().skip_while(|&line| line != "step table-fill").skip(1);
    let stores: u64 = step.take_while(|line| !line.starts_with("step ")).map(count).sum();
    let entries: usize = ram::zero_filled(Chip::Cassini1).map(|table| table.info().entries).sum();
    assert!(stores >= entries as u64, "{stores} stores for {entries} entries");
}

#[test]
fn a_run_that_dies_leaves_the_step_that_it_was_in() {
    let bench = Bench::with_model("");
    fs::write(bench.path("overrides"), "after telemetry sleep 60000").unwrap();
    let arguments = ["selftest", "--report", "report", "--overrides", "overrides"];
    let mut run = bench.command(&arguments).spawn().unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("identify")));
    let deadline = Instant::now() + Duration::from_secs(50);
    while !bench.report().contains("step telemetry\n") && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    run.kill().and_then(|()| run.wait()).unwrap();
    // A crash of the host can also tear the last line, and pad the file with zeros.
    for tail in ["", "read 0x50004008 0x17", "rea\0\0\0"] {
        let result = Bench::holding(&(bench.report() + tail)).replay();
        let remark = result["remarks"].as_array().unwrap().last().unwrap().as_str().unwrap();
        assert!(differences(&result).is_empty() && remark.contains("stage reset, step telemetry"));
    }
}

#[test]
fn the_stored_sample_of_each_format_still_plays() {
    let result = Bench::holding(include_str!("../../../../fixtures/reports/version1.txt")).replay();
    let [only] = differences(&result) else { panic!("{result:#}") };
    assert_eq!(only["fields"]["hi_ser"], serde_json::json!({ "card": 1, "model": 0 }));
}

#[test]
fn a_report_is_never_replaced_and_one_that_cannot_be_written_stops_the_run() {
    let bench = Bench::holding("precious");
    assert_bad_input(&mut bench.command(&["selftest", "--report", "report"]), "a new name");
    assert_eq!(bench.report(), "precious");
    assert_bad_input(&mut bench.command(&["selftest", "--report", "/dev/full"]), "cannot write");
}

#[test]
fn what_is_not_a_report_is_refused() {
    let start = "huygens-report 1\nconfig-space 0 0x17db 0x501\n";
    for (report, advice) in [
        (String::new(), "is not a report"),
        ("huygens-report 2\n".into(), "has format 2"),
        ("huygens-report 1\n".into(), "which chip"),
        ("huygens-report 1\nconfig-space 0 1 2\n".into(), "not a Cassini"),
        (format!("{start}read 0x80000000 0\n"), "line 3: \"read 0x80000000 0\" is not a record"),
        (format!("{start}writes 0 0 0x10000 0xffffffffffff 0\n"), "is not a record"),
        (format!("{start}map 0x1000 0xffffffffffffffff\n"), "line 3: it maps more than 1 GiB"),
        (format!("{start}memory 0x1000 1\n"), "line 3: those words are not mapped"),
        (format!("{start}map 0x1000 0x1000\nfound 0x1ff8 1 2\n"), "line 4: those words are not"),
        (format!("{start}event 0x1000 1 2\n"), "no event queue"),
    ] {
        assert_bad_input(&mut Bench::holding(&report).command(&["replay", "report"]), advice);
    }
}
