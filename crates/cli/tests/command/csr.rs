//! `huygens csr`.

use std::fs;
use std::os::unix::fs::FileExt;

use serde_json::json;

use crate::fake_host::{CARD, FakeHost, of};
use crate::{assert_bad_input, huygens, json, succeeded, text};

const EXTRA_DEFINITIONS: &str = r#"{
    "c_made_up": {"__offset": 268468224, "__size": 16, "__entries": 2, "across": [60, 8, "SRW HRO", 0]}
}"#;

#[test]
fn the_list_gives_offsets_in_the_bar_and_fields() {
    let list = json(&["csr", "list"]);
    let revision = list
        .as_array()
        .unwrap()
        .iter()
        .find(|register| register["name"] == "c_mb_sts_rev")
        .unwrap();
    assert_eq!(
        (&revision["offset"], &revision["fields"]["vendor_id"]),
        (&json!(0x5000_4008), &json!([32, 16]))
    );
    assert!(text(&["csr", "list"]).contains("0x48010000  c_atu_cfg_ac_table[1024]\n"));
}

#[test]
fn a_read_sees_the_nic_before_or_after_initialisation() {
    assert!(
        text(&["csr", "read", "C_MB_STS_REV"])
            .starts_with("c_mb_sts_rev at 0x50004008 = 0x000017db05010002\n")
    );
    assert_eq!(json(&["csr", "read", "c_lpe_cfg_initiator_ctrl"])["fields"]["pid_bits"], 8);
    assert_eq!(
        json(&["csr", "read", "c_lpe_cfg_initiator_ctrl", "--init"])["fields"]["pid_bits"],
        9
    );
    let context = json(&["csr", "--init", "read", "c_atu_cfg_ac_table[1023]"]);
    assert_eq!(
        context["words"],
        json!([0, 0x01ff_ffff_ffff_f000_u64, 0, 0xe000_0000_0000_0000_u64])
    );
}

#[test]
fn a_write_is_read_back_as_the_access_types_leave_it() {
    assert_eq!(
        json(&["csr", "write", "c_mb_dbg_scratch[7]", "0xdead_beef"])["fields"]["scratch"],
        0xdead_beef_u32
    );
    assert_eq!(json(&["csr", "write", "c_mb_sts_rev", "0"])["fields"]["vendor_id"], 0x17db);
    let timing =
        json(&["csr", "write", "c_pct_cfg_timing", "spt_timeout_epoch_sel=30,stall_ctr=1"]);
    let fields = ["spt_timeout_epoch_sel", "stall_ctr", "tct_timeout_epoch_sel"]
        .map(|name| &timing["fields"][name]);
    assert_eq!(fields, [30, 1, 24]);
}

#[test]
fn a_dump_reads_nothing_that_raises_an_error_flag() {
    for options in [&["csr", "dump"][..], &["csr", "dump", "--init"]] {
        let dump = json(options);
        let named = |part: &'static str| {
            dump.as_array()
                .unwrap()
                .iter()
                .filter(move |run| run["name"].as_str().unwrap().contains(part))
        };
        assert!(
            named("_err_flg").count() > 20
                && named("_err_flg").all(|flags| flags["words"] == json!([0]))
        );
        assert_eq!(named("_dbg_").count() + named("c2_").count(), 0);
        assert_eq!(
            named("c_cq_txq_rdptr_table").map(|run| &run["count"]).collect::<Vec<_>>(),
            [1024]
        );
        assert_eq!(named("c_atu_cfg_ac_table").count() > 0, options.contains(&"--init"));
    }
}

#[test]
fn a_definitions_file_adds_registers() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    fs::write(path, format!("\u{feff}{}", EXTRA_DEFINITIONS.replace('\n', "\r\n"))).unwrap();
    let added = json(&["csr", "read", "c_made_up[1]", "--defs", path]);
    assert_eq!(
        (&added["offset"], &added["fields"]),
        (&json!(0x5000_8010), &json!({ "across": 0 }))
    );
    let count = |arguments: &[&str]| json(arguments).as_array().unwrap().len();
    assert_eq!(count(&["csr", "list", "--defs", path]), count(&["csr", "list"]) + 1);

    for (contents, advice) in [
        ("[]".into(), "csr_defs.json"),
        (
            EXTRA_DEFINITIONS.replace("\"__entries\": 2", "\"__entries\": 999999999999"),
            "\"c_made_up\" is not a register",
        ),
        (EXTRA_DEFINITIONS.replace("[60, 8", "[125, 8"), "fields that fit"),
    ] {
        fs::write(path, contents).unwrap();
        assert_bad_input(&mut huygens(&["csr", "list", "--defs", path]), advice);
    }
}

#[test]
fn wrong_names_and_values_say_what_would_be_right() {
    for (arguments, advice) in [
        (&["read", "c_mb_sts_revision"][..], "the nearest is c_mb_sts_rev"),
        (&["read", "c_mb_dbg_scratch[8]"], "entries 0 to 7"),
        (&["read", "c2_lpe_cfg_match_sel"], "Cassini 1"),
        (&["write", "c_mb_dbg_scratch", "0x1_0000_0000_0000_0000"], "64 bits"),
        (&["write", "c_mb_dbg_scratch", "beef"], "in hex after 0x"),
        (&["write", "c_pct_cfg_timing", "stall_ctr=32"], "5 bits of stall_ctr"),
        (&["write", "c_pct_cfg_timing", "stall=1"], "it has stall_ctr, "),
        (&["list", "--defs", "/nonexistent"], "\"/nonexistent\""),
    ] {
        assert_bad_input(&mut huygens(&[&["csr"], arguments].concat()), advice);
    }
}

