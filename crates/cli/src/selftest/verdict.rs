//! How a stage went, and what the NIC had to say about it.

use std::fmt;
use std::time::Duration;

use huygens_cassini::csr::errors::ErrorFlag;
use serde_json::{Value, json};

use super::Stage;
use crate::csr::Reading;
use crate::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Pass,
    Fail,
    Skip,
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Skip => "skip",
        })
    }
}

#[derive(Debug)]
pub(super) struct Verdict {
    pub(super) status: Status,
    pub(super) detail: String,
    /// Those raised during the stage.
    pub(super) error_flags: Vec<ErrorFlag>,
    /// Those that the overrides read, and after a failure those that may explain it.
    pub(super) registers: Vec<Reading>,
    /// After a failure, those that are not zero.
    pub(super) counters: Vec<(&'static str, u64)>,
}

impl Verdict {
    pub(super) fn new(status: Status, detail: impl Into<String>) -> Self {
        Self {
            status,
            detail: detail.into(),
            error_flags: vec![],
            registers: vec![],
            counters: vec![],
        }
    }

    pub(super) fn pass(detail: impl Into<String>) -> Self {
        Self::new(Status::Pass, detail)
    }

    pub(super) fn skip(detail: impl Into<String>) -> Self {
        Self::new(Status::Skip, detail)
    }

    pub(super) fn lines(&self, stage: Stage) -> Vec<String> {
        let mut lines = vec![format!("{}  {:<11}{}", self.status, stage.name(), self.detail)];
        let mut evidence = Vec::new();
        if self.status == Status::Fail || !self.error_flags.is_empty() {
            evidence.push(format!("error flags: {:?}", self.error_flags));
        }
        evidence.extend(self.registers.iter().flat_map(Reading::lines));
        if !self.counters.is_empty() {
            evidence.push("counters:".into());
            evidence.extend(self.counters.iter().map(|&(name, count)| output::field(name, count)));
        }
        lines.extend(evidence.iter().map(|line| format!("      {line}")));
        lines
    }

    pub(super) fn to_json(&self, stage: Stage, time: Duration) -> Value {
        json!({
            "name": stage.name(),
            "status": self.status.to_string(),
            "detail": self.detail,
            "seconds": time.as_secs_f64(),
            "error_flags": self.error_flags.iter().map(ErrorFlag::to_string).collect::<Value>(),
            "registers": self.registers.iter().map(Reading::to_json).collect::<Value>(),
            "counters": self.counters.iter().copied().collect::<Value>(),
        })
    }
}
