//! Choosing cables, from a simulator's file and from the environment.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::listening::Listener;
use crate::{assert_bad_input, huygens, succeeded};

const SECRET: &str = "known to this test alone";

fn device(folder: &Path, text: &str) -> String {
    let file = folder.join("nic.toml");
    fs::write(&file, text).unwrap();
    format!("sim:{}", file.display())
}

fn demo(peer: &Listener) -> Command {
    huygens(&["demo", "Cargo.toml", "--peer", &peer.address])
}

#[test]
fn a_file_saved_on_windows_means_what_the_variables_do() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secret.txt"), format!("\u{feff}{SECRET}\r\n")).unwrap();
    let text = "\u{feff}cable = \"TCP\"\r\nlisten = 'Loopback'\r\nsecret_file = 'secret.txt'\r\n";
    let listener = Listener::start(&["demo", "--device", &device(folder.path(), text)]);
    for (cable, advice) in [("", "this NIC has none"), ("tcp", "only one of the two has a secret")]
    {
        let output = demo(&listener).env("HUYGENS_CABLE", cable).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(advice), "{output:?}");
    }
    let variables = [("HUYGENS_CABLE", "both"), ("HUYGENS_SECRET", SECRET)];
    succeeded(demo(&listener).envs(variables).output().unwrap());
    assert_eq!(listener.end().0, Some(0));
}

#[test]
fn a_bad_setting_says_where_it_stands_and_what_would_be_right() {
    let folder = tempfile::tempdir().unwrap();
    for (line, advice) in [
        (
            "cable = 'tpc'",
            "nic.toml\", line 2: cable: \"tpc\" is not a choice here; the nearest is tcp",
        ),
        (
            "secretfile = 'a'",
            "line 2: there is no setting \"secretfile\"; the nearest is secret_file",
        ),
        (
            "secret_file = 'absent'",
            "line 2: secret_file: \"absent\" is not a file that can be read",
        ),
        (
            "listen = '0.0.0.0'",
            "line 2: listen: \"0.0.0.0\" is not one address, interface or subnet",
        ),
        ("node = 2_000_000", "from 0 to 1046527"),
    ] {
        let device = device(folder.path(), &format!("# Ours.\r\n{line}\r\n"));
        assert_bad_input(&mut huygens(&["demo", "--device", &device]), advice);
    }
    let short = [("HUYGENS_CABLE", "tcp"), ("HUYGENS_SECRET", "hunter2")];
    assert_bad_input(
        huygens(&["demo"]).envs(short),
        "HUYGENS_SECRET: \"(hidden)\" is not a secret",
    );
}
