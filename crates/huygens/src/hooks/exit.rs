//! Finishing the hooks of the domains that are still open when the process exits.

use std::path::Path;
use std::sync::{Mutex, Once, Weak};

use huygens_bus::lock;
use huygens_mr_cache::process::PerProcess;

use super::trace_file::TraceFile;
use crate::Error;

static REGISTER: PerProcess<Register> = PerProcess::new();

/// A hook that has output to deliver at its end.
pub(crate) trait Finish: Send + Sync {
    /// Delivers what has not been.
    fn finish(&self);
}

#[derive(Default)]
struct Register {
    hooks: Mutex<Vec<Weak<dyn Finish>>>,
    traces: Mutex<Vec<TraceFile>>,
}

pub(crate) fn enrol(hook: Weak<dyn Finish>) {
    static HANDLER: Once = Once::new();
    #[expect(unsafe_code, reason = "Rust has no safe way to run code at exit")]
    HANDLER.call_once(|| {
        // SAFETY: the handler takes no argument and does not unwind. glibc runs it before it
        // unloads a shared library that holds it.
        unsafe { nix::libc::atexit(finish_all) };
    });
    let mut hooks = lock(&REGISTER.get_or_init(Register::default).hooks);
    hooks.retain(|earlier| earlier.strong_count() > 0);
    hooks.push(hook);
}

/// Keeps a trace open until exit, so that the process's next domain does not start it afresh.
pub(super) fn keep_open(path: &Path) -> Result<(), Error> {
    let mut traces = lock(&REGISTER.get_or_init(Register::default).traces);
    if !traces.iter().any(|trace| trace.path() == path) {
        traces.push(TraceFile::open(path)?);
    }
    Ok(())
}

extern "C" fn finish_all() {
    let hooks = std::mem::take(&mut *lock(&REGISTER.get_or_init(Register::default).hooks));
    hooks.iter().filter_map(Weak::upgrade).for_each(|hook| hook.finish());
}
