//! The stages between visible and persistent: the CPU's cache, the page cache and the media.
//!
//! | Platform | Reaches the media | A power cut keeps or loses |
//! |---|---|---|
//! | steered | the NIC's writes as they land; the CPU's as on `cached` | each other word |
//! | cached | lines that were written back, at the next fence | each other word |
//! | file | sectors that were written, at the next sync | each written sector, and loses the rest |

mod contents;
mod loss;
mod real;
mod seam;
mod steering;
#[cfg(test)]
mod tests;

use std::fmt::{self, Debug};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use contents::Contents;
use huygens_bus::{Persistence, Platform, lock};
use huygens_cassini::NodeId;
pub use loss::{Loss, Stage};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
pub use real::RealStorage;
pub use seam::Pace;
pub use steering::Steering;

use crate::Timeline;

/// A power cut picks one of these as the chance that each word or sector survives. Even odds alone
/// would almost never lose one word of a long write and keep the others.
const SURVIVAL_CHANCES: [f64; 5] = [0.0, 0.1, 0.5, 0.9, 0.99];

/// One host's storage, which outlasts its processes and its power. Clones refer to the same one.
///
/// Making a file is a single step here, as the seam promises that it is.
#[derive(Clone)]
pub struct Storage(Arc<Mutex<State>>);

struct State {
    platform: Platform,
    files: Vec<Contents>,
    /// Counts the processes that have ended, whose handles no longer work.
    generation: u64,
    writes_seen: u64,
    /// The error number that every sync gives.
    sync_failure: Option<i32>,
    mirror: Option<Arc<dyn Persistence>>,
    random: ChaCha8Rng,
    node: NodeId,
    timeline: Timeline,
}

impl Storage {
    /// Storage with no files, which tells `timeline` of all that it sees. The seed fixes what each
    /// power cut keeps.
    pub fn new(platform: Platform, seed: u64, node: NodeId, timeline: Timeline) -> Self {
        Self(Arc::new(Mutex::new(State {
            platform,
            files: Vec::new(),
            generation: 0,
            writes_seen: 0,
            sync_failure: None,
            mirror: None,
            random: ChaCha8Rng::seed_from_u64(seed),
            node,
            timeline,
        })))
    }

    /// Makes its files those of `real`, to which it writes only what reaches the media. So a
    /// process that ends after [`Self::cut_power`] leaves in them just what survived.
    pub fn mirror_to(&self, real: Arc<dyn Persistence>) {
        self.state().mirror = Some(real);
    }

    /// The seam's part for one process, which works until that [ends](Self::end_process).
    pub fn seam(&self, pace: Arc<dyn Pace>) -> Arc<dyn Persistence> {
        let generation = self.state().generation;
        Arc::new(seam::Process { storage: self.clone(), generation, pace })
    }

    /// Closes every file, as a kill does. The caches keep what they hold.
    pub fn end_process(&self) {
        let mut state = self.state();
        state.generation += 1;
        state.files.iter_mut().for_each(Contents::close);
    }

    /// Ends the process, empties the caches, and says what was lost.
    pub fn cut_power(&self) -> Vec<Loss> {
        let state = &mut *self.state();
        state.generation += 1;
        let survival = SURVIVAL_CHANCES[state.random.random_range(0..SURVIVAL_CHANCES.len())];
        let files = state.files.iter_mut();
        let losses: Vec<_> =
            files.flat_map(|it| it.cut_power(survival, &mut state.random)).collect();
        for loss in &losses {
            state.note(format_args!("LOST {loss}"));
        }
        losses
    }

    /// Makes every sync fail with this error number, or with `None` work again.
    pub fn fail_syncs(&self, error_number: Option<i32>) {
        self.state().sync_failure = error_number;
    }

    /// What the media holds of a file, which is what the worst power cut would leave.
    pub fn persistent_bytes(&self, path: &Path) -> Option<Vec<u8>> {
        let state = self.state();
        state.find(path).map(|file| state.files[file].media().to_vec())
    }

    /// Puts a file on the media, in place of any of that name.
    ///
    /// # Errors
    /// If that is open.
    pub fn install(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        let contents = Contents::new(path.into(), state.platform, bytes.into(), None);
        match state.find(path) {
            Some(file) if state.files[file].is_open => return Err(seam::busy()),
            Some(file) => state.files[file] = contents,
            None => state.files.push(contents),
        }
        Ok(())
    }

    /// The NIC has written these addresses of the process.
    fn note_landing(&self, address: u64, length: usize) {
        let state = &mut *self.state();
        let Some((file, range)) = state.locate(address, length) else { return };
        let (number, is_steered) = (state.number_write(), state.platform == Platform::Steered);
        let contents = &mut state.files[file];
        contents.note_write(range.clone(), number);
        if is_steered && let Err(error) = contents.steer(range.clone()) {
            state.sync_failure = error.raw_os_error();
        }
        let path = state.files[file].path.display();
        let reach = if is_steered { "persistent" } else { "visible" };
        state
            .note(format_args!("write {number}: the NIC's bytes at {path}[{range:?}] are {reach}"));
    }

    /// The power failed before the NIC's write to these addresses landed.
    fn note_lost_posting(&self, address: u64, length: usize) -> Option<Loss> {
        let mut state = self.state();
        let (file, range) = state.locate(address, length)?;
        let (path, write) = (state.files[file].path.clone(), Some(state.number_write()));
        let loss = Loss { path, bytes: range.len(), range, stage: Stage::Posted, write };
        state.note(format_args!("LOST {loss}"));
        Some(loss)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

/// Every handle of a node leads here, and printing one should not print its files.
impl Debug for Storage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Storage").finish_non_exhaustive()
    }
}

impl State {
    fn find(&self, path: &Path) -> Option<usize> {
        self.files.iter().position(|contents| contents.path == path)
    }

    fn locate(&self, address: u64, length: usize) -> Option<(usize, std::ops::Range<usize>)> {
        let mut files = self.files.iter().enumerate();
        files.find_map(|(file, contents)| Some((file, contents.locate(address, length)?)))
    }

    fn number_write(&mut self) -> u64 {
        self.writes_seen += 1;
        self.writes_seen
    }

    fn note(&self, text: fmt::Arguments<'_>) {
        self.timeline.note(self.node, text);
    }
}
