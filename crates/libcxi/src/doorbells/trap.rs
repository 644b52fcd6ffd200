//! The doorbells of counting events, where every store counts.
//!
//! Their pages are read-only. The handler of the fault works out what the instruction would have
//! stored, sends that down a pipe, and steps over it. It takes no lock and allocates nothing.

#![expect(unsafe_code, reason = "a signal handler that reads and changes its thread's registers")]

use std::ffi::{c_int, c_void};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use huygens_bus::{BusError, ForkGuard, Memory, PAGE_BYTES};
use huygens_cassini::CountingEventId;
use huygens_cassini::bar::BarOffset;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc::{self, siginfo_t, ucontext_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::error::{Error, Result};
use crate::system;

/// An offset in BAR 0 and a value, as two words. A pipe never splits so short a write.
const RECORD_BYTES: usize = 16;

/// The trap of the first process to set one. Those of its descendants follow it.
static FIRST: OnceLock<Trap> = OnceLock::new();
static EARLIER_ACTION: OnceLock<SigAction> = OnceLock::new();

#[derive(Debug)]
pub(super) struct Trap {
    pages: Memory,
    reader: PipeReader,
    writer: PipeWriter,
    has_records: AtomicBool,
    fork_guard: ForkGuard,
    next: OnceLock<Box<Trap>>,
}

fn all_traps() -> impl Iterator<Item = &'static Trap> {
    std::iter::successors(FIRST.get(), |trap| trap.next.get().map(Box::as_ref))
}

impl Trap {
    /// A process calls this until it succeeds.
    pub(super) fn set(fork_guard: &ForkGuard) -> Result<&'static Self> {
        if !cfg!(target_arch = "x86_64") {
            return Err(Error::unsupported("a counting event, on any processor but x86-64,"));
        }
        let pages = Memory::zeroed(CountingEventId::COUNT * PAGE_BYTES)?;
        system::forbid_stores(&pages)?;
        let (reader, writer) = io::pipe().map_err(BusError::during("create a pipe"))?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(Error)?;
        install_handler().map_err(Error)?;
        let (has_records, next) = Default::default();
        let trap =
            Self { pages, reader, writer, has_records, fork_guard: fork_guard.clone(), next };
        Ok(match all_traps().last() {
            Some(last) => last.next.get_or_init(|| Box::new(trap)),
            None => FIRST.get_or_init(|| trap),
        })
    }

    pub(super) fn page(&self, id: CountingEventId) -> *mut u64 {
        self.pages.as_ptr().cast::<u64>().as_ptr().wrapping_byte_add(id.index() * PAGE_BYTES)
    }

    /// Hands `ring` the stores made so far, in their order, and says whether there were any.
    pub(super) fn drain(&self, ring: impl Fn(BarOffset, u64)) -> bool {
        if !self.has_records.load(Acquire) || !self.has_records.swap(false, Acquire) {
            return false;
        }
        let mut records = [[[0; 8]; 2]; 256];
        loop {
            let bytes = (&self.reader).read(records.as_flattened_mut().as_flattened_mut());
            let count = bytes.unwrap_or(0) / RECORD_BYTES;
            for record in &records[..count] {
                let [offset, value] = record.map(u64::from_ne_bytes);
                ring(BarOffset(offset as u32), value);
            }
            if count < records.len() {
                return true;
            }
        }
    }

    /// A full pipe holds the client up, as a card's full buffers would. A child's stores to its
    /// parent's counting events go nowhere.
    fn record(&self, within: usize, value: u64) {
        if self.fork_guard.is_inherited() {
            return;
        }
        let page = BarOffset::counting_event(CountingEventId::wrapping(within / PAGE_BYTES));
        let record =
            [u64::from(page.0) + (within % PAGE_BYTES) as u64, value].map(u64::to_ne_bytes);
        let errno = Errno::last_raw();
        // The other end is never closed.
        let _ = (&self.writer).write_all(record.as_flattened());
        Errno::set_raw(errno);
        self.has_records.store(true, Release);
    }
}

/// The program's own action is noted first, since another thread may fault the moment ours is in.
fn install_handler() -> nix::Result<()> {
    static OUTCOME: OnceLock<nix::Result<()>> = OnceLock::new();
    *OUTCOME.get_or_init(|| {
        let mut earlier = MaybeUninit::<SigAction>::zeroed();
        // SAFETY: a `SigAction` is C's structure, which this call only fills in.
        let earlier = unsafe {
            Errno::result(libc::sigaction(
                libc::SIGSEGV,
                std::ptr::null(),
                earlier.as_mut_ptr().cast(),
            ))?;
            earlier.assume_init()
        };
        EARLIER_ACTION.get_or_init(|| earlier);
        let flags = SaFlags::SA_ONSTACK | SaFlags::SA_RESTART;
        // No other handler may run inside this one, since it could not store to a doorbell there.
        let action = SigAction::new(SigHandler::SigAction(handle_fault), flags, SigSet::all());
        // SAFETY: the handler makes only calls that are safe in one.
        unsafe { sigaction(Signal::SIGSEGV, &action) }.map(drop)
    })
}

