//! The file that `HUYGENS_TELEMETRY` names, in which each NIC leaves its counters at its end.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process;
use std::sync::{Arc, Mutex};

use huygens_bus::lock;
use huygens_cassini::csr::telemetry;
use huygens_objects::Nic;
use serde_json::{Map, Value, json};

use crate::Error;
use crate::hooks::exit::{self, Finish};

pub(crate) const VARIABLE: &str = "HUYGENS_TELEMETRY";
const FORMAT: u64 = 1;

/// Adds a line to the file when it is dropped or the process exits, whichever is first.
#[derive(Debug)]
pub(crate) struct TelemetryRecord {
    nic: Arc<dyn Nic>,
    file: Mutex<Option<File>>,
}

impl TelemetryRecord {
    pub(crate) fn open(path: &Path, nic: &Arc<dyn Nic>) -> Result<Arc<Self>, Error> {
        let file = File::options().append(true).create(true).open(path).map_err(|cause| {
            Error::invalid(format_args!("{VARIABLE}: cannot write {}: {cause}", path.display()))
        })?;
        let record = Arc::new(Self { nic: Arc::clone(nic), file: Mutex::new(Some(file)) });
        let weak = Arc::downgrade(&record);
        exit::enrol(weak);
        Ok(record)
    }

    /// `None` in a forked child, and once the device has gone.
    fn line(&self) -> Option<String> {
        let read = |counter: &telemetry::Counter| {
            Some((counter.name.to_owned(), Value::from(self.nic.counter(*counter).ok()?)))
        };
        let counters: Map<_, _> = telemetry::ALL.iter().map(read).collect::<Option<_>>()?;
        let (process, node) = (process::id(), self.nic.node_id().get());
        let line =
            json!({ "format": FORMAT, "process": process, "node": node, "counters": counters });
        Some(format!("{line}\n"))
    }
}

impl Finish for TelemetryRecord {
    /// One write, so that the lines of a job's processes do not mix.
    fn finish(&self) {
        if let Some(line) = self.line()
            && let Some(mut file) = lock(&self.file).take()
            && let Err(cause) = file.write_all(line.as_bytes())
        {
            tracing::warn!("{VARIABLE}: cannot write the counters: {cause}");
        }
    }
}

impl Drop for TelemetryRecord {
    fn drop(&mut self) {
        self.finish();
    }
}
