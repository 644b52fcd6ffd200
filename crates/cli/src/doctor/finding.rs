//! What a check found.

use huygens::PciAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Pass,
    /// Something optional is missing, or something needed could not be checked.
    Warn,
    Fail,
    /// It needs a card, or an earlier check to pass.
    Skip,
}

#[derive(Debug)]
pub(super) struct Finding {
    pub(super) status: Status,
    pub(super) detail: String,
    /// Shell commands, in order.
    pub(super) fix: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Check {
    pub(super) name: &'static str,
    pub(super) card: Option<PciAddress>,
    pub(super) finding: Finding,
}

impl Status {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Warn => "warn",
            Self::Fail => "fail",
            Self::Skip => "skip",
        }
    }

    pub(super) fn because(self, detail: impl Into<String>) -> Finding {
        Finding { status: self, detail: detail.into(), fix: Vec::new() }
    }
}

impl Finding {
    pub(super) fn fixed_by(mut self, commands: impl IntoIterator<Item: Into<String>>) -> Self {
        self.fix.extend(commands.into_iter().map(Into::into));
        self
    }
}
