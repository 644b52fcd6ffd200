//! `huygens crashtest`: cuts the power under a log protocol, on the seeded cluster.

use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use huygens::Platform;
use huygens_sim_testkit::crashtest::{CrashTest, Protocol, Verdict};
use serde_json::json;

use crate::input::bad_input;
use crate::{Common, output};

const PLATFORMS: [(&str, Platform); 3] =
    [("steered", Platform::Steered), ("cached", Platform::Cached), ("file", Platform::File)];
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// How the writer commits
    #[arg(long, value_name = "P", default_value = "pipelined", value_parser = protocols())]
    protocol: Protocol,
    /// How the server's memory becomes persistent
    #[arg(long, value_name = "P", default_value = "cached", value_parser = one_of(PLATFORMS))]
    platform: Platform,
    /// How many seeds to run
    #[arg(long, value_name = "N", default_value_t = 1000)]
    seeds: u64,
    /// The first seed
    #[arg(long, value_name = "FIRST", default_value_t = 0)]
    seed: u64,
    /// PCIe virtual channels. With 2, a read waits behind no write [default: each seed picks]
    #[arg(long, value_name = "N", value_parser = one_of([("1", false), ("2", true)]))]
    channels: Option<bool>,
    /// Whether the host lets relaxed writes pass each other [default: each seed picks]
    #[arg(long, value_name = "STATE", value_parser = one_of([("on", true), ("off", false)]))]
    relaxed_ordering: Option<bool>,
}

fn protocols() -> impl TypedValueParser<Value = Protocol> {
    one_of(Protocol::ALL.iter().map(|&protocol| (protocol.name(), protocol)))
}

fn one_of<T: Copy + Send + Sync + 'static>(
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let choices: Vec<_> = choices.into_iter().collect();
    PossibleValuesParser::new(choices.iter().map(|&(name, _)| name)).try_map(move |given| {
        let choice = choices.iter().find(|&&(name, _)| name == given);
        choice.map(|&(_, value)| value).ok_or("that is not one of the choices")
    })
}

#[derive(Debug, Default)]
struct Totals {
    violations: u64,
    records_acknowledged: u64,
    cuts_mid_chain: u64,
    first_failure: Option<(u64, Verdict)>,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let &Arguments { protocol, platform, seeds, seed: first, channels, relaxed_ordering } =
        arguments;
    let last = seeds.checked_sub(1).and_then(|more| first.checked_add(more)).ok_or_else(|| {
        bad_input!("--seeds must be at least 1, and the last seed must fit in 64 bits")
    })?;
    let mut test = CrashTest::new(protocol, platform);
    (test.two_channels, test.relaxed_ordering) = (channels, relaxed_ordering);
    let start = Instant::now();
    let Totals { violations, records_acknowledged, cuts_mid_chain, first_failure } =
        run_seeds(test, first, last)?;
    let seconds = start.elapsed().as_secs_f64();

    let first_failing_seed = first_failure.as_ref().map(|&(seed, _)| seed);
    let violation = first_failure.as_ref().and_then(|(_, verdict)| verdict.violation.as_ref());
    if let Some((seed, verdict)) = &first_failure {
        output::note(format_args!("the timeline of seed {seed}:\n{}", verdict.timeline));
    }
    let printed = output::result(
        common,
        || {
            json!({
                "protocol": protocol.name(), "platform": platform.to_string(), "seeds": seeds,
                "violations": violations, "first_failing_seed": first_failing_seed,
                "first_violation": violation, "records_acknowledged": records_acknowledged,
                "cuts_mid_chain": cuts_mid_chain, "seconds": seconds,
            })
        },
        || {
            [format!(
                "{protocol} on {platform}: {violations} violations in {seeds} seeds, with \
                 {records_acknowledged} records acknowledged and {cuts_mid_chain} cuts in mid-chain ({seconds:.2} s)"
            )]
        },
    );
    if let (Some(seed), Some(violation)) = (first_failing_seed, violation) {
        bail!("with seed {seed}, {violation}; to repeat just that, give --seed {seed} --seeds 1");
    }
    printed
}

fn run_seeds(test: CrashTest, first: u64, last: u64) -> anyhow::Result<Totals> {
    let (mut totals, mut reported) = (Totals::default(), Instant::now());
    for seed in first..=last {
        let verdict = test.run(seed).map_err(|error| anyhow!("cannot run seed {seed}: {error}"))?;
        totals.records_acknowledged += verdict.records_acknowledged;
        totals.cuts_mid_chain += verdict.cuts_mid_chain;
        if verdict.violation.is_some() {
            totals.violations += 1;
            totals.first_failure.get_or_insert((seed, verdict));
        }
        if reported.elapsed() >= PROGRESS_EVERY {
            reported = Instant::now();
            let (done, all, violations) = (seed - first + 1, last - first + 1, totals.violations);
            output::note(format_args!("{done} of {all} seeds, {violations} violations"));
        }
    }
    Ok(totals)
}
