//! `huygens selftest`, on models that are sound and on models that are not.

use std::fs;
use std::path::PathBuf;
use std::thread;

use serde_json::Value;
use tempfile::TempDir;

use crate::listening::Listener;
use crate::{assert_bad_input, huygens, text};

const STAGES: [&str; 11] = [
    "record",
    "identify",
    "reset",
    "first-dma",
    "board",
    "queues",
    "nta",
    "link",
    "loopback",
    "two-nodes",
    "stress",
];
/// For stages in which the model answers at once or never, so that no load can make it late.
pub(crate) const IMPATIENT: [&str; 2] = ["--timeout-scale", "0.01"];

/// A folder with a model's description in it, in which the command runs.
pub(crate) struct Bench(TempDir);

impl Bench {
    pub(crate) fn with_model(description: &str) -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        fs::write(bench.path("model.toml"), description).unwrap();
        bench
    }

    pub(crate) fn with_defect(defect: &str) -> Self {
        Self::with_model(&format!("defects = [\"{defect}\"]"))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = huygens(arguments);
        command.current_dir(self.0.path()).env("HUYGENS_DEVICE", "sim:model.toml");
        command
    }

    /// Gives the stages, having checked that the exit status agrees with them.
    pub(crate) fn selftest(&self, arguments: &[&str]) -> Vec<Value> {
        let output = self.command(&["selftest", "--json"]).args(arguments).output().unwrap();
        let result: Value = serde_json::from_slice(&output.stdout).expect("JSON");
        let stages = result["stages"].as_array().unwrap().clone();
        assert_eq!(stages.iter().map(|stage| &stage["name"]).collect::<Vec<_>>(), STAGES);
        let has_failed = statuses(&stages).contains('f');
        assert_eq!(output.status.code(), Some(has_failed.into()), "{output:?}");
        assert_eq!(result["passed"], !has_failed);
        assert!(result["device"] == "sim:model.toml" && result["simulated"] == true);
        stages
    }

    /// Runs the stages up to `nta`, which need no time.
    fn overridden(&self, overrides: &str) -> Vec<Value> {
        fs::write(self.path("overrides"), overrides).unwrap();
        let only = STAGES[..7].join(",");
        self.selftest(&[&["--overrides", "overrides", "--only", &only], &IMPATIENT[..]].concat())
    }
}

/// The first letter of each status.
fn statuses(stages: &[Value]) -> String {
    stages.iter().map(|stage| &stage["status"].as_str().unwrap()[..1]).collect()
}

fn detail(stage: &Value) -> &str {
    stage["detail"].as_str().unwrap()
}

#[test]
fn a_sound_model_passes_every_stage() {
    for model in ["", "chip = \"Cassini2\"", "strict = true"] {
        let stages = Bench::with_model(model).selftest(&[]);
        assert_eq!(statuses(&stages), "ppppppppppp", "{model}: {stages:#?}");
        let chip = if model.contains('2') { "Cassini 2" } else { "Cassini 1" };
        assert!(detail(&stages[1]).starts_with(chip));
    }
}

#[test]
fn each_defect_is_caught_by_its_stage_and_no_earlier_one() {
    let cases = [
        ("no-msix", "record", "no MSI-X capability"),
        ("unknown-revision", "identify", "assume c_mb_sts_rev"),
        ("stuck-in-reset", "reset", "c_lpe_sts_init_done"),
        ("no-wait-marker", "first-dma", "no marker arrived"),
        ("no-wait-interrupt", "first-dma", "interrupt"),
        ("silent-board", "board", "answer a ping"),
        ("deaf-target-queues", "queues", "enabling a portal"),
        ("ignored-invalidation", "nta", "had been invalidated"),
        ("symbol-errors", "link", "symbol errors"),
        ("flipped-data-bit", "loopback", "several packets: at byte 0"),
        ("loopback-only", "two-nodes", "UNDELIVERABLE"),
        ("repeated-atomic", "stress", "4096 fetch-adds of 1 came to 4100"),
    ];
    assert!(STAGES.iter().all(|stage| cases.iter().any(|case| case.1 == *stage)));
    thread::scope(|scope| {
        for (defect, stage, reason) in cases {
            scope.spawn(move || {
                let index = STAGES.iter().position(|name| *name == stage).unwrap();
                let patience = if index < 9 { &IMPATIENT[..] } else { &[] };
                let stages = Bench::with_defect(defect).selftest(patience);
                let expected = format!("{:s<11}", "p".repeat(index) + "f");
                assert_eq!(statuses(&stages), expected, "{defect}: {stages:#?}");
                assert!(detail(&stages[index]).contains(reason), "{:#?}", stages[index]);
            });
        }
    });
}

