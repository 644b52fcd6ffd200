//! Prints the results and judges them against the targets.

use crate::comparison::Comparison;
use crate::measure::Measure;

/// The worst acceptable median of our figure divided by shm's.
const TARGETS: [(Measure, f64); 2] = [(Measure::WriteLat, 2.0), (Measure::WriteBw, 0.5)];

const HEADINGS: [&str; 6] = ["measure", "unit", "huygens", "shm", "shm setting", "huygens / shm"];

pub(crate) fn print_table(comparisons: &[Comparison]) {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(comparisons.iter().map(|Comparison { measure, ours, shm, setting, ratio }| {
        [
            measure.to_string(),
            measure.unit().to_owned(),
            ours.to_string(),
            shm.to_string(),
            setting.to_string(),
            ratio.to_string(),
        ]
    }));
    let width_of = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);

    println!();
    for row in &rows {
        let cells: Vec<_> = (row.iter().enumerate())
            .map(|(column, cell)| format!("{cell:width$}", width = width_of(column)))
            .collect();
        println!("{}", cells.join("  ").trim_end());
    }
    println!("\nEach cell is the median (min to max) over the rounds.");
}

/// Returns whether every measure that ran and has a target met it.
pub(crate) fn print_verdicts(comparisons: &[Comparison]) -> bool {
    let mut all_met = true;
    for (measure, limit) in TARGETS {
        let Some(comparison) = comparisons.iter().find(|each| each.measure == measure) else {
            continue;
        };
        let ratio = comparison.ratio.median;
        let (bound, met) = if measure.lower_is_better() {
            ("at most", ratio <= limit)
        } else {
            ("at least", ratio >= limit)
        };
        let verdict = if met { "met" } else { "missed" };
        println!("{measure}: {ratio:.2}x shm's, target {bound} {limit}x: {verdict}");
        all_met &= met;
    }
    all_met
}
