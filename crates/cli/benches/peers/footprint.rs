//! The targets for what an open NIC costs, which have no peer to be compared with.

use anyhow::Result;

use crate::huygens;

/// Each measure, the figure that it must stay under, and its unit.
const LIMITS: [(&str, f64, &str); 3] =
    [("open-time", 2.0, "ms"), ("open-memory", 2048.0, "KiB"), ("idle-cpu", 1.0, "%")];

/// Measures each, and returns whether all are under their limits.
pub(crate) fn print_verdicts() -> Result<bool> {
    let mut all_met = true;
    for (measure, limit, unit) in LIMITS {
        let median = huygens::run(measure, unit)?;
        let verdict = if median < limit { "met" } else { "missed" };
        println!("{measure}: {median:.2} {unit}, target under {limit} {unit}: {verdict}");
        all_met &= median < limit;
    }
    Ok(all_met)
}