extern "C" fn handle_fault(number: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a description, which has an address if its code is positive.
    let address = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr().addr()) };
    let hit = all_traps().find_map(|trap| {
        let within = address?.wrapping_sub(trap.pages.address() as usize);
        (within < trap.pages.len()).then_some((trap, within))
    });
    if let Some((trap, within)) = hit {
        // SAFETY: the kernel passes the state of this thread, which faulted on an instruction.
        if let Some(value) = unsafe { step_over_store(&mut *context.cast()) } {
            return trap.record(within, value);
        }
        let complaint = b"libcxi (Huygens): a counting event's doorbell takes only 64-bit moves\n";
        // SAFETY: the pointer and the length are those of `complaint`.
        unsafe { libc::write(libc::STDERR_FILENO, complaint.as_ptr().cast(), complaint.len()) };
    }
    // SAFETY: the kernel passes the state of this thread.
    let earlier = enter_earlier_action(unsafe { &*context.cast() });
    match earlier {
        SigHandler::SigAction(handler) => handler(number, info, context),
        SigHandler::Handler(handler) => handler(number),
        // SAFETY: both may be called in a handler. The signal ends the process by our return.
        _ => unsafe {
            libc::signal(number, libc::SIG_DFL);
            libc::raise(number);
        },
    }
}

/// Gives the program's own handler, having done for it what the kernel would have: spent it if it
/// is for one use, and blocked only the signals that it expects to be.
fn enter_earlier_action(thread: &ucontext_t) -> SigHandler {
    static IS_SPENT: AtomicBool = AtomicBool::new(false);
    let Some(action) = EARLIER_ACTION.get() else { return SigHandler::SigDfl };
    if action.flags().contains(SaFlags::SA_RESETHAND) && IS_SPENT.swap(true, Relaxed) {
        return SigHandler::SigDfl;
    }
    let mut blocked = action.mask();
    if !action.flags().contains(SaFlags::SA_NODEFER) {
        blocked.add(Signal::SIGSEGV);
    }
    let mut blocked = *blocked.as_ref();
    // SAFETY: these may be called in a handler, and both sets are valid.
    unsafe {
        for number in 1..=libc::SIGRTMAX() {
            if libc::sigismember(&raw const thread.uc_sigmask, number) == 1 {
                libc::sigaddset(&raw mut blocked, number);
            }
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const blocked, std::ptr::null_mut());
    }
    action.handler()
}

/// If the thread has stopped at a 64-bit store, moves it on and gives the value.
///
/// # Safety
/// `thread` must be what the kernel saved for a fault on a data access.
#[cfg(target_arch = "x86_64")]
unsafe fn step_over_store(thread: &mut ucontext_t) -> Option<u64> {
    use libc::{REG_R8, REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RSI, REG_RSP};

    use super::store::{Source, decode};

    const FIRST_EIGHT: [c_int; 8] =
        [REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI];
    let place = |number: usize| {
        let low = FIRST_EIGHT.get(number).map(|at| at.unsigned_abs() as usize);
        low.unwrap_or_else(|| REG_R8 as usize + number - 8)
    };
    let (vectors, registers) = (thread.uc_mcontext.fpregs, &mut thread.uc_mcontext.gregs);
    let code = registers[libc::REG_RIP as usize] as *const u8;
    // SAFETY: the processor has just fetched the instruction, and only its own bytes are read.
    let (source, length) = decode(|at| unsafe { code.add(at).read() })?;
    registers[libc::REG_RIP as usize] += i64::from(length as u8);
    Some(match source {
        Source::Register(number) => registers[place(number)].cast_unsigned(),
        // A doorbell reads as zero.
        Source::Exchanged(number) => std::mem::take(&mut registers[place(number)]).cast_unsigned(),
        Source::Vector(number) => {
            // SAFETY: the kernel saves the vector registers with the rest.
            let [low, high, ..] = unsafe { (*vectors)._xmm[number].element };
            u64::from(high) << 32 | u64::from(low)
        }
        Source::Constant(value) => value,
    })
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn step_over_store(_: &mut ucontext_t) -> Option<u64> {
    None
}