#[test]
fn a_failure_shows_the_registers_flags_and_counters_that_explain_it() {
    let bench = Bench::with_defect("deaf-target-queues");
    let output = bench.command(&["selftest"]).args(IMPATIENT).output().unwrap();
    let shown = String::from_utf8(output.stdout).unwrap();
    assert!(shown.starts_with("testing \"sim:model.toml\", which is a simulated NIC"), "{shown}");
    assert!(shown.contains("fail  queues") && shown.contains("c_cq_tgq_wrptr_table[0]"), "{shown}");

    let stages = Bench::with_model("").overridden("skip bus-mastering");
    assert_eq!(statuses(&stages), "pppfsssssss");
    assert_eq!(stages[3]["error_flags"][0], "PI pti_tarb_xlat_cfg_bme_error");

    let stages = Bench::with_model("")
        .overridden("after node-id write c_cq_cfg_cq_policy 0\nskip translation-unit");
    assert_eq!(stages[3]["registers"][1]["fields"]["writeback_acid"], 0);

    let stages = Bench::with_defect("flipped-data-bit").selftest(&[]);
    assert!(stages[8]["counters"]["pkts_sent_by_tc"].as_u64().unwrap() > 0);
}

#[test]
fn with_the_link_down_the_traffic_stages_are_skipped_with_the_reason() {
    for chip in ["cassini1", "cassini2"] {
        let stages = Bench::with_model(&format!("link = 'down'\nchip = '{chip}'")).selftest(&[]);
        assert_eq!(statuses(&stages), "pppppppssss");
        assert!(stages[7..].iter().all(|stage| detail(stage).contains("the link is down")));
    }
}

#[test]
fn only_and_keep_going_get_past_a_failing_stage() {
    let bench = Bench::with_defect("silent-board");
    let early = "record,identify,reset,first-dma,board,queues,NTA";
    let stages = bench.selftest(&[&["--keep-going", "--only", early], &IMPATIENT[..]].concat());
    assert_eq!(statuses(&stages), "ppppfppssss");
    assert_eq!(statuses(&bench.selftest(&["--only", "loopback"])), "sssssssspss");

    // The steps after the one that failed are run too.
    let bench = Bench::with_defect("stuck-in-reset");
    let stages = bench.selftest(&[&["--keep-going", "--only", "nta"], &IMPATIENT[..]].concat());
    assert_eq!(statuses(&stages), "ssfssspssss");
}

#[test]
fn a_fatal_flag_during_initialisation_can_be_passed_or_overlooked() {
    let bench = Bench::with_model("");
    let unwritten = "before table-fill read c_atu_cfg_ac_table[5]\n";
    fs::write(bench.path("overrides"), unwritten).unwrap();
    let stages = bench.selftest(&["--overrides", "overrides", "--keep-going", "--only", "nta"]);
    assert_eq!(statuses(&stages), "ssfssspssss");
    let advice = detail(&stages[2]).split('`').nth(1).unwrap();
    assert_eq!(statuses(&bench.overridden(&format!("{unwritten}{advice}"))), "pppppppssss");
}

#[test]
fn timeouts_stretch_by_the_scale() {
    let stages = Bench::with_defect("stuck-in-reset").selftest(&["--timeout-scale", "1.5"]);
    assert!(stages[2]["seconds"].as_f64().unwrap() >= 1.5, "{:#?}", stages[2]);
}