#[test]
fn flash_firmware_and_cold_reset_are_never_written() {
    // The second word of this register is the first of the flash window.
    const DISGUISED: &str =
        r#"{"c_harmless": {"__offset": 272629752, "__size": 16, "__entries": 1}}"#;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, DISGUISED).unwrap();
    for (arguments, advice) in [
        (&["c_mb_cfg_misc", "cold_rst=1"][..], "cold reset"),
        (&["c_mb_cfg_misc", "cold_rst_on_hot_rst=1"], "cold reset"),
        (&["c_mb_cfg_misc", "cold_rst_on_perst=1"], "cold reset"),
        (&["c_mb_cfg_misc", "mb_cold_rst_enable=1"], "cold reset"),
        (&["c_mb_cfg_misc", "halt_clock_en=1"], "halt the clock"),
        (&["c_hni_uc_sbr_intr", "0x201"], "firmware"),
        (&["c_harmless", "0", "--defs", file.path().to_str().unwrap()], "flash"),
    ] {
        let arguments = [&["csr", "--allow-writes", "write"], arguments].concat();
        assert_bad_input(&mut huygens(&arguments), advice);
    }
    let warm_reset = json(&["csr", "write", "c_mb_cfg_misc", "nic_warm_rst0=0"]);
    assert_eq!(warm_reset["fields"]["nic_warm_rst0"], 0);
}

#[test]
fn a_file_of_accesses_shares_one_open() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let script = "\u{feff}# As Windows saves it\r\nWRITE c_mb_dbg_scratch[1] 0x2a\r\n\r\n\
                  \tread c_mb_dbg_scratch[0] # an old Mac's line\rread c_mb_dbg_scratch[1] # still there";
    fs::write(&file, script).unwrap();
    let printed = text(&["csr", "run", file.path().to_str().unwrap()]);
    let headings = printed.lines().filter(|line| line.starts_with("c_mb_dbg_scratch"));
    let values: Vec<_> = headings.map(|line| &line[line.len() - 2..]).collect();
    assert_eq!(values, ["2a", "00", "2a"]);
    let results = json(&["csr", "run", file.path().to_str().unwrap()]);
    let entries: Vec<_> =
        results.as_array().unwrap().iter().map(|result| &result["entry"]).collect();
    assert_eq!(entries, [1, 0, 1]);
}

#[test]
fn a_bad_line_is_named_before_any_access_is_done() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (line, advice) in [
        ("peek c_mb_sts_rev", "line 2: expected `read NAME`"),
        ("read c_mb_sts_revision", "line 2: no register"),
        ("write c_pct_cfg_timing stall_ctr=32", "line 2: \"32\" does not fit"),
        ("write c_mb_cfg_misc cold_rst=1", "line 2: c_mb_cfg_misc would start a cold reset"),
    ] {
        fs::write(&file, format!("write c_mb_dbg_scratch 1\n{line}\n")).unwrap();
        assert_bad_input(&mut huygens(&["csr", "run", file.path().to_str().unwrap()]), advice);
    }
}

#[test]
fn a_card_is_not_written_without_the_flag() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "read c_mb_sts_rev\nwrite c_mb_dbg_scratch 1").unwrap();
    // No host has this address, so a command that gets as far as opening it says that.
    let on_card =
        |arguments: &[&str]| huygens(&[arguments, &["--device", "vfio:ffffffff:ff:1f.7"]].concat());
    for arguments in [
        &["csr", "write", "c_mb_dbg_scratch", "1"][..],
        &["csr", "run", file.path().to_str().unwrap()],
        &["csr", "dump", "--init"],
        &["bench", "open-time"],
    ] {
        assert_bad_input(&mut on_card(arguments), "add --allow-writes");
        assert_bad_input(on_card(arguments).arg("--allow-writes"), "no PCI function");
    }
    assert_bad_input(&mut on_card(&["csr", "read", "c_mb_sts_rev"]), "no PCI function");
}

#[test]
fn a_card_is_read_through_sysfs_and_never_written() {
    let host = FakeHost::ready();
    let bar = fs::File::create(host.vacate(&of(CARD, "resource0"))).unwrap();
    let read = || host.command(&["csr", "--json", "--sysfs", CARD, "read", "c_mb_sts_rev"]);
    let refusal = read().output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("not 2 GiB"), "{refusal:?}");

    bar.set_len(2 << 30).unwrap();
    bar.write_all_at(&0x17db_0501_0001_u64.to_le_bytes(), 0x5000_4008).unwrap();
    assert!(succeeded(read().output().unwrap()).contains("\"rev\":1,"));

    // Only under HPE's driver is the RAM known to have been written.
    let dump = || succeeded(host.command(&["csr", "dump", "--sysfs", CARD]).output().unwrap());
    assert!(dump().contains("c_mb_sts_rev = 0x000017db05010001"));
    assert!(!dump().contains("c_atu_cfg_ac_table"));
    host.link(&of(CARD, "driver"), "../../../bus/pci/drivers/cxi_ss1");
    assert!(dump().contains("c_atu_cfg_ac_table[0 to 1023]") && !dump().contains("_dbg_"));

    for writing in [&["write", "c_mb_dbg_scratch", "1"][..], &["--init", "dump"]] {
        let arguments = [&["csr", "--sysfs", CARD, "--allow-writes"], writing].concat();
        assert_bad_input(&mut host.command(&arguments), "only reads");
    }
    assert_bad_input(&mut host.command(&["csr", "dump", "--sysfs", "0000:42:00.0"]), "no Cassini");
}
