//! Patching glibc on x86-64.
//!
//! Each wrapper has `mov eax, NUMBER` right before its `syscall`. That one instruction becomes a
//! jump of the same length, by one store, so a thread that is in the wrapper meanwhile runs either
//! the old instruction or the new. The jump leads to a thunk, which calls the hook, does the `mov`
//! and jumps back. The system call and its handling of errors stay glibc's own.

#![expect(unsafe_code, reason = "reads and writes machine code")]

use std::arch::{asm, naked_asm};
use std::ffi::{CStr, c_long, c_void};
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::ptr::{self, NonNull};

use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, mprotect};

use super::calls::{self, WRAPPERS};
use crate::pages::{Pages, page_bytes};
use crate::process::object_at;

const MOV_EAX: u8 = 0xb8;
const JUMP: u8 = 0xe9;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
/// Both the `mov` and the jump.
const INSTRUCTION_BYTES: usize = 5;
/// For `dladdr1`: also give the symbol's entry in its table.
const RTLD_DL_SYMENT: libc::c_int = 1;
const EXECUTABLE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_EXEC);

/// The patched wrappers, each with its first eight bytes as we left them.
pub(super) struct Patches([(Wrapper, u64); WRAPPERS.len()]);

/// One of glibc's functions.
#[derive(Clone, Copy)]
struct Wrapper {
    name: &'static CStr,
    number: c_long,
    start: usize,
    length: usize,
}

impl Patches {
    /// Patches all the wrappers, or says why not.
    pub(super) fn apply() -> Result<Self, String> {
        let mut wrappers = Vec::new();
        let mut sites = Vec::new();
        for (name, number) in WRAPPERS {
            let wrapper = Wrapper::find(name, number)?;
            sites.extend(wrapper.sites()?.into_iter().map(|site| (site, number)));
            wrappers.push(wrapper);
        }
        let refused = |cause| format!("the kernel does not let glibc be patched: {cause}");
        for (site, thunk) in write_thunks(&sites).map_err(refused)? {
            // SAFETY: the site is a `mov`, which its thunk does too before it comes back.
            unsafe { replace_instruction(site, jump(site, thunk)) }.map_err(refused)?;
        }
        Ok(Self(std::array::from_fn(|index| (wrappers[index], wrappers[index].first_word()))))
    }

    /// The other patchers all write a jump at a function's start.
    #[inline]
    pub(super) fn are_intact(&self) -> bool {
        self.0.iter().fold(0, |changed, (wrapper, word)| changed | wrapper.first_word() ^ word) == 0
    }

    /// Says who has patched over us.
    pub(super) fn intruder(&self) -> String {
        let changed = self.0.iter().find(|(wrapper, word)| wrapper.first_word() != *word);
        changed
            .and_then(|(wrapper, _)| wrapper.patcher())
            .unwrap_or_else(|| "another library has patched glibc".into())
    }
}

impl Wrapper {
    /// Looks in glibc itself, so it does not matter what was loaded before it.
    fn find(name: &'static CStr, number: c_long) -> Result<Self, String> {
        let (mut object, mut symbol) = (MaybeUninit::uninit(), ptr::null_mut::<c_void>());
        // SAFETY: nothing is loaded, and on success `symbol` points into glibc's symbol table.
        let found = unsafe {
            let glibc = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            NonNull::new(glibc).and_then(|glibc| {
                let start = libc::dlsym(glibc.as_ptr(), name.as_ptr());
                libc::dladdr1(start, object.as_mut_ptr(), &raw mut symbol, RTLD_DL_SYMENT);
                Some((
                    start.expose_provenance(),
                    symbol.cast::<libc::Elf64_Sym>().as_ref()?.st_size,
                ))
            })
        };
        let (start, length) = found.ok_or_else(|| format!("no shared glibc has {name:?}"))?;
        Ok(Self { name, number, start, length: length as usize })
    }

    /// The addresses of its `mov`s. Every `syscall` in it must follow one.
    fn sites(&self) -> Result<Vec<usize>, String> {
        if let Some(patcher) = self.patcher() {
            return Err(patcher);
        }
        let code = self.code();
        let calls = (0..code.len()).filter(|&offset| code[offset..].starts_with(&SYSCALL));
        let site = |call: usize| {
            (code[..call].ends_with(&load_number(self.number)))
                .then(|| self.start + call - INSTRUCTION_BYTES)
        };
        let sites = calls.map(site).collect::<Option<Vec<_>>>().filter(|sites| !sites.is_empty());
        sites.ok_or_else(|| {
            format!("glibc's {:?} is already patched, or built unusually", self.name)
        })
    }

    /// Says who has put a jump at its start, as libfabric, UCX and Open MPI do.
    fn patcher(&self) -> Option<String> {
        let code = self.code();
        let rest = code.strip_prefix(&ENDBR64).unwrap_or(&code);
        let target = match rest {
            // `movabs` to `rax` or `r11`, and then a jump there.
            [0x48, 0xb8, target @ ..] | [0x49, 0xbb, target @ ..] => {
                usize::from_le_bytes(*target.first_chunk()?)
            }
            [JUMP, distance @ ..] => (self.start + code.len() - rest.len() + INSTRUCTION_BYTES)
                .wrapping_add_signed(i32::from_le_bytes(*distance.first_chunk()?) as isize),
            // A jump through memory.
            [0xff, 0x25, ..] => 0,
            _ => return None,
        };
        // SAFETY: the loader's names are C strings, and this one is copied at once.
        let name_of =
            |object: libc::Dl_info| unsafe { CStr::from_ptr(object.dli_fname) }.to_owned();
        let patcher = object_at(target).map(name_of);
        let patcher = patcher.as_deref().unwrap_or(c"another library").to_string_lossy();
        Some(format!("{patcher} has patched glibc's {}", self.name.to_string_lossy()))
    }

