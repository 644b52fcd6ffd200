//! The median and range of a set of figures.

use std::fmt;

pub(crate) struct Spread {
    pub(crate) median: f64,
    min: f64,
    max: f64,
}

impl Spread {
    /// Panics if there are no figures.
    pub(crate) fn of(figures: &[f64]) -> Self {
        let mut sorted = figures.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        Self {
            median: sorted[last / 2].midpoint(sorted[last.div_ceil(2)]),
            min: sorted[0],
            max: sorted[last],
        }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { median, min, max } = self;
        let decimals = if *median < 10.0 { 2 } else { 1 };
        write!(formatter, "{median:.decimals$} ({min:.decimals$} to {max:.decimals$})")
    }
}
