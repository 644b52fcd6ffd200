//! What a power cut destroyed.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

/// Where bytes were when the power failed, on their way to the media.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Posted on PCIe: the NIC may have acknowledged them, and the CPU could not see them yet.
    Posted,
    /// Visible in the CPU's cache, and not written back.
    CpuCache,
    /// Written back from the cache, with no fence after that.
    Unfenced,
    /// Visible in a file's copy in memory, and not written to the file.
    Memory,
    /// Written to a file, and not synced.
    PageCache,
}

/// The bytes of one write that were lost at one stage.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// The file or device that they were meant for.
    pub path: PathBuf,
    /// From the first lost byte to the last. Some in between may have survived.
    pub range: Range<usize>,
    /// How many were lost.
    pub bytes: usize,
    /// How far they had come.
    pub stage: Stage,
    /// The write's number in the timeline. The program's own copies into memory have none.
    pub write: Option<u64>,
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Posted => "posted on PCIe, never visible",
            Self::CpuCache => "in the CPU cache, never written back",
            Self::Unfenced => "written back, never fenced",
            Self::Memory => "in memory, never written to the file",
            Self::PageCache => "in the page cache, never synced",
        })
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, range, bytes, stage, write } = self;
        match write {
            Some(write) => write!(formatter, "{bytes} bytes of write {write}")?,
            None => write!(formatter, "{bytes} bytes")?,
        }
        write!(formatter, " within {}[{range:?}]: {stage}", path.display())
    }
}
