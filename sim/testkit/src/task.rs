//! A node's code as a coroutine, which gives way whenever the library would wait.

#![expect(unsafe_code, reason = "reaches a coroutine's yielder from deep within it")]

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use corosensei::{Coroutine, Yielder};
use huygens::NodeId;
use huygens_bus::Timestamp;
use huygens_sim_attach::{Pause, Program, VirtualFabric};
use send_wrapper::SendWrapper;

/// How long [`Task::join`] lets a task run, in virtual time.
const PATIENCE: Duration = Duration::from_secs(600);
/// How long tasks stand still at a time while a panic unwinds.
const FREEZE: Duration = Duration::from_millis(100);

type YielderCell = Cell<Option<NonNull<Yielder<(), Pause>>>>;

/// Code that [runs on a node](crate::Node::spawn). Dropping this leaves it running.
pub struct Task<T> {
    result: Rc<Cell<Option<T>>>,
    fiber: Arc<Fiber>,
    node: NodeId,
    fabric: VirtualFabric,
}

/// The fabric may be shared between threads, but tasks stay on the one that made them.
struct Fiber(SendWrapper<State>);

struct State {
    /// Borrowed while it runs, and `None` once it has ended.
    coroutine: RefCell<Option<Coroutine<(), Pause, ()>>>,
    /// `Some` only while the coroutine's own code runs.
    yielder: Rc<YielderCell>,
    is_abandoned: Cell<bool>,
}

impl<T: 'static> Task<T> {
    pub(crate) fn start(
        fabric: &VirtualFabric,
        node: NodeId,
        code: impl FnOnce() -> T + 'static,
    ) -> Self {
        let (result, yielder) = (Rc::new(Cell::new(None)), Rc::new(Cell::new(None)));
        let (outcome, handle) = (Rc::clone(&result), Rc::clone(&yielder));
        // A coroutine starts with at most 1 KiB of captures.
        let code = Box::new(code);
        let coroutine = Coroutine::new(move |yielder: &Yielder<(), Pause>, ()| {
            handle.set(Some(NonNull::from(yielder)));
            outcome.set(Some(code()));
        });
        let coroutine = RefCell::new(Some(coroutine));
        let state = State { coroutine, yielder, is_abandoned: Cell::new(false) };
        let fiber = Arc::new(Fiber(SendWrapper::new(state)));
        fabric.start_program(node, fiber.clone());
        Self { result, fiber, node, fabric: fabric.clone() }
    }

    /// Whether it has returned, or its node has stopped.
    pub fn has_ended(&self) -> bool {
        self.fiber.0.coroutine.try_borrow().is_ok_and(|coroutine| coroutine.is_none())
    }

    /// Runs the cluster until it has ended. Gives `None` if its node stopped first.
    ///
    /// # Panics
    /// If any task panics, or this one is still running after ten minutes of virtual time.
    #[track_caller]
    pub fn join(self) -> Option<T> {
        let deadline = self.fabric.now() + PATIENCE;
        while !self.has_ended() {
            let (node, now) = (self.node, self.fabric.now());
            assert!(now < deadline, "a task on node {node} is still running after {PATIENCE:?}");
            // Only a task that joins another needs to look again by itself.
            self.fabric.wait_for_work(node, now + Duration::from_micros(100));
        }
        self.result.take()
    }
}

impl Program for Fiber {
    fn resume(&self, now: Timestamp) -> Option<Pause> {
        // A task could not tell another's panic from its own.
        if thread::panicking() {
            return Some(Pause { until: now + FREEZE, or_work_on: None });
        }
        let mut place = self.0.coroutine.borrow_mut();
        let mut coroutine = place.take()?;
        let _leaving = Leaving(&self.0.yielder);
        let pause = coroutine.resume(()).as_yield().filter(|_| !self.0.is_abandoned.get())?;
        *place = Some(coroutine);
        Some(pause)
    }

    fn suspend(&self, pause: Pause) -> bool {
        // Destructors may wait while the stack unwinds, which must go on to its end.
        if thread::panicking() {
            return false;
        }
        let Some(yielder) = self.0.yielder.take() else { return false };
        // SAFETY: the pointer is set only while the coroutine runs, and `SendWrapper` has checked
        // that this is its thread. So the yielder, which lies on its stack, is alive. The fabric
        // calls this only for the innermost program, so that stack is the one we are on.
        unsafe { yielder.as_ref() }.suspend(pause);
        self.0.yielder.set(Some(yielder));
        true
    }

    /// Unwinds its stack. One that has stopped its own node runs on until it next waits.
    fn abandon(&self) {
        self.0.is_abandoned.set(true);
        let coroutine = self.0.coroutine.try_borrow_mut().ok().and_then(|mut place| place.take());
        drop(coroutine);
    }
}

/// Forgets the yielder however its coroutine stops running.
struct Leaving<'state>(&'state YielderCell);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        self.0.set(None);
    }
}

impl fmt::Debug for Fiber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Fiber")
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Task(on node {})", self.node)
    }
}