    fn code(&self) -> Vec<u8> {
        // SAFETY: these bytes are glibc's code, which is readable and never unloaded.
        let byte = |address| unsafe { ptr::with_exposed_provenance::<u8>(address).read_volatile() };
        (self.start..self.start + self.length).map(byte).collect()
    }

    #[inline]
    fn first_word(&self) -> u64 {
        let word;
        // SAFETY: as for `code`. Rust has no volatile load that may be misaligned.
        unsafe {
            asm!("mov {}, [{}]", out(reg) word, in(reg) self.start, options(nostack, readonly));
        }
        word
    }
}

fn load_number(number: c_long) -> [u8; INSTRUCTION_BYTES] {
    let [a, b, c, d, ..] = number.to_le_bytes();
    [MOV_EAX, a, b, c, d]
}

/// The jump that stands at `from`. `to` must be within 2 GiB.
fn jump(from: usize, to: usize) -> [u8; INSTRUCTION_BYTES] {
    let [a, b, c, d, ..] = to.wrapping_sub(from + INSTRUCTION_BYTES).to_le_bytes();
    [JUMP, a, b, c, d]
}

/// Makes a thunk for each site, in a page that is never unmapped, and pairs their addresses.
fn write_thunks(sites: &[(usize, c_long)]) -> nix::Result<Vec<(usize, usize)>> {
    let page = map_page_near(sites[0].0)?;
    let mut code = Vec::new();
    let here = |code: &Vec<u8>| page.addr().get() + code.len();
    let mut thunks = Vec::new();
    for &(site, number) in sites {
        thunks.push((site, here(&code)));
        // `lea rsp, [rsp - 128]` steps over the red zone, which the wrapper may be using.
        code.extend([0x48, 0x8d, 0x64, 0x24, 0x80]);
        code.extend(load_number(number));
        // `movabs r11, enter_hook` and `call r11`. The system call overwrites `r11` anyway.
        code.extend([0x49, 0xbb]);
        code.extend((enter_hook as *const ()).expose_provenance().to_le_bytes());
        code.extend([0x41, 0xff, 0xd3]);
        // `lea rsp, [rsp + 128]`.
        code.extend([0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0]);
        code.extend(jump(here(&code), site + INSTRUCTION_BYTES));
    }
    assert!(code.len() <= page_bytes(), "six small functions have only a few system calls");
    // SAFETY: the page is fresh, writable and large enough.
    unsafe {
        page.cast::<u8>().copy_from_nonoverlapping(NonNull::from(&*code).cast(), code.len());
        mprotect(page, code.len(), EXECUTABLE)?;
    }
    Ok(thunks)
}

/// A writable page within 1 GiB of `address`, which leaves a jump's reach to spare.
fn map_page_near(address: usize) -> nix::Result<NonNull<c_void>> {
    const STEP: usize = 1 << 20;
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED_NOREPLACE;
    let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    let base = address / STEP * STEP;
    let candidates = (1..1024).flat_map(|steps| {
        [base.checked_sub(steps * STEP), base.checked_add(steps * STEP)].into_iter().flatten()
    });
    let mut pages = candidates.filter_map(|wanted| {
        // SAFETY: with these flags nothing is replaced.
        let page = unsafe {
            mmap_anonymous(NonZeroUsize::new(wanted), NonZeroUsize::MIN, protection, flags)
        };
        page.ok().filter(|page| page.addr().get() == wanted)
    });
    pages.next().ok_or(nix::Error::ENOMEM)
}

/// # Safety
/// `site` must be an instruction in glibc of the same length, and `new` must do what it does.
unsafe fn replace_instruction(site: usize, new: [u8; INSTRUCTION_BYTES]) -> nix::Result<()> {
    // The eight bytes around it, within one cache line if it is.
    let window = site - (site % 64).saturating_sub(56).min(8 - INSTRUCTION_BYTES);
    let pages = Pages::covering(&(window..window + 8), page_bytes());
    let first_page = NonNull::new(ptr::with_exposed_provenance_mut(pages.start));
    let first_page = first_page.ok_or(nix::Error::EFAULT)?;
    // SAFETY: the pages stay executable throughout, and only the one instruction changes.
    unsafe {
        mprotect(first_page, pages.bytes(), EXECUTABLE | ProtFlags::PROT_WRITE)?;
        let mut bytes = ptr::with_exposed_provenance::<[u8; 8]>(window).read_volatile();
        bytes[site - window..][..INSTRUCTION_BYTES].copy_from_slice(&new);
        let word = u64::from_le_bytes(bytes);
        asm!("xchg [{}], {}", in(reg) window, inout(reg) word => _, options(nostack));
        mprotect(first_page, pages.bytes(), EXECUTABLE)
    }
}

/// Calls the hook with a system call's number and arguments. Like a system call, it changes no
/// register but `rcx` and `r11`.
#[unsafe(naked)]
extern "C" fn enter_hook() {
    naked_asm!(
        "endbr64",
        "push rbp",
        "mov rbp, rsp",
        "pushfq",
        "push rax",
        ".irp register, r9, r8, r10, rdx, rsi, rdi",
        "push \\register",
        ".endr",
        "mov rdi, rax",
        "mov rsi, rsp",
        "sub rsp, 512",
        "and rsp, -16",
        "fxsave64 [rsp]",
        "call {hook}",
        "fxrstor64 [rsp]",
        "lea rsp, [rbp - 64]",
        ".irp register, rdi, rsi, rdx, r10, r8, r9",
        "pop \\register",
        ".endr",
        "pop rax",
        "popfq",
        "pop rbp",
        "ret",
        hook = sym calls::before,
    );
}
