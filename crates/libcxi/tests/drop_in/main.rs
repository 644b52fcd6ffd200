//! The built library, as a C program and the loader see it.

mod description;

use std::error::Error;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use huygens_libcxi_abi::SONAME;
use libtest_mimic::{Arguments, Failed, Trial};
use serde_json::Value;

/// The description of HPE's interface is not ours to ship, so its tests are ignored without it.
const DESCRIPTION_VARIABLE: &str = "LIBCXI_ABI";

fn main() -> Result<process::ExitCode, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let client = build_client(folder.path())?;
    let scenario = |name: &str, scenario: &'static str, device: &'static str| {
        let client = client.clone();
        Trial::test(name, move || run_client(&client, scenario, device))
            .with_ignored_flag(!cfg!(target_arch = "x86_64"))
    };
    let trials = vec![
        scenario("two_processes_put_get_add_send_and_trigger", "transfers", "sim"),
        scenario("a_device_name_that_leads_here_means_the_simulator", "transfers", "cxi:0"),
        scenario("no_doorbell_is_lost", "doorbells", "sim"),
        scenario("unmapped_memory_is_out_of_the_nics_reach", "unmapping", "sim"),
        scenario("bad_calls_get_the_vendors_error_numbers", "refusals", "sim"),
        scenario("a_programs_own_fault_is_still_its_own", "faults", "sim"),
        scenario("a_lack_of_descriptors_lasts_no_longer_than_it_does", "shortage", "sim"),
        scenario("closing_a_device_frees_what_was_made_on_it", "closing", "sim"),
        described("every_structure_agrees_with_the_vendor", description::structures),
        described("every_constant_agrees_with_the_vendor", description::constants),
        described("every_symbol_and_version_agrees_with_the_vendor", description::symbols),
    ];
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

/// Cargo builds it next to this program.
fn library() -> Result<PathBuf, Box<dyn Error>> {
    Ok(env::current_exe()?.with_file_name("libhuygens_libcxi.so"))
}

/// Only the soname is in the folder, so the client runs only if the library has that.
fn build_client(folder: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let (client, library) = (folder.join("client"), library()?);
    symlink(&library, folder.join(SONAME))?;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drop_in/client/main.c");
    let mut compiler = Command::new("cc");
    compiler.args(["-O1", "-Wall", "-Werror", "-pthread", source]).arg(library).arg("-o");
    output_of(compiler.arg(&client))?;
    Ok(client)
}

fn run_client(client: &Path, scenario: &str, device: &str) -> Result<(), Failed> {
    let mut command = Command::new(client);
    command.arg(scenario).env_clear().env("LD_LIBRARY_PATH", client.with_file_name(""));
    let fabric = format!("drop-in {} {scenario} {device}", process::id());
    output_of(command.env("HUYGENS_DEVICE", device).env("HUYGENS_FABRIC", fabric))?;
    Ok(())
}

fn output_of(command: &mut Command) -> Result<String, Box<dyn Error>> {
    let output = command.output().map_err(|cause| format!("cannot run {command:?}: {cause}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?} ended with {}:\n{complaint}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

fn described(name: &str, differences: fn(&Value) -> Vec<String>) -> Trial {
    let path = env::var_os(DESCRIPTION_VARIABLE).filter(|path| !path.is_empty());
    let is_ignored = path.is_none();
    Trial::test(name, move || {
        let path = path.ok_or(format!("set {DESCRIPTION_VARIABLE} to the file's path"))?;
        let found = differences(&serde_json::from_slice(&fs::read(path)?)?);
        if found.is_empty() { Ok(()) } else { Err(found.join("\n").into()) }
    })
    .with_ignored_flag(is_ignored)
}
