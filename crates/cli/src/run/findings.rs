//! The file in which a job's NICs leave their findings. Each also touches it when it is opened.

use std::path::{self, Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use anyhow::Context;
use huygens_backend::{FINDINGS_VARIABLE, OpenError};
use huygens_bus::Findings;
use tempfile::{Builder, TempPath};

#[derive(Debug)]
pub(super) struct FindingsFile {
    path: PathBuf,
    earlier_findings: usize,
    touched: SystemTime,
    /// Removes the file, unless it is the user's.
    _scratch: Option<TempPath>,
}

impl FindingsFile {
    /// The file that the user has named, or else a scratch one.
    pub(super) fn prepare() -> anyhow::Result<Self> {
        let named = env::var_os(FINDINGS_VARIABLE).filter(|path| !path.is_empty());
        let (path, scratch) = if let Some(path) = named {
            (path::absolute(path)?, None)
        } else {
            let file = Builder::new().prefix("huygens-findings-").tempfile();
            let scratch = file.context("cannot make a file; check TMPDIR")?.into_temp_path();
            (scratch.to_path_buf(), Some(scratch))
        };
        let earlier_findings =
            Findings::count_in_file(&path).map_err(OpenError::BadFindingsFile)?;
        Ok(Self { touched: last_touched(&path)?, path, earlier_findings, _scratch: scratch })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// How many findings there have been since it was prepared, or `None` if no NIC was opened.
    pub(super) fn added_by_job(self) -> anyhow::Result<Option<usize>> {
        let was_touched = last_touched(&self.path)? != self.touched;
        let added = Findings::count_in_file(&self.path)?.saturating_sub(self.earlier_findings);
        Ok((was_touched || added > 0).then_some(added))
    }
}

fn last_touched(path: &Path) -> anyhow::Result<SystemTime> {
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
    modified.with_context(|| format!("cannot look for findings in {}", path.display()))
}
