//! Takes the figures round by round, and sets them against each other.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::rows::Row;
use crate::run::Run;
use crate::software::Software;
use crate::statistics::Sample;

/// One figure from each round, for each run.
pub(crate) struct Figures(BTreeMap<Run, Vec<f64>>);

pub(crate) struct Comparison<'a> {
    pub(crate) row: &'a Row,
    pub(crate) subject: Sample,
    /// Of the reference's setting that has the best median.
    pub(crate) reference: Sample,
    pub(crate) reference_name: &'a str,
    /// The subject's figure divided by the reference's, in each round.
    pub(crate) ratios: Sample,
}

impl Figures {
    /// Rows share their runs. Every other round goes backwards, so that a drift favours nobody.
    pub(crate) fn collect(rows: &[Row], rounds: usize, software: &Software) -> Result<Self> {
        let mut runs = Vec::from_iter(rows.iter().flat_map(Row::runs).collect::<BTreeSet<_>>());
        for run in &runs {
            run.rehearse(software).with_context(|| format!("in {run:?}"))?;
        }
        let (mut figures, start) = (BTreeMap::<_, Vec<_>>::new(), Instant::now());
        for round in (1..=rounds).filter(|_| !rows.is_empty()) {
            for run in &runs {
                for (run, figure) in run.take(software).with_context(|| format!("in {run:?}"))? {
                    figures.entry(run).or_default().push(figure);
                }
            }
            runs.reverse();
            eprintln!("Round {round} of {rounds} is done, after {:.0?}.", start.elapsed());
        }
        Ok(Self(figures))
    }

    pub(crate) fn compare<'a>(&self, row: &'a Row) -> Comparison<'a> {
        let sample = |run: &Run| Sample::of(self.0[run].iter().copied());
        let cost = |run: &Run| sample(run).median() * if run.unit().is_time() { 1.0 } else { -1.0 };
        let (best, reference_name) = (row.references.iter())
            .min_by(|(one, _), (other, _)| cost(one).total_cmp(&cost(other)))
            .expect("every row has a reference");
        let pairs = zip(&self.0[&row.subject], &self.0[best]);
        Comparison {
            row,
            subject: sample(&row.subject),
            reference: sample(best),
            reference_name,
            ratios: Sample::of(pairs.map(|(subject, reference)| subject / reference)),
        }
    }
}

impl Comparison<'_> {
    /// Whether `ratio` is as good as `target`.
    pub(crate) fn reaches(&self, ratio: f64, target: f64) -> bool {
        if self.row.subject.unit().is_time() { ratio <= target } else { ratio >= target }
    }
}
