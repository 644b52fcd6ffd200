//! Prints the results as Markdown, with their verdicts.

use anyhow::{Context, Result};

use crate::limits::Limit;
use crate::line_trip::NEAR_NANOSECONDS;
use crate::rounds::Comparison;
use crate::statistics::Sample;

/// Returns whether every ratio is what it must be.
pub(crate) fn print_comparisons(comparisons: &[Comparison<'_>]) -> bool {
    let cells = |comparison: &Comparison<'_>| {
        let Comparison { row, subject, reference, reference_name, ratios, by_distance } =
            comparison;
        let [near, far] = by_distance.each_ref().map(|ratios| match ratios.len() {
            0 => String::new(),
            count => format!("{} ({count})", number(Sample::of(ratios.iter().copied()).median())),
        });
        [
            format!("`{}`", row.name),
            format!("{}, {}", row.title, row.subject.unit()),
            with_range(subject, Some(subject.quartiles())),
            format!("{reference_name}: {}", with_range(reference, Some(reference.quartiles()))),
            with_range(ratios, ratios.interval()),
            near,
            far,
            row.must.map(|target| verdict(comparison, target, "**missed**")).unwrap_or_default(),
            row.aim.map(|target| verdict(comparison, target, "missed")).unwrap_or_default(),
        ]
    };
    if let Some(first) = comparisons.first() {
        let headings =
            ["Row", "Measure", "Huygens", "Beside", "Ratio", "Near", "Far", "Must reach", "Aim"];
        print_table(headings, comparisons.iter().map(cells).collect());
        println!("\nA figure is the median of the rounds, with their middle half.");
        println!("A ratio is the median of the rounds' ratios, with its 95% confidence interval.");
        println!(
            "Near is the median, and the count, of those taken while a cache line went between the \
             cores and back in under {NEAR_NANOSECONDS} ns. Far is the same for a longer trip."
        );
        match first.ratios.interval() {
            Some(_) => println!(
                "A verdict goes by the median, and has ~ if the interval holds the target."
            ),
            None => println!("An interval takes at least 6 rounds."),
        }
    }
    comparisons.iter().all(|it| it.row.must.is_none_or(|must| it.reaches(it.ratios.median(), must)))
}

/// Measures each, and returns whether all are under their ceilings.
pub(crate) fn print_limits(limits: &[&Limit]) -> Result<bool> {
    let (mut rows, mut all_met) = (Vec::new(), true);
    for &Limit { name, title, ceiling, measure } in limits {
        let figure = measure().with_context(|| format!("in {name}"))?;
        all_met &= figure < *ceiling;
        let verdict = if figure < *ceiling { "met" } else { "**missed**" };
        let target = format!("< {ceiling}: {verdict}");
        rows.push([format!("`{name}`"), (*title).into(), number(figure), target]);
    }
    if !rows.is_empty() {
        print_table(["Row", "Measure", "Huygens", "Must reach"], rows);
    }
    Ok(all_met)
}

fn verdict(comparison: &Comparison<'_>, target: f64, missed: &str) -> String {
    let Comparison { row, ratios, .. } = comparison;
    let bound = if row.subject.unit().is_time() { '≤' } else { '≥' };
    let word = if comparison.reaches(ratios.median(), target) { "met" } else { missed };
    let is_close = ratios.interval().is_some_and(|[low, high]| (low..=high).contains(&target));
    format!("{bound} {}: {word}{}", number(target), if is_close { " ~" } else { "" })
}

fn with_range(sample: &Sample, range: Option<[f64; 2]>) -> String {
    let range = range.map(|[low, high]| format!(" ({} to {})", number(low), number(high)));
    number(sample.median()) + &range.unwrap_or_default()
}

pub(crate) fn number(value: f64) -> String {
    let decimals = match value {
        0.0..0.1 => 3,
        0.1..10.0 => 2,
        10.0..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

/// Pads the cells, so that it can be read in a terminal too.
fn print_table<const COLUMNS: usize>(headings: [&str; COLUMNS], mut rows: Vec<[String; COLUMNS]>) {
    rows.insert(0, headings.map(String::from));
    let widths: [_; COLUMNS] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    println!();
    for row in rows {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        println!("| {} |", cells.join(" | "));
    }
}
