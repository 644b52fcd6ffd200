//! Takes the figures round by round, and sets them against each other.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::line_trip::{Distance, distance};
use crate::rows::Row;
use crate::run::Run;
use crate::software::Software;
use crate::statistics::Sample;

/// One figure from each round, for each run.
pub(crate) struct Figures {
    values: BTreeMap<Run, Vec<f64>>,
    /// That of the cores, if it was the same before and after.
    distances: BTreeMap<Run, Vec<Option<Distance>>>,
}

pub(crate) struct Comparison<'a> {
    pub(crate) row: &'a Row,
    pub(crate) subject: Sample,
    /// At its best setting in each round.
    pub(crate) reference: Sample,
    pub(crate) reference_name: &'a str,
    /// The subject's figure divided by the reference's, in each round.
    pub(crate) ratios: Sample,
    /// Those of the ratios whose two runs both found the cores near, and both far.
    pub(crate) by_distance: [Vec<f64>; 2],
}

impl Figures {
    /// Rows share their runs. Every other round goes backwards, so that a drift favours nobody.
    pub(crate) fn collect(rows: &[Row], rounds: usize, software: &Software) -> Result<Self> {
        let mut runs = Vec::from_iter(rows.iter().flat_map(Row::runs).collect::<BTreeSet<_>>());
        for run in &runs {
            run.rehearse(software).with_context(|| format!("in {run:?}"))?;
        }
        let mut figures = Self { values: BTreeMap::new(), distances: BTreeMap::new() };
        let (start, mut before) = (Instant::now(), distance()?);
        for round in (1..=rounds).filter(|_| !rows.is_empty()) {
            for run in &runs {
                let taken = run.take(software).with_context(|| format!("in {run:?}"))?;
                let after = distance()?;
                for (run, figure) in taken {
                    figures.values.entry(run).or_default().push(figure);
                    figures
                        .distances
                        .entry(run)
                        .or_default()
                        .push((after == before).then_some(after));
                }
                before = after;
            }
            runs.reverse();
            eprintln!("Round {round} of {rounds} is done, after {:.0?}.", start.elapsed());
        }
        Ok(figures)
    }

    pub(crate) fn compare<'a>(&self, row: &'a Row) -> Comparison<'a> {
        let sample = |figures: &[f64]| Sample::of(figures.iter().copied());
        let cost = |figure: f64| if row.subject.unit().is_time() { figure } else { -figure };
        let subject = &self.values[&row.subject];
        let best_in = |round: usize| {
            let cost_of = |run: &Run| cost(self.values[run][round]);
            let best =
                row.references.iter().min_by(|one, other| cost_of(one).total_cmp(&cost_of(other)));
            let best = best.expect("every row has a reference");
            (self.values[best][round], self.distances[best][round])
        };
        let (reference, distances): (Vec<_>, Vec<_>) = (0..subject.len()).map(best_in).unzip();
        let ratios: Vec<_> = zip(subject, &reference).map(|(ours, theirs)| ours / theirs).collect();
        let by_distance = [Distance::Near, Distance::Far].map(|wanted| {
            let distances = zip(&self.distances[&row.subject], &distances);
            let alike =
                zip(&ratios, distances).filter(|(_, it)| *it == (&Some(wanted), &Some(wanted)));
            alike.map(|(&ratio, _)| ratio).collect()
        });
        Comparison {
            row,
            by_distance,
            subject: sample(subject),
            reference: sample(&reference),
            reference_name: &row.reference_name,
            ratios: Sample::of(ratios),
        }
    }
}

impl Comparison<'_> {
    /// Whether `ratio` is as good as `target`.
    pub(crate) fn reaches(&self, ratio: f64, target: f64) -> bool {
        if self.row.subject.unit().is_time() { ratio <= target } else { ratio >= target }
    }
}
