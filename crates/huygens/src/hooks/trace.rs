//! The hook `trace`. A node is a process on the timeline, and its NIC a thread.

use std::fmt::Write as _;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use huygens_bus::{ForkGuard, Host, Milestone, Observer, Scheduler, lock};
use huygens_cassini::NodeId;
use nix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use super::exit::{self, Finish};
use super::trace_file::TraceFile;
use super::{Call, Hook, Outcome};
use crate::Error;

const BATCH_BYTES: usize = 1 << 18;
/// Perfetto opens little more than this many events, and a disk must not fill.
const MAX_EVENTS: usize = 2_000_000;
/// Added to a node's id. Perfetto takes a thread's id to be unique among all processes.
const FIRST_THREAD: u32 = 1 << 20;

#[derive(Debug)]
pub(super) struct Trace {
    /// Taken under a simulated NIC's lock, so the host is not used while it is held.
    state: Mutex<State>,
    file: TraceFile,
    node: NodeId,
    /// Weak, since the host refers to this.
    clock: Weak<dyn Scheduler>,
    /// From the domain's clock to the one that the host's processes share.
    clock_offset: Duration,
    fork_guard: ForkGuard,
}

#[derive(Debug, Default)]
struct State {
    unwritten: String,
    events: usize,
    step_began: Duration,
    last_doorbell: Duration,
}

impl Trace {
    pub(super) fn open(
        path: &Path,
        host: &Host,
        node: NodeId,
        belongs_to_process: bool,
    ) -> Result<Arc<Self>, Error> {
        let mut clock_offset = Duration::ZERO;
        if belongs_to_process {
            exit::keep_open(path)?;
            let host_time = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from);
            let own_time = host.scheduler.now().since_origin();
            clock_offset = host_time.unwrap_or_default().saturating_sub(own_time);
        }
        let this = Arc::new(Self {
            state: Mutex::default(),
            file: TraceFile::open(path)?,
            node,
            clock: Arc::downgrade(&host.scheduler),
            clock_offset,
            fork_guard: host.fork_guard.clone(),
        });
        for (key, name) in [("process_name", format!("node {node}")), ("thread_name", "NIC".into())]
        {
            this.add(Duration::ZERO, json!({ "ph": "M", "name": key, "args": { "name": name } }));
        }
        let observer = Arc::downgrade(&this);
        host.network.watch(observer);
        Ok(this)
    }

    fn now(&self) -> Duration {
        self.clock.upgrade().map(|clock| clock.now().since_origin()).unwrap_or_default()
    }

    fn add(&self, time: Duration, mut event: Value) {
        event["ts"] = ((time + self.clock_offset).as_secs_f64() * 1e6).into();
        let node = self.node.get();
        (event["pid"], event["tid"]) = (node.into(), (FIRST_THREAD + node).into());
        let mut state = lock(&self.state);
        state.events += 1;
        if state.events <= MAX_EVENTS {
            write!(state.unwritten, ",\n{event}").ok();
        } else if state.events == MAX_EVENTS + 1 {
            tracing::warn!("the trace ends after {MAX_EVENTS} events of node {}", self.node);
        }
        if state.unwritten.len() >= BATCH_BYTES {
            self.write(&mut state);
        }
    }

    fn write(&self, state: &mut State) {
        if !state.unwritten.is_empty()
            && let Err(error) = self.file.add(&state.unwritten)
        {
            tracing::warn!("the trace in {} ends early: {error}", self.file.path().display());
            state.events = MAX_EVENTS + 1;
        }
        state.unwritten.clear();
    }

    fn add_operation(&self, phase: &str, time: Duration, call: &Call<'_>, arguments: &Value) {
        let (name, id) = (call.kind.name(), format!("{}.{}", call.queue.0, call.number));
        let event = json!({
            "ph": phase, "cat": "operation", "name": name, "id2": { "local": id }, "args": arguments
        });
        self.add(time, event);
    }

    /// Adds an instant on the NIC's track, joined by arrows to the others of the sender's message.
    fn add_milestone(
        &self,
        time: Duration,
        name: &str,
        (sender, message): (NodeId, u16),
        [is_first, is_last]: [bool; 2],
        arguments: &Value,
    ) {
        let flow = format!("{:#x}", u64::from(sender.get()) << 16 | u64::from(message));
        let event = json!({
            "ph": "X", "dur": 0, "cat": "nic", "name": name, "args": arguments,
            "bind_id": flow, "flow_in": !is_first, "flow_out": !is_last
        });
        self.add(time, event);
    }
}

impl Hook for Trace {
    fn posted(&self, call: &Call<'_>) {
        let peer = call.peer.map(NodeId::get);
        let arguments = json!({ "peer": peer, "bytes": call.bytes, "context": call.context });
        self.add_operation("b", call.started, call, &arguments);
    }

    fn completed(&self, call: &Call<'_>, outcome: &Outcome<'_>) {
        let result = outcome.result.map_or_else(Error::to_string, |()| "ok".into());
        self.add_operation("e", call.started + outcome.latency, call, &json!({ "result": result }));
    }
}

/// What leaves is given the time before its step, and what arrives the time after. So no packet
/// seems to arrive before it has left.
impl Observer for Trace {
    fn step_begins(&self) {
        let now = self.now();
        lock(&self.state).step_began = now;
    }

    fn see(&self, milestone: Milestone) {
        let mut state = lock(&self.state);
        let (began, doorbell) = (state.step_began, state.last_doorbell);
        if milestone == Milestone::Doorbell {
            state.last_doorbell = began;
        }
        drop(state);
        match milestone {
            Milestone::Doorbell => {}
            Milestone::Command { message, user_pointer } => {
                let (flow, arguments) = ((self.node, message), json!({ "user_ptr": user_pointer }));
                self.add_milestone(doorbell, "doorbell", flow, [true, false], &json!({}));
                self.add_milestone(began, "command", flow, [false; 2], &arguments);
            }
            Milestone::Served { message, from, bytes, writes, is_last, code } => {
                let name = if writes { "target memory written" } else { "target memory read" };
                let name = if code == crate::ReturnCode::OK { name } else { "packet refused" };
                let arguments =
                    json!({ "from": from.get(), "bytes": bytes, "code": code.to_string() });
                self.add_milestone(self.now(), name, (from, message), [false, is_last], &arguments);
            }
        }
    }
}

impl Finish for Trace {
    fn finish(&self) {
        if !self.fork_guard.is_inherited() {
            self.write(&mut lock(&self.state));
        }
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.finish();
    }
}