#[test]
fn overrides_correct_a_wrong_guess_without_a_rebuild() {
    let bench = Bench::with_model("defects = ['unknown-revision', 'stuck-in-reset']");
    let assumptions =
        "\u{feff}# Ours.\r\nASSUME c_mb_sts_rev rev=2\r\nassume c_lpe_sts_init_done 0x1f";
    assert_eq!(statuses(&bench.overridden(assumptions)), "pppppppssss");

    // A step is replaced by skipping it and writing its registers by hand.
    let bench = Bench::with_model("");
    let skipped = bench.overridden("skip telemetry");
    assert!(detail(&skipped[5]).contains("stayed at 0"), "{skipped:#?}");
    let counting = ["mb", "pi_ipd", "cq", "lpe", "hni"];
    let writes =
        counting.map(|block| format!("after telemetry write c_{block}_cfg_event_cnts 3\n"));
    let replaced = bench.overridden(&format!("skip telemetry\n{}", writes.concat()));
    assert_eq!(statuses(&replaced), "pppppppssss");

    let stages = bench.overridden(
        "node 0x123\nbefore node-id read c_oxe_cfg_fab_sfa\nafter node-id sleep 1\nafter node-id read c_oxe_cfg_fab_sfa",
    );
    let nodes = [0, 1].map(|index| stages[5]["registers"][index]["fields"]["nid"].clone());
    assert_eq!(nodes, [0x5_55aa, 0x123], "its reset value, and then ours");
}

#[test]
fn bad_overrides_are_refused_before_any_stage() {
    let bench = Bench::with_model("");
    for (line, advice) in [
        ("skip tables", "they are reset, table-fill,"),
        ("omit reset", "`skip STEP`"),
        ("after reset sleep 100000", "give 0 to 60000"),
        ("network 0", "give 1 to 65535"),
        ("after reset read c_mb_sts_reb", "the nearest is c_mb_sts_rev"),
        ("assume c_mb_sts_rev revision=1", "has no field"),
        ("before reset write c_mb_cfg_misc cold_rst=1", "cold reset"),
        ("assume c_mb_cfg_misc cold_rst_on_perst=1", "cold reset"),
        ("after reset write c_hni_uc_sbr_intr 1", "firmware"),
    ] {
        fs::write(bench.path("overrides"), format!("skip reset\n\n{line}")).unwrap();
        let mut command =
            bench.command(&["selftest", "--overrides", "overrides", "--report", "report"]);
        assert_bad_input(&mut command, "\"overrides\", line 3: ");
        assert_bad_input(&mut command, advice);
        assert!(!bench.path("report").exists());
    }
}

#[test]
fn bad_options_and_descriptions_are_refused() {
    let card = "vfio:ffffffff:ff:1f.7";
    for (arguments, advice) in [
        (&["--only", "dma"][..], "first-dma"),
        (&["--timeout-scale", "0"], "from 0.01 to 1000"),
        (&["--timeout-scale", "nan"], "from 0.01 to 1000"),
        (&["--peer", "selftest:1"], "--listen"),
        (&["--device", card], "--allow-writes"),
        (&["--device", card, "--only", "record,reset"], "--allow-writes"),
        (&["--device", card, "--only", "record,identify"], "no PCI function"),
        (&["--device", "sim:strcit"], "sim:strict, sim:FILE.toml"),
        (&["--device", "sim:missing.toml"], "cannot read it"),
    ] {
        assert_bad_input(huygens(&["selftest"]).args(arguments), advice);
    }
    let serve = ["sim", "serve", "--vfio-user", "unused", "--device", "sim:strict"];
    assert_bad_input(&mut huygens(&serve), "not strict; change --device");
    for (description, advice) in [
        ("\nlnik = 'down'", "line 2: there is no setting \"lnik\"; the nearest is link"),
        ("defects = [\n'no-msix',\n'silent-bored']", "line 3: defects: \"silent-bored\""),
    ] {
        assert_bad_input(&mut Bench::with_model(description).command(&["selftest"]), advice);
    }
}

#[test]
fn another_process_can_be_the_other_node() {
    let listener = Listener::start(&["selftest"]);
    let shown = text(&["selftest", "--peer", &listener.address]);
    let node = listener.address.split(':').nth(1).unwrap();
    assert!(shown.contains(&format!("went to node {node},")), "{shown}");
    assert!(shown.contains("pass  stress     2 senders"), "{shown}");
    assert_eq!(listener.end().0, Some(0));

    let listener = Listener::start(&["selftest"]);
    text(&["selftest", "--only", "two-nodes", "--peer", &listener.address]);
    assert_eq!(listener.end().0, Some(0), "it is told to close without the last stage too");
}
