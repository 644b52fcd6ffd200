//! The libfabric that has loaded us: how it finds the provider, and the functions of its that we
//! call. They are looked up when it does, so building needs no libfabric.

use std::cell::UnsafeCell;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use nix::libc;

use super::{domain, guard, info};
use crate::abi::{self, Code, Function, Info, LogLevel, ParameterType, Provider};
use crate::error::{Error, Result};
use crate::offer::NAME;
use crate::settings::PARAMETERS;

/// `FI_LOG_CORE`.
const SUBSYSTEM: c_uint = 0;

type Log = unsafe extern "C" fn(
    *const Provider,
    LogLevel,
    c_uint,
    *const c_char,
    c_int,
    *const c_char,
    ...
);
type Define = unsafe extern "C" fn(
    *const Provider,
    *const c_char,
    ParameterType,
    *const c_char,
    ...
) -> c_int;

pub(super) struct Host {
    /// libfabric writes its `context`.
    provider: UnsafeCell<Provider>,
    log_enabled: unsafe extern "C" fn(*const Provider, LogLevel, c_uint) -> c_int,
    log: Log,
    define: Define,
    read: unsafe extern "C" fn(*const Provider, *const c_char, *mut *const c_char) -> c_int,
    /// Given null, it allocates an `fi_info` whose parts have the running version's sizes.
    pub(super) duplicate_info: unsafe extern "C" fn(*const Info) -> *mut Info,
    pub(super) free_info: unsafe extern "C" fn(*mut Info),
}

// SAFETY: after it is made, only libfabric touches the provider, under its own lock.
unsafe impl Sync for Host {}
// SAFETY: its pointers are to functions and constants.
unsafe impl Send for Host {}

static HOST: OnceLock<Option<Host>> = OnceLock::new();

/// What libfabric calls when it has loaded the file.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut Provider {
    let start = || {
        let host = HOST.get_or_init(Host::find).as_ref().ok_or(Error::routine(Code::ENOSYS))?;
        for (name, help) in PARAMETERS {
            let (provider, kind) = (host.provider.get(), ParameterType::STRING);
            let mut value = ptr::null();
            // SAFETY: the strings are constants, the help has no `%`, and the value is a string.
            unsafe {
                // libfabric loads us once for each name that the file has in its path.
                if (host.read)(provider, name.as_ptr(), &raw mut value) == -libc::ENOENT {
                    (host.define)(provider, name.as_ptr(), kind, help.as_ptr());
                }
            }
        }
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
        let subscriber = subscriber.without_time().with_level(false).with_writer(|| Warnings);
        // It is there already if libfabric is being started a second time.
        drop(tracing::subscriber::set_global_default(subscriber.finish()));
        Ok(host.provider.get())
    };
    guard(start).unwrap_or(ptr::null_mut())
}

impl Host {
    pub(super) fn get() -> Result<&'static Self> {
        HOST.get().and_then(Option::as_ref).ok_or(Error::routine(Code::ENOSYS))
    }

    fn find() -> Option<Self> {
        // A plug-in's libfabric is not in the global scope, and a static one has no name. Null
        // means the global scope. The handle is kept, so that libfabric's functions stay.
        // SAFETY: this loads nothing.
        let library =
            unsafe { libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD) };
        // SAFETY: each has the signature that libfabric's headers give it.
        unsafe {
            let running_version = function::<extern "C" fn() -> u32>(library, c"fi_version")?;
            let provider = Provider {
                version: own_version(),
                // libfabric passes over a provider that is older than what a program asks for.
                fi_version: running_version(),
                name: NAME.as_ptr(),
                getinfo: Function(info::get as *const ()),
                fabric: Function(domain::open_fabric as *const ()),
                ..Provider::default()
            };
            Some(Self {
                provider: provider.into(),
                log_enabled: function(library, c"fi_log_enabled")?,
                log: function(library, c"fi_log")?,
                define: function(library, c"fi_param_define")?,
                read: function(library, c"fi_param_get")?,
                duplicate_info: function(library, c"fi_dupinfo")?,
                free_info: function(library, c"fi_freeinfo")?,
            })
        }
    }
}

/// # Safety
/// `library` must be a handle for `dlsym`, and `F` a pointer to a function of the right signature.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        (!address.is_null()).then(|| mem::transmute_copy(&address))
    }
}

fn own_version() -> u32 {
    let number = |digits: &str| digits.parse().unwrap_or(0);
    abi::version(number(env!("CARGO_PKG_VERSION_MAJOR")), number(env!("CARGO_PKG_VERSION_MINOR")))
}

/// It shows if `FI_LOG_LEVEL` says so.
#[cold]
pub(super) fn log(level: LogLevel, text: &str) {
    let (Ok(host), Ok(text)) = (Host::get(), CString::new(text.trim())) else { return };
    let provider = host.provider.get();
    // SAFETY: the format takes one string.
    unsafe {
        if (host.log_enabled)(provider, level, SUBSYSTEM) != 0 {
            (host.log)(
                provider,
                level,
                SUBSYSTEM,
                NAME.as_ptr(),
                0,
                c"%s\n".as_ptr(),
                text.as_ptr(),
            );
        }
    }
}

/// Passes the library's warnings on to the log.
struct Warnings;

impl io::Write for Warnings {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        log(LogLevel::WARN, &String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
