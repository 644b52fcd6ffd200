//! Medians, and how far to trust them. Nothing here assumes a distribution.

/// The chance that a 95% interval may leave on each side.
const TAIL: f64 = 0.025;

/// At least one figure, in ascending order.
pub(crate) struct Sample(Vec<f64>);

impl Sample {
    /// Panics if there are no figures.
    pub(crate) fn of(figures: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = figures.into_iter().collect();
        assert!(!sorted.is_empty(), "a sample needs a figure");
        sorted.sort_by(f64::total_cmp);
        Self(sorted)
    }

    pub(crate) fn median(&self) -> f64 {
        let [low, high] = self.without_outer((self.0.len() - 1) / 2);
        low.midpoint(high)
    }

    /// The ends of the middle half.
    pub(crate) fn quartiles(&self) -> [f64; 2] {
        self.without_outer(self.0.len() / 4)
    }

    /// Two figures between which the true median lies with a confidence of at least 95%. Under six
    /// figures there are none.
    ///
    /// Each figure falls below the true median as a fair coin falls heads. So leaving out `k` at one
    /// end loses the median as often as there are at most `k` heads.
    pub(crate) fn interval(&self) -> Option<[f64; 2]> {
        let count = self.0.len() as u32;
        // In logarithms, since 2 to the power of a large count does not fit.
        let (mut exactly, mut at_most) = (-f64::from(count) * 2_f64.ln(), 0.0);
        let unlikely = (0..count).take_while(|&heads| {
            at_most += exactly.exp();
            exactly += (f64::from(count - heads) / f64::from(heads + 1)).ln();
            at_most <= TAIL
        });
        unlikely.last().map(|heads| self.without_outer(heads as usize))
    }

    /// The lowest and highest that are left without `count` at each end.
    fn without_outer(&self, count: usize) -> [f64; 2] {
        [self.0[count], self.0[self.0.len() - 1 - count]]
    }
}
