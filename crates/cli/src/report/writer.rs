//! Writing a report, with the runs that a driver makes folded into single lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use huygens_cassini::Chip;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::CatalogIndex;

use super::{MAGIC, Progression, Record, VERSION};
use crate::input::{BadInput, bad_input};

#[derive(Debug)]
pub(super) struct Writer {
    file: BufWriter<File>,
    /// For naming registers, once it is known.
    pub(super) chip: Option<Chip>,
    stores: Option<Progression>,
    /// The last value read at each offset since any other record, and how often it came again.
    polls: BTreeMap<BarOffset, (u64, u64)>,
    /// A register access cannot fail, so the first failure waits for the next sync.
    failure: Option<io::Error>,
}

impl Writer {
    /// An earlier report may be all that is left of a day with a card, so it is never replaced.
    pub(super) fn create(path: &Path) -> Result<Self, BadInput> {
        let unwritable = |error| bad_input!("cannot write {path:?}: {error}");
        let mut file = File::options().create(true).append(true).open(path).map_err(unwritable)?;
        if file.metadata().map_err(unwritable)?.len() > 0 {
            return Err(bad_input!("{path:?} is not empty; give --report a new name"));
        }
        writeln!(file, "{MAGIC} {VERSION}").map_err(unwritable)?;
        let folder = path.parent().filter(|folder| *folder != Path::new(""));
        // A folder that cannot be read can still take the file.
        if let Ok(folder) = File::open(folder.unwrap_or(Path::new("."))) {
            sync(&folder).map_err(unwritable)?;
        }
        let file = BufWriter::new(file);
        Ok(Self { file, chip: None, stores: None, polls: BTreeMap::new(), failure: None })
    }

    pub(super) fn record(&mut self, record: &Record) {
        self.end_runs();
        self.line(record);
    }

    pub(super) fn store(&mut self, offset: BarOffset, value: u64) {
        if !self.stores.as_mut().is_some_and(|stores| stores.extend(offset, value)) {
            self.end_runs();
            self.stores = Some(Progression::of(offset, value));
        }
    }

    pub(super) fn load(&mut self, offset: BarOffset, value: u64) {
        self.end_stores();
        match self.polls.get_mut(&offset) {
            Some((last, repeats)) if *last == value => *repeats += 1,
            _ => {
                if let Some((_, repeats @ 1..)) = self.polls.insert(offset, (value, 0)) {
                    self.line(&Record::Reread(offset, repeats));
                }
                self.line(&Record::Read(offset, value));
            }
        }
    }

    /// Returns once all that has been recorded would outlast a crash of the host.
    pub(super) fn sync(&mut self) -> io::Result<()> {
        self.end_runs();
        self.failure.take().map_or(Ok(()), Err)?;
        self.file.flush()?;
        sync(self.file.get_ref())
    }

    fn end_stores(&mut self) {
        if let Some(stores) = self.stores.take() {
            self.line(&Record::Write(stores));
        }
    }

    fn end_runs(&mut self) {
        self.end_stores();
        for (offset, (_, repeats)) in std::mem::take(&mut self.polls) {
            if repeats > 0 {
                self.line(&Record::Reread(offset, repeats));
            }
        }
    }

    fn line(&mut self, record: &Record) {
        let offset = match record {
            Record::Read(offset, _) => Some(*offset),
            Record::Write(stores) => Some(stores.first_offset()),
            _ => None,
        };
        let register =
            self.chip.zip(offset).and_then(|(chip, at)| CatalogIndex::containing(chip, at));
        let written = match register {
            Some(register) => writeln!(self.file, "{record}  # {}", register.info().name),
            None => writeln!(self.file, "{record}"),
        };
        self.failure = self.failure.take().or(written.err());
    }
}

/// A pipe or a terminal has nothing to sync.
fn sync(file: &File) -> io::Result<()> {
    file.sync_all().or_else(|error| match error.kind() {
        ErrorKind::InvalidInput => Ok(()),
        _ => Err(error),
    })
}
