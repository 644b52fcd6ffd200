//! Two boots with one NVDIMM. In the first the guest serves a log on it, and the host appends by
//! DMA. In the second the guest checks that the log is whole.

use std::fs::{self, File};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use huygens::Domain;
use huygens::log::LogWriter;

use crate::packages::Packages;
use crate::{base_image, boot};

const NVDIMM_BYTES: u64 = 32 << 20;
const RECORDS: usize = 300;
const RECORDS_PER_COMMIT: usize = 7;
/// The guest is emulated, perhaps on a loaded host.
const PEER_TIMEOUT: Duration = Duration::from_secs(120);
/// What the guest's `/init` prints.
const WHOLE: &str = "guest: the log is whole";

/// Gives the number of records that came through.
pub(crate) fn run(
    directory: &Path,
    packages: &Packages,
    command: &Path,
    fabric: &str,
) -> Result<usize> {
    let [image, nvdimm] =
        ["cpio", "nvdimm"].map(|suffix| directory.join(format!("{fabric}.{suffix}")));
    File::create(&nvdimm)?.set_len(NVDIMM_BYTES)?;
    let records: Vec<_> =
        (0..RECORDS).map(|index| format!("{index} {}", "x".repeat(index * 37 % 5000))).collect();
    let boot = |phase: &str, watch: &mut (dyn FnMut(&str) + Send)| {
        let variables = [("GUEST_NVDIMM", phase.into()), ("GUEST_RECORDS", RECORDS.to_string())];
        let mut archive = base_image(packages, command, &variables)?;
        archive.add_file("/nvdimm", include_bytes!("../nvdimm"));
        archive.add_file("/records", (records.join("\n") + "\n").as_bytes());
        fs::write(&image, archive.finish())?;
        boot::run(&packages.kernel(), &image, fabric, &qemu_arguments(&nvdimm), watch)
    };
    let (report, appended) = mpsc::channel();
    let mut append_when_asked = |line: &str| {
        if line.starts_with("log:") {
            let _ = report.send(append(line, fabric, &records));
        }
    };
    let console = boot("serve", &mut append_when_asked)
        .and_then(|_| appended.try_recv().context("the guest served no log")?)
        .and_then(|()| boot("check", &mut |_| {}));
    fs::remove_file(&image).and(fs::remove_file(&nvdimm))?;
    ensure!(console?.iter().any(|line| line == WHOLE), "the log is not whole after the reboot");
    Ok(RECORDS)
}

fn qemu_arguments(nvdimm: &Path) -> Vec<String> {
    let path = nvdimm.display().to_string().replace(',', ",,");
    let memory = format!(
        "memory-backend-file,id=nvdimm,mem-path={path},size={NVDIMM_BYTES},share=on,align=2M"
    );
    let machine = ["-machine", "nvdimm=on", "-m", "slots=1,maxmem=4G"];
    let device = ["-object", &memory, "-device", "nvdimm,memdev=nvdimm"];
    machine.into_iter().chain(device).map(Into::into).collect()
}

fn append(address: &str, fabric: &str, records: &[String]) -> Result<()> {
    let domain =
        Domain::builder().device("sim").fabric(fabric).peer_timeout(PEER_TIMEOUT).open()?;
    let mut writer = LogWriter::connect(&domain, &address.parse()?)?;
    for group in records.chunks(RECORDS_PER_COMMIT) {
        group.iter().try_for_each(|record| writer.push(record.as_bytes()).map(drop))?;
        writer.commit()?;
    }
    // The guest powers off when it sees one more, perhaps before that has been answered.
    let _ = writer.append(b"the end");
    Ok(())
}
