//! The demo's second process. After sharing its region it never calls on its NIC again.

use std::fs::File;
use std::io::Write;
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use huygens::{Access, Domain, PersistentMemory};

use super::{CONSUMED_OFFSET, END_OF_FILE, PUBLISHED_OFFSET, REGION_BYTES, window_offset};
use crate::partner::Leader;
use crate::{Common, output};

const LOOK_EVERY: Duration = Duration::from_micros(100);
/// It divides a window, so no piece wraps.
const PIECE_BYTES: usize = 256 << 10;

/// Writes what arrives to `copy`. It has a `role` if it is a listener.
pub(super) fn receive(
    common: &Common,
    mut copy: Option<File>,
    role: Option<&str>,
) -> anyhow::Result<()> {
    let domain = common.open_domain()?;
    let region = domain.register_persistent(&scratch_file(&domain)?, Access::all())?;
    let mut sender = Leader::share(common, &domain, &region, role)?;
    let (mut piece, mut received, mut consumed) = (vec![0; PIECE_BYTES], 0, 0);
    while !sender.is_done()? {
        let published = region.load_u64(PUBLISHED_OFFSET)?;
        if published == consumed {
            thread::sleep(LOOK_EVERY);
            continue;
        }
        // Only now, so that a run that cannot start leaves an old copy as it was.
        if let (0, Some(copy)) = (consumed, &copy)
            && copy.metadata()?.is_file()
        {
            copy.set_len(0).context("cannot write the copy")?;
        }
        while let Some(left @ 1..) = (published & !END_OF_FILE).checked_sub(received) {
            let piece = &mut piece[..PIECE_BYTES.min(left as usize)];
            region.read(window_offset(received), piece)?;
            copy.iter_mut()
                .try_for_each(|copy| copy.write_all(piece))
                .context("cannot write the copy")?;
            received += piece.len() as u64;
        }
        if let Some(copy) = &copy
            && published & END_OF_FILE != 0
            && copy.metadata()?.is_file()
        {
            copy.sync_all().context("cannot write the copy")?;
        }
        consumed = published;
        region.store_u64(CONSUMED_OFFSET, consumed)?;
    }
    ensure!(consumed & END_OF_FILE != 0, "the sender left after {received} bytes");
    if role.is_some() {
        output::note(format_args!("received {received} bytes"));
    }
    Ok(())
}

/// Its name is removed at once, so that no way of ending leaves it behind.
fn scratch_file(domain: &Domain) -> anyhow::Result<PersistentMemory> {
    let advice = "cannot make a scratch file; set TMPDIR to a folder with room";
    let folder = tempfile::tempdir().context(advice)?;
    domain.create_persistent(folder.path().join("windows"), REGION_BYTES as u64).context(advice)
}
