//! Which hooks a domain is to have.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use huygens_bus::Host;
use huygens_cassini::NodeId;

use super::check::Check;
use super::stats::Stats;
use super::trace::Trace;
use super::{Hook, Hooks, exit};
use crate::Error;

const HOOKS_VARIABLE: &str = "HUYGENS_HOOKS";
const TRACE_VARIABLE: &str = "HUYGENS_TRACE";
const DEFAULT_TRACE: &str = "huygens-trace.json";

/// A hook that comes with the library. `HUYGENS_HOOKS` lists them by their names in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BuiltinHook {
    /// Counts operations and their latencies, for [`operation_statistics`], for `huygens ctl`, and
    /// for a table on stderr when the domain closes or the process exits.
    ///
    /// [`operation_statistics`]: crate::Domain::operation_statistics
    Stats,
    /// Writes a timeline that Perfetto opens. Domains and processes that have the file open at the
    /// same time share it. Otherwise it starts afresh.
    Trace(PathBuf),
    /// Reports as [findings](crate::Domain::findings) a source that was changed in flight, and a
    /// read or an atomic write that depends on an unflushed write.
    Check,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct HookSettings {
    pub(crate) own: Vec<Arc<dyn Hook>>,
    builtin: Vec<BuiltinHook>,
    /// The domain lives in real time, and ends when the process does.
    belongs_to_process: bool,
}

impl HookSettings {
    /// A second hook of one kind replaces the first.
    pub(crate) fn add(&mut self, hook: BuiltinHook) {
        self.builtin.retain(|it| std::mem::discriminant(it) != std::mem::discriminant(&hook));
        self.builtin.push(hook);
    }

    /// Adds those that the environment names.
    pub(crate) fn with_environment(mut self) -> Result<Self, Error> {
        let list = env::var_os(HOOKS_VARIABLE).unwrap_or_default();
        let trace = env::var_os(TRACE_VARIABLE).filter(|path| !path.is_empty());
        let trace = trace.map_or_else(|| DEFAULT_TRACE.into(), PathBuf::from);
        let list = list.to_string_lossy();
        let names = list.split(|it: char| it == ',' || it.is_whitespace());
        for name in names.filter(|name| !name.is_empty()) {
            self.add(match name.to_ascii_lowercase().as_str() {
                "stats" => BuiltinHook::Stats,
                "trace" => BuiltinHook::Trace(trace.clone()),
                "check" => BuiltinHook::Check,
                _ => {
                    return Err(Error::invalid(format_args!(
                        "{HOOKS_VARIABLE}: {name:?} is no hook; list any of stats, trace and check, with commas between"
                    )));
                }
            });
        }
        Ok(Self { belongs_to_process: true, ..self })
    }

    /// The built-in hooks come last, so that they see only what the caller's have allowed.
    pub(crate) fn build(&self, host: &Host, node: NodeId) -> Result<Option<Arc<Hooks>>, Error> {
        let (mut stack, mut stats) = (self.own.clone(), None);
        for hook in &self.builtin {
            stack.push(match hook {
                BuiltinHook::Stats => self.enrol(Arc::clone(stats.insert(Stats::new(host, node)))),
                BuiltinHook::Trace(path) => {
                    self.enrol(Trace::open(path, host, node, self.belongs_to_process)?)
                }
                BuiltinHook::Check => Arc::new(Check::new(host.findings.clone())),
            });
        }
        let (queues_made, clock) = (AtomicU32::new(0), Arc::clone(&host.scheduler));
        Ok((!stack.is_empty()).then(|| Arc::new(Hooks { stack, stats, queues_made, node, clock })))
    }

    fn enrol(&self, hook: Arc<impl Hook + exit::Finish>) -> Arc<dyn Hook> {
        if self.belongs_to_process {
            let weak = Arc::downgrade(&hook);
            exit::enrol(weak);
        }
        hook
    }
}
