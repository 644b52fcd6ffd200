//! A run: some processes that live for a fraction of a second, and give one figure.

use std::fmt;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::cache::{self, Users};
use crate::child::Child;
use crate::command::Output;
use crate::pair::{self, Role, Worker};
use crate::pingpong;
use crate::rma::libfabric::{Libfabric, remove_endpoint_files};
use crate::rma::{self, Contender, Measure, ucx};
use crate::scale::{self, Things};
use crate::software::{Provider, Software};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Microseconds,
    MillionsPerSecond,
    GigabytesPerSecond,
}

impl Unit {
    pub(crate) fn is_time(self) -> bool {
        self == Self::Microseconds
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Microseconds => "µs",
            Self::MillionsPerSecond => "M/s",
            Self::GigabytesPerSecond => "GB/s",
        })
    }
}

/// A round takes them in their order as values, which keeps those that are compared together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Run {
    Rma(Measure, Contender),
    Pingpong {
        bytes: u32,
        provider: Provider,
    },
    Scale(Things, usize),
    CacheHit {
        entries: usize,
        users: Users,
    },
    /// Gives the figure of `LocalAppend` too, since the two take turns on the disk.
    Append,
    LocalAppend,
    /// No figure, but a line with the peers' versions.
    Versions,
}

impl Run {
    pub(crate) fn unit(self) -> Unit {
        match self {
            Self::Rma(measure, _) => measure.unit(),
            Self::CacheHit { .. } => Unit::MillionsPerSecond,
            _ => Unit::Microseconds,
        }
    }

    /// Checks, once, what the timed runs cannot.
    pub(crate) fn rehearse(self, software: &Software) -> Result<()> {
        match self {
            Self::Pingpong { bytes, provider } => pingpong::check(provider, bytes, software),
            _ => Ok(()),
        }
    }

    /// Returns the figures, each with the run that it belongs to.
    pub(crate) fn take(self, software: &Software) -> Result<Vec<(Self, f64)>> {
        let figure = match self {
            Self::Rma(measure, _) => measure.figure(self.run_pair(software)?),
            Self::Scale(..) => self.run_pair(software)? * 1e6,
            Self::Pingpong { bytes, provider } => {
                pingpong::microseconds(provider, bytes, software)?
            }
            Self::CacheHit { .. } => {
                let command = software.worker(self, Role::Initiator)?;
                Child::spawn("the cache's user".into(), command)?.finish()?.parse::<f64>()? / 1e6
            }
            Self::Append => {
                let output = Output::of("append")?;
                let local = (Self::LocalAppend, output.number("local_median")?);
                return Ok(vec![(self, output.number("median")?), local]);
            }
            Self::LocalAppend | Self::Versions => return Ok(Vec::new()),
        };
        Ok(vec![(self, figure)])
    }

    fn run_pair(self, software: &Software) -> Result<f64> {
        let seconds = pair::run(|role| {
            let mut command = software.worker(self, role)?;
            match self {
                Self::Rma(_, Contender::Libfabric(provider)) => provider.select(&mut command)?,
                Self::Rma(_, Contender::TcpCable) => _ = command.env("HUYGENS_CABLE", "tcp"),
                Self::Rma(_, Contender::Ucx) => _ = command.env("UCX_TLS", "posix,self"),
                _ => {}
            }
            Ok(command)
        });
        remove_endpoint_files();
        seconds
    }

    /// The whole life of a worker process.
    pub(crate) fn work(self, role: Role, software: &Software) -> Result<()> {
        match self {
            Self::Rma(measure, contender) => {
                rma::work(&Worker::start(role)?, contender, measure, software)?;
            }
            Self::Scale(things, count) => scale::work(&Worker::start(role)?, things, count)?,
            Self::CacheHit { entries, users } => {
                println!("{}", cache::hits_per_second(users, entries, software)?);
            }
            Self::Versions => {
                let libfabric = Libfabric::load(&software.libfabric())?.version();
                ucx::load(&software.libucp()).map(|_| ())?;
                println!("libfabric {libfabric}, UCX {}.{}", ucx::VERSION.0, ucx::VERSION.1);
            }
            _ => bail!("{self:?} has no worker"),
        }
        Ok(())
    }
}
