//! `huygens ctl`, and the settings that the library reads. The process that is asked is this one.

use std::process;

use huygens::{Access, BuiltinHook, CacheSettings, Domain, MonitorChoice, Registration};
use serde_json::Value;

use crate::{assert_bad_input, huygens, json, text};

#[test]
fn a_running_process_shows_its_counters_regions_and_history() {
    let settings = Domain::builder().device("sim").fabric(format!("ctl-{}", process::id()));
    let cache = CacheSettings::with_monitor(MonitorChoice::Blind);
    let settings = settings.cache(cache).builtin_hook(BuiltinHook::Stats);
    let domain = settings.control_socket(true).open().unwrap();
    let halo =
        domain.allocate(8192, Registration::new(Access::REMOTE_WRITE).name("halo\n")).unwrap();
    let (remote, mut endpoint) =
        (domain.connect(&halo.descriptor()).unwrap(), domain.endpoint().unwrap());
    let buffer = vec![1; 5000];
    (0..3).for_each(|_| endpoint.put_bytes(&buffer, remote.at(0)).unwrap());
    let id = &process::id().to_string();

    let stats = json(&["ctl", id, "stats"]);
    assert_eq!(
        [&stats["hits"], &stats["misses"], &stats["evictions"], &stats["invalidations"]],
        [2, 1, 0, 0]
    );
    assert!(
        stats["pinned_bytes"].as_u64() > Some(8192 + 5000)
            && stats["resident_bytes"].as_u64() > Some(0)
    );
    let table = text(&["ctl", id, "stats"]);
    assert!(
        table.contains("1 of 1024") && table.contains("3, 0 failed, 14.65 KiB; p50"),
        "{table}"
    );
    let listing = text(&["ctl", id, "regions"]);
    assert!(listing.contains(&format!("REMOTE_WRITE  \"halo\\n\" from {}:", file!())), "{listing}");
    assert!(!listing.contains(&format!("{:x}", halo.descriptor().key().0)), "keys are secret");

    let at = |address: String| {
        let reply = json(&["ctl", id, "regions", "--address", &address]);
        let is_ours = |it: &&Value| it["node"] == domain.address().node().get();
        reply["domains"].as_array().unwrap().iter().find(is_ours).unwrap().clone()
    };
    let kinds = |domain: &Value| -> Vec<Value> {
        domain["history"].as_array().unwrap().iter().map(|event| event["kind"].clone()).collect()
    };
    let cached = at(format!("{:p}", &buffer[4999]));
    assert_eq!(
        (&cached["regions"], &cached["cache"][0]["users"]),
        (&serde_json::json!([]), &0.into())
    );

    assert_eq!(json(&["ctl", id, "trim", "enable"])["enabled"], true);
    assert!(text(&["ctl", id, "trim", "STATUS"]).contains("enabled"));
    assert_eq!(json(&["ctl", id, "trim", "disable"])["enabled"], false);
    assert_eq!(json(&["ctl", id, "trim", "call"])["pinned_bytes"], halo.len().max(4096));
    assert_eq!(kinds(&at(buffer.as_ptr().addr().to_string())), ["cached", "evicted"]);
    let address = format!("{:p}", halo.as_ptr());
    drop(halo);
    assert_eq!(kinds(&at(address)), ["registered", "closed"]);
}

#[test]
fn our_own_commands_open_the_socket() {
    let mut command = huygens(&["demo", "/dev/stdin"]).spawn().unwrap();
    let ask = || huygens(&["ctl", &command.id().to_string(), "trim", "status"]).output().unwrap();
    let is_answered = (0..3000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        ask().status.success()
    });
    drop(command.stdin.take());
    assert!(command.wait().unwrap().success() && is_answered);
}

#[test]
fn a_process_that_cannot_be_asked_is_a_failure_that_says_why() {
    let mut other = process::Command::new("cat").stdin(process::Stdio::piped()).spawn().unwrap();
    let id = other.id().to_string();
    let assert_fails = |advice| {
        let output = huygens(&["ctl", &id, "stats"]).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains(advice), "{output:?}");
    };
    assert_fails("HUYGENS_CTL=1");
    other.wait().unwrap();
    assert_fails("there is no process");
    assert_bad_input(&mut huygens(&["ctl", &id, "regions", "--address", "7f00"]), "after 0x");
    assert_bad_input(&mut huygens(&["ctl", &id, "trim", "now"]), "call");
}

#[test]
fn nonsense_in_a_variable_is_refused_by_its_name() {
    for (variable, value, advice) in [
        ("FI_MR_CACHE_MAX_COUNT", "abc", "FI_MR_CACHE_MAX_COUNT: \"abc\" is not a limit"),
        ("FI_MR_CACHE_MAX_SIZE", "-2", "FI_MR_CACHE_MAX_SIZE: \"-2\" is not a limit"),
        ("FI_MR_CACHE_MONITOR", "memhook", "the nearest is memhooks"),
        ("HUYGENS_PEER_TIMEOUT", "0", "HUYGENS_PEER_TIMEOUT: \"0\" is not a peer timeout"),
        ("HUYGENS_CTL", "2", "HUYGENS_CTL: \"2\""),
        ("HUYGENS_CONFIG", "/no/such.toml", "HUYGENS_CONFIG: \"/no/such.toml\": cannot read it"),
    ] {
        assert_bad_input(huygens(&["demo"]).env(variable, value), advice);
    }
}

#[test]
fn a_mistake_in_the_settings_file_is_refused_by_its_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (line, advice) in [
        (
            "enable_trimming = true",
            "there is no setting \"enable_trimming\"; the nearest is enable_trim,",
        ),
        (
            "mr_cache_monitor = 'userfault'",
            "mr_cache_monitor: \"userfault\" is not a choice here; the nearest is userfaultfd,",
        ),
        ("trim_interval = 0", "trim_interval: \"0\" is not long enough"),
        ("arena_max = -1", "arena_max: \"-1\" is not a count"),
    ] {
        std::fs::write(&file, format!("\u{feff}# Ours.\r\n{line}\r\n")).unwrap();
        let advice = format!("{:?}, line 2: {advice}", file.path().to_string_lossy());
        assert_bad_input(huygens(&["demo"]).env("HUYGENS_CONFIG", file.path()), &advice);
    }
}
