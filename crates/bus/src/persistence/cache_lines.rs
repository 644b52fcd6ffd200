//! Writing cache lines back to memory, with the best instruction that the CPU has.

#![expect(unsafe_code, reason = "the instructions have no safe form")]

use crate::Memory;

/// Writes back the line that holds a byte, which must be mapped.
type Instruction = unsafe fn(*const u8);

/// An instruction that this CPU is known to have.
#[derive(Clone, Copy, Debug)]
pub(super) struct CacheFlush {
    instruction: Instruction,
    fence: fn(),
    line_bytes: usize,
}

impl CacheFlush {
    pub(super) fn best() -> Option<Self> {
        architecture::available().next()
    }

    /// Starts writing back every line that holds a byte of `memory`.
    pub(super) fn write_back(self, memory: &Memory) {
        let start = memory.as_ptr().as_ptr();
        for offset in self.line_offsets(start.addr(), memory.len()) {
            // SAFETY: the CPU has the instruction, and the byte lies within `memory`, which is
            // mapped. No value changes.
            unsafe { (self.instruction)(start.wrapping_add(offset)) }
        }
    }

    /// The offset of one byte in each line that `length` bytes at `address` touch.
    fn line_offsets(self, address: usize, length: usize) -> impl Iterator<Item = usize> {
        let second_line = self.line_bytes - address % self.line_bytes;
        (0..length.min(1)).chain((second_line..length).step_by(self.line_bytes))
    }

    /// Returns when the lines that this thread has written back are persistent.
    pub(super) fn fence(self) {
        (self.fence)();
    }

    /// One that only tells what it would do, since no test can see a real one's effect.
    #[cfg(test)]
    pub(super) fn observed(write_back: fn(*const u8), fence: fn()) -> Self {
        Self { instruction: write_back, fence, line_bytes: 64 }
    }
}

#[cfg(target_arch = "x86_64")]
mod architecture {
    use std::arch::asm;
    use std::arch::x86_64::__cpuid_count;

    use super::{CacheFlush, Instruction};

    /// In order of merit. CLWB leaves the line in the cache, and CLFLUSH waits for each line.
    #[allow(unused_unsafe, reason = "CPUID is safe only in newer versions of Rust")]
    pub(super) fn available() -> impl Iterator<Item = CacheFlush> {
        // SAFETY: every x86-64 CPU has CPUID, and answers any leaf.
        let leaf = |number| unsafe { __cpuid_count(number, 0) };
        let features = if leaf(0).eax >= 7 { leaf(7).ebx } else { 0 };
        let choices: [(bool, Instruction); 3] = [
            (features >> 24 & 1 != 0, clwb),
            (features >> 23 & 1 != 0, clflushopt),
            (true, clflush),
        ];
        let present = choices.into_iter().filter(|&(is_present, _)| is_present);
        present.map(|(_, instruction)| CacheFlush { instruction, fence, line_bytes: 64 })
    }

    unsafe fn clwb(byte: *const u8) {
        // SAFETY: the caller vouches for the instruction and the address.
        unsafe { asm!("clwb [{}]", in(reg) byte, options(nostack, preserves_flags)) }
    }

    unsafe fn clflushopt(byte: *const u8) {
        // SAFETY: the caller vouches for the instruction and the address.
        unsafe { asm!("clflushopt [{}]", in(reg) byte, options(nostack, preserves_flags)) }
    }

    unsafe fn clflush(byte: *const u8) {
        // SAFETY: the caller vouches for the address.
        unsafe { asm!("clflush [{}]", in(reg) byte, options(nostack, preserves_flags)) }
    }

    fn fence() {
        // SAFETY: it only orders stores.
        unsafe { asm!("sfence", options(nostack, preserves_flags)) }
    }
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    use std::arch::{asm, is_aarch64_feature_detected};

    use super::{CacheFlush, Instruction};

    /// In order of merit: cleaning to the point of persistence, and to that of coherence.
    pub(super) fn available() -> impl Iterator<Item = CacheFlush> {
        let cache_type: u64;
        // SAFETY: Linux lets every process read this register.
        unsafe { asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack)) }
        let line_bytes = 4 << (cache_type >> 16 & 0xf);
        let choices: [(bool, Instruction); 2] =
            [(is_aarch64_feature_detected!("dpb"), dc_cvap), (true, dc_cvac)];
        let present = choices.into_iter().filter(|&(is_present, _)| is_present);
        present.map(move |(_, instruction)| CacheFlush { instruction, fence, line_bytes })
    }

    /// Spelled as a system instruction, which needs no target feature.
    unsafe fn dc_cvap(byte: *const u8) {
        // SAFETY: the caller vouches for the instruction and the address.
        unsafe { asm!("sys #3, c7, c12, #1, {}", in(reg) byte, options(nostack, preserves_flags)) }
    }

    unsafe fn dc_cvac(byte: *const u8) {
        // SAFETY: the caller vouches for the address.
        unsafe { asm!("dc cvac, {}", in(reg) byte, options(nostack, preserves_flags)) }
    }

    fn fence() {
        // SAFETY: it only waits.
        unsafe { asm!("dsb sy", options(nostack, preserves_flags)) }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod architecture {
    pub(super) fn available() -> impl Iterator<Item = super::CacheFlush> {
        std::iter::empty()
    }
}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn every_line_of_a_range_is_named_once_and_no_other() {
        let flush = CacheFlush { line_bytes: 64, ..CacheFlush::best().unwrap() };
        for (address, length) in (0..130).flat_map(|at| (0..200).map(move |length| (at, length))) {
            let line_of = |offset| (address + offset) / 64;
            let mut touched: Vec<_> = (0..length).map(line_of).collect();
            touched.dedup();
            assert!(flush.line_offsets(address, length).map(line_of).eq(touched));
        }
    }

    #[test]
    fn each_instruction_that_the_cpu_claims_runs_and_changes_nothing() {
        let memory = Memory::zeroed(4096).unwrap();
        for flush in architecture::available() {
            memory.words()[511].store(7, Relaxed);
            flush.write_back(&memory);
            flush.fence();
            assert_eq!(memory.words()[511].load(Relaxed), 7);
        }
    }
}
