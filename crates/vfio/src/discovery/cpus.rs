//! Sets of CPUs, as the kernel and hwloc write them.

use std::collections::BTreeSet;
use std::fmt;

/// No kernel numbers a CPU or a NUMA node this high, so a set that does is garbage.
const NUMBER_LIMIT: u32 = 1 << 16;

/// A logical CPU, by the kernel's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cpu(pub u32);

/// A set of CPUs. It is displayed as `taskset -c` takes it: `0-15,64-79`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(pub(super) BTreeSet<u32>);

impl Cpu {
    /// The one that runs the calling thread at this moment, if the kernel tells.
    pub fn current() -> Option<Self> {
        nix::sched::sched_getcpu().ok().map(|number| Self(number as u32))
    }
}

impl CpuSet {
    /// Whether `cpu` is in it.
    pub fn contains(&self, cpu: Cpu) -> bool {
        self.0.contains(&cpu.0)
    }

    /// Its CPUs, lowest first.
    pub fn cpus(&self) -> impl ExactSizeIterator<Item = Cpu> {
        self.0.iter().copied().map(Cpu)
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers: Vec<_> = self.0.iter().copied().collect();
        let runs = numbers.chunk_by(|low, high| low + 1 == *high).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        formatter.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

/// The numbers in one of the kernel's lists, such as `0-3,8`.
pub(super) fn parse_list(text: &str) -> Option<BTreeSet<u32>> {
    let mut numbers = BTreeSet::new();
    for run in text.split_terminator(',') {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        if first > last || last >= NUMBER_LIMIT {
            return None;
        }
        numbers.extend(first..=last);
    }
    Some(numbers)
}

/// The numbers in one of hwloc's masks: words of 32 bits, the highest first, of which those that
/// are zero may be empty. An endless mask tells nothing of place, and gives no numbers.
pub(super) fn parse_mask(text: &str) -> Option<BTreeSet<u32>> {
    let mut numbers = BTreeSet::new();
    if text.starts_with("0xf...f") {
        return Some(numbers);
    }
    for (base, word) in (0..).step_by(32).zip(text.rsplit(',').map(str::trim)) {
        if base >= NUMBER_LIMIT {
            return None;
        }
        if !word.is_empty() {
            let bits = u32::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok()?;
            numbers.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| base + bit));
        }
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(numbers: Option<BTreeSet<u32>>) -> Option<String> {
        numbers.map(|numbers| CpuSet(numbers).to_string())
    }

    #[test]
    fn lists_are_shown_as_the_kernel_wrote_them() {
        for text in ["", "3", "0-1", "0-15,17,64-79"] {
            assert_eq!(shown(parse_list(text)).unwrap(), text);
        }
        for text in ["x", "3-1", "-1", "1,,2", "0-4294967295"] {
            assert_eq!(parse_list(text), None, "{text}");
        }
    }

    #[test]
    fn masks_may_leave_out_words_that_are_zero() {
        assert_eq!(shown(parse_mask("0x00000003,,0x80000000,0x0")).unwrap(), "63,96-97");
        assert_eq!(shown(parse_mask("0xf...f,0x1")).unwrap(), "");
        for text in ["0xg", "0x100000000", &",".repeat(3000)] {
            assert_eq!(parse_mask(text), None, "{text}");
        }
    }
}
