//! Naming the C code that has called us, for findings.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::sync::Mutex;

use huygens_bus::lock;
use nix::libc;

/// Enough for our own frames when none is inlined, and those that are named.
const FRAMES: u8 = 32;
/// Without optimisation, the first is only the wrapper from libfabric's header.
const FRAMES_NAMED: usize = 2;

/// Finding a symbol takes a linear search. Our own frames have no name.
static NAMES: Mutex<BTreeMap<usize, Option<String>>> = Mutex::new(BTreeMap::new());

/// The innermost callers outside the provider, each as `symbol (file+offset)`. `addr2line` takes
/// the file and the offset, and a program has symbols here if it was linked with `-rdynamic`.
pub(super) fn describe() -> String {
    let mut frames = [std::ptr::null_mut(); FRAMES as usize];
    // SAFETY: there is room for that many.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), FRAMES.into()) };
    let mut names = lock(&NAMES);
    let callers = frames.iter().take(depth.try_into().unwrap_or(0)).filter_map(|&frame| {
        // A return address may be the first byte of the next line, or of the next function.
        names.entry(frame.addr()).or_insert_with(|| name(frame.wrapping_byte_sub(1))).clone()
    });
    callers.take(FRAMES_NAMED).collect::<Vec<_>>().join(", from ")
}

fn name(code: *const c_void) -> Option<String> {
    let (place, own) = (locate(code)?, locate(describe as *const c_void)?);
    if place.dli_fbase == own.dli_fbase || place.dli_fname.is_null() {
        return None;
    }
    // SAFETY: the loader's strings last as long as their file is loaded, and its code is running.
    let text = |text| unsafe { CStr::from_ptr(text) }.to_string_lossy();
    let position = format!("{}+{:#x}", text(place.dli_fname), code.addr() - place.dli_fbase.addr());
    let symbol = (!place.dli_sname.is_null()).then(|| text(place.dli_sname));
    Some(symbol.map_or_else(|| position.clone(), |symbol| format!("{symbol} ({position})")))
}

fn locate(code: *const c_void) -> Option<libc::Dl_info> {
    let mut place = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and has filled in the answer if it succeeds.
    unsafe { (libc::dladdr(code, place.as_mut_ptr()) != 0).then(|| place.assume_init()) }
}
