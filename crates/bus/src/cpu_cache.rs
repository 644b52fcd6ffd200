//! Copies for memory that passes between cores.

#![expect(unsafe_code, reason = "the instructions have no safe form")]

use crate::VolatileSlice;

/// Copies as much as both hold. If that is 1, 2, 4 or 8 bytes, each side that is aligned is
/// accessed indivisibly.
#[inline(always)]
pub fn copy(from: VolatileSlice<'_>, to: VolatileSlice<'_>) {
    let (source, target) = (from.ptr_guard().as_ptr(), to.ptr_guard_mut().as_ptr());
    // SAFETY: both slices are valid for this many bytes, and any bits are a valid integer.
    unsafe {
        match from.len().min(to.len()) {
            8 => copy_one::<u64>(source.cast(), target.cast()),
            length => copy_other(source, target, length),
        }
    }
}

/// # Safety
/// Both must be valid for `length` bytes.
#[inline(never)]
unsafe fn copy_other(source: *const u8, target: *mut u8, length: usize) {
    // SAFETY: the caller's promise, and any bits are a valid integer.
    unsafe {
        match length {
            1 => copy_one(source, target),
            2 => copy_one::<u16>(source.cast(), target.cast()),
            4 => copy_one::<u32>(source.cast(), target.cast()),
            _ => std::ptr::copy(source, target, length),
        }
    }
}

/// # Safety
/// Both must be valid for one `T`, aligned or not.
#[inline(always)]
unsafe fn copy_one<T: Copy>(source: *const T, target: *mut T) {
    // SAFETY: the caller's promise. The volatile forms are used only where aligned.
    unsafe {
        let value =
            if source.is_aligned() { source.read_volatile() } else { source.read_unaligned() };
        if target.is_aligned() {
            target.write_volatile(value);
        } else {
            target.write_unaligned(value);
        }
    }
}

/// Copies as much as both hold, with stores that go straight to memory where the CPU has them.
/// They need not first take each line from another core's cache. The two must not overlap.
pub fn copy_past_cache(from: VolatileSlice<'_>, to: VolatileSlice<'_>) {
    let done = architecture::stream_lines(from, to);
    if let (Ok(from), Ok(to)) = (from.offset(done), to.offset(done)) {
        copy(from, to);
    }
}

#[cfg(target_arch = "x86_64")]
mod architecture {
    use std::arch::asm;

    use crate::VolatileSlice;

    const LINE_BYTES: usize = 64;

    /// Copies the leading whole lines, if `to` starts on one, and says how many bytes they are.
    pub(super) fn stream_lines(from: VolatileSlice<'_>, to: VolatileSlice<'_>) -> usize {
        let (source, target) = (from.ptr_guard().as_ptr(), to.ptr_guard_mut().as_ptr());
        let length = from.len().min(to.len()) / LINE_BYTES * LINE_BYTES;
        if length == 0 || !target.addr().is_multiple_of(LINE_BYTES) {
            return 0;
        }
        // SAFETY: both slices are valid for `length` bytes, the target is aligned, and every
        // x86-64 CPU has SSE2. The fence orders these stores before later ones, like any others.
        unsafe {
            asm!(
                "2:",
                ".irp at, 0, 16, 32, 48",
                "movdqu {bytes}, [{source} + {done} + \\at]",
                "movntdq [{target} + {done} + \\at], {bytes}",
                ".endr",
                "add {done}, 64",
                "cmp {done}, {length}",
                "jb 2b",
                "sfence",
                source = in(reg) source,
                target = in(reg) target,
                length = in(reg) length,
                done = inout(reg) 0_usize => _,
                bytes = out(xmm_reg) _,
                options(nostack),
            );
        }
        length
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod architecture {

    use crate::VolatileSlice;

    pub(super) fn stream_lines(_: VolatileSlice<'_>, _: VolatileSlice<'_>) -> usize {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Memory;

    #[test]
    fn both_copies_move_exactly_the_shorter_length_at_any_alignment() {
        let mut source: Vec<u8> = (1..=255).collect();
        for copy in [copy, copy_past_cache] {
            for length in (0..=17).chain([63, 64, 65, 128, 200]) {
                for (from, to, spare) in [(0, 0, [0, 9]), (3, 64, [9, 0]), (8, 5, [0, 0])] {
                    let target = Memory::zeroed(512).unwrap();
                    let room = target.bytes(to, length + spare[1]).unwrap();
                    copy((&mut source[from..from + length + spare[0]]).into(), room);
                    let (mut found, mut expected) = ([0; 512], [0; 512]);
                    target.bytes(0, 512).unwrap().copy_to(&mut found);
                    expected[to..to + length].copy_from_slice(&source[from..from + length]);
                    assert_eq!(found, expected, "{length} bytes from {from} to {to}");
                }
            }
        }
    }
}
