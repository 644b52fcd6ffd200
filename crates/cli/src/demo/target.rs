//! The demo's second process. After sharing its region it never calls on its NIC again.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use huygens::Access;

use super::{CONSUMED_OFFSET, END_OF_FILE, PUBLISHED_OFFSET, REGION_BYTES, window_offset};
use crate::Common;
use crate::partner::Leader;

const LOOK_EVERY: Duration = Duration::from_micros(100);
/// It divides a window, so no piece wraps.
const PIECE_BYTES: usize = 256 << 10;

/// Writes what arrives to standard output.
pub(crate) fn run(common: &Common) -> anyhow::Result<()> {
    let rights = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_FLUSH;
    let region = common.open_domain()?.allocate(REGION_BYTES, rights)?;
    let mut copy = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut sender = Leader::share(&region)?;
    let (mut piece, mut received, mut consumed) = (vec![0; PIECE_BYTES], 0, 0);
    while !sender.is_done() {
        let published = region.load_u64(PUBLISHED_OFFSET)?;
        if published == consumed {
            thread::sleep(LOOK_EVERY);
            continue;
        }
        // Only now, so that a run that cannot start leaves an old copy as it was.
        if consumed == 0 && copy.metadata()?.is_file() {
            copy.set_len(0).context("cannot write the copy")?;
        }
        while let Some(left @ 1..) = (published & !END_OF_FILE).checked_sub(received) {
            let piece = &mut piece[..PIECE_BYTES.min(left as usize)];
            region.read(window_offset(received), piece)?;
            copy.write_all(piece).context("cannot write the copy")?;
            received += piece.len() as u64;
        }
        consumed = published;
        region.store_u64(CONSUMED_OFFSET, consumed)?;
    }
    ensure!(consumed & END_OF_FILE != 0, "the sender left after {received} bytes");
    Ok(())
}
