//! The boundary with C. Each function here reads its arguments, calls safe code, and turns the
//! outcome into a status.
//!
//! All of it rests on *libfabric's contract*, which its manual puts on the caller: a handle is an
//! open object of the type named; any other pointer is null or valid, for the length that goes
//! with it; and a buffer is left to the provider until its operation completes.

#![expect(unsafe_code, reason = "C calls us with raw pointers")]

/// A table with the functions named, in which the rest answer `FI_ENOSYS`.
macro_rules! table {
    (@function $place:ident) => { $place };
    (@function $place:ident $function:expr) => { $function };
    ($table:ident { $($place:ident $(: $function:expr)?),* $(,)? }) => {{
        #[allow(clippy::needless_update, reason = "the size is never named")]
        const TABLE: &$table = &$table {
            $($place: crate::abi::Function(table!(@function $place $($function)?) as *const ()),)*
            ..$table::UNSUPPORTED
        };
        TABLE
    }};
}

mod addresses;
mod atomics;
mod buffer;
mod caller;
mod collectives;
mod counter;
mod domain;
mod endpoint;
mod extension;
mod host;
mod info;
mod messages;
mod nic;
mod object;
mod queues;
mod region;
mod rma;
mod sets;

use std::ffi::{c_char, c_int};
use std::io::Write;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Duration;

pub(crate) use buffer::Buffer;

use crate::abi::{Code, LogLevel};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};

/// Where a result goes.
type Out<'call, T> = Option<&'call mut MaybeUninit<T>>;

/// Runs `body`. A failure is explained in libfabric's log, and a panic becomes one.
#[inline(always)]
fn guard<T>(body: impl FnOnce() -> Result<T>) -> std::result::Result<T, Code> {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(Error { code, explanation: None, .. })) => Err(code),
        Ok(Err(Error { code, explanation: Some(explanation), .. })) => Err(log(code, &explanation)),
        Err(_) => Err(Code::EOTHER),
    }
}

#[cold]
fn log(code: Code, explanation: &str) -> Code {
    // Most calls of getinfo are meant for another provider.
    host::log(if code == Code::ENODATA { LogLevel::INFO } else { LogLevel::WARN }, explanation);
    code
}

/// Puts the explanation on stderr, unless it has just been there. libfabric's log is off by
/// default, and no code says what to change about a setting or a device.
fn announce(error: Error) -> Error {
    static LAST: Mutex<Option<Box<str>>> = Mutex::new(None);
    let mut last = huygens_bus::lock(&LAST);
    if let Some(explanation) = error.explanation.filter(|it| Some(it) != last.as_ref()) {
        drop(std::io::stderr().write_all(format!("huygens: {explanation}\n").as_bytes()));
        *last = Some(explanation);
    }
    Error::routine(error.code)
}

/// For a function that returns an `int`.
#[inline(always)]
fn status(body: impl FnOnce() -> Result) -> c_int {
    guard(body).map_or_else(|code| -code.0, |()| 0)
}

/// For a function that returns an `ssize_t` that is only a status.
#[inline(always)]
fn posted(body: impl FnOnce() -> Result) -> isize {
    status(body) as isize
}

/// The same, for a transfer. By libfabric's rule, its refusal starts what `FI_MORE` has held back.
#[inline(always)]
fn posted_on(endpoint: &Endpoint, body: impl FnOnce() -> Result) -> isize {
    let outcome = status(body);
    // `FI_EAGAIN` comes only after progress, which has done so.
    if outcome != 0 && outcome != -Code::EAGAIN.0 {
        start_held_back(endpoint);
    }
    outcome as isize
}

#[cold]
#[inline(never)]
fn start_held_back(endpoint: &Endpoint) {
    status(|| {
        endpoint.start_held_back();
        Ok(())
    });
}

/// For a function that returns a count.
#[inline(always)]
fn counted(body: impl FnOnce() -> Result<usize>) -> isize {
    guard(body).map_or_else(|code| -code.0 as isize, usize::cast_signed)
}

#[inline]
fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Error::invalid(format_args!("{name} must not be null")))
}

/// A negative one means for ever.
fn timeout(milliseconds: c_int) -> Option<Duration> {
    milliseconds.try_into().ok().map(Duration::from_millis)
}

/// # Safety
/// Unless it is null, `start` must point to `count` values, which do not change during `'call`.
#[inline]
unsafe fn array<'call, T>(start: *const T, count: usize, name: &str) -> Result<&'call [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    required((!start.is_null()).then_some(()), name)?;
    // SAFETY: the caller's promise, and it is not null.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// Copies as much of `bytes` as fits.
///
/// # Safety
/// Unless it is null, `into` must have `room` bytes.
unsafe fn copy_out(bytes: &[u8], into: *mut u8, room: usize) -> usize {
    let length = if into.is_null() { 0 } else { bytes.len().min(room) };
    if length > 0 {
        // SAFETY: the caller's promise.
        unsafe { into.copy_from(bytes.as_ptr(), length) };
    }
    length
}

/// Copies as much of `text` as fits before a NUL, and says how many bytes both take.
///
/// # Safety
/// As for [`copy_out`].
unsafe fn copy_text_out(text: &[u8], into: *mut c_char, room: usize) -> usize {
    let text = [&text[..text.len().min(room.saturating_sub(1))], b"\0"].concat();
    // SAFETY: the caller's promise is the same.
    unsafe { copy_out(&text, into.cast(), room) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(status(|| panic!("on purpose")), -Code::EOTHER.0);
    }

    #[test]
    fn text_is_cut_to_its_room_and_always_ended() {
        for (room, expected) in [(0, &b"xxxxx"[..]), (3, b"ab\0xx"), (5, b"abc\0x")] {
            let mut into = *b"xxxxx";
            // SAFETY: it has five bytes.
            unsafe { copy_text_out(b"abc", into.as_mut_ptr().cast(), room) };
            assert_eq!(into, expected);
        }
    }
}
