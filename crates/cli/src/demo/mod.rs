//! `huygens demo`: sends a file to a second process by RMA.
//!
//! The target's region is a scratch file of a few windows, used in turn, so any size of file fits in
//! the same memory. For each window the sender puts the data, flushes, persists and verifies it,
//! publishes the length so far with an atomic write, and gets the data back to compare. The target
//! only watches its own memory.

mod sender;
mod steps;
mod target;

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::Common;
use crate::input::{BadInput, bad_input};
use crate::partner::Side;

/// What a listener and its peer must agree on.
const ROLE: &str = "demo";
/// All the windows together fit under the usual `ulimit -l` of 8 MiB, with room for the rings.
const WINDOW_BYTES: usize = 2 << 20;
const WINDOWS: usize = 3;
/// After the windows, the word that the sender writes: the bytes sent so far.
const PUBLISHED_OFFSET: usize = WINDOWS * WINDOW_BYTES;
/// In a cache line of its own, the word that the target writes: the last published value that it
/// is done with.
const CONSUMED_OFFSET: usize = PUBLISHED_OFFSET + 64;
const REGION_BYTES: usize = CONSUMED_OFFSET + 8;
/// Set in the last published value, so that even an empty file changes the word.
const END_OF_FILE: u64 = 1 << 63;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The file to send [default: this program]
    #[arg(conflicts_with = "listen")]
    file: Option<PathBuf>,
    /// Have the second process write what it receives to this file
    #[arg(long, value_name = "COPY", conflicts_with = "peer")]
    out: Option<PathBuf>,
    #[command(flatten)]
    side: Side,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    arguments.side.check_devices(common)?;
    if arguments.side.listen {
        let copy = arguments.out.as_deref().map(|copy| open_copy(copy, None)).transpose()?;
        return target::receive(common, copy, Some(ROLE));
    }
    let path = arguments
        .file
        .clone()
        .map_or_else(std::env::current_exe, Ok)
        .context("cannot find this program")?;
    let file = open_input(&path)?;
    let copy = arguments.out.as_deref().map(|copy| open_copy(copy, Some(&file))).transpose()?;
    sender::send(common, file, copy, arguments.side.peer.as_ref())
}

/// The child process, which writes what arrives to standard output.
pub(crate) fn run_target(common: &Common) -> anyhow::Result<()> {
    target::receive(common, Some(io::stdout().as_fd().try_clone_to_owned()?.into()), None)
}

/// Where the byte at `position` of the file lies in the target's region.
fn window_offset(position: u64) -> usize {
    (position % (WINDOWS * WINDOW_BYTES) as u64) as usize
}

fn open_input(path: &Path) -> Result<File, BadInput> {
    let file = File::open(path).map_err(|error| bad_input!("cannot read {path:?}: {error}"))?;
    if file.metadata().is_ok_and(|metadata| metadata.is_dir()) {
        return Err(bad_input!("{path:?} is a directory; name a file"));
    }
    Ok(file)
}

/// The file is not emptied here: the target does that when the first data has arrived.
fn open_copy(path: &Path, input: Option<&File>) -> Result<File, BadInput> {
    let unwritable = |error| bad_input!("cannot write {path:?}: {error}");
    let copy = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
        .map_err(unwritable)?;
    let Some(input) = input else { return Ok(copy) };
    let (ours, theirs) =
        (copy.metadata().map_err(unwritable)?, input.metadata().map_err(unwritable)?);
    if ours.is_file() && (ours.dev(), ours.ino()) == (theirs.dev(), theirs.ino()) {
        return Err(bad_input!("{path:?} is the file being sent; give --out another name"));
    }
    Ok(copy)
}
