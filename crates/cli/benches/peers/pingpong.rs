//! libfabric's own `fi_pingpong`. Its server listens on every address, so the caller must be in a
//! network namespace that has only loopback.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::child::{Child, TIME_LIMIT};
use crate::pair::cores;
use crate::software::{Provider, Software, untuned};

/// How `/proc/net/tcp` shows that the server listens on its control port, 47592.
const LISTENING: &str = ":B9E8 00000000:0000 0A";

/// The microseconds of one transfer, which is half a round trip.
pub(crate) fn microseconds(provider: Provider, bytes: u32, software: &Software) -> Result<f64> {
    // The program times them all, the first with its connecting too.
    let iterations = if bytes < 4096 { 100_000 } else { 1000 };
    let output = run(provider, &format!("-S {bytes} -I {iterations}"), software)?;
    // The column of microseconds has too few digits.
    let megabytes_per_second =
        output.lines().last().and_then(|row| row.split_whitespace().nth(5)?.parse::<f64>().ok());
    let rate = megabytes_per_second.with_context(|| format!("fi_pingpong printed {output:?}"))?;
    Ok(f64::from(bytes) / rate)
}

/// A short run that checks the data. The timed ones cannot: the program fills and compares byte by
/// byte, which takes far longer than any of the providers, and would make them all look alike.
pub(crate) fn check(provider: Provider, bytes: u32, software: &Software) -> Result<()> {
    run(provider, &format!("-S {bytes} -I 20 -c"), software).map(drop)
}

fn run(provider: Provider, options: &str, software: &Software) -> Result<String> {
    let start = |name: &str, core: usize, address: Option<&str>| {
        let mut command = untuned("taskset");
        command.args(["-c", &core.to_string(), "fi_pingpong", "-e", "rdm", "-p", provider.name()]);
        command.args(options.split(' ')).args(address);
        provider.select(command.env("LD_LIBRARY_PATH", software.libraries()))?;
        Child::spawn(format!("fi_pingpong's {name}"), command)
    };
    let [first, second] = cores()?;
    let (server, deadline) = (start("server", second, None)?, Instant::now() + TIME_LIMIT);
    while !fs::read_to_string("/proc/net/tcp")?.contains(LISTENING) {
        ensure!(server.is_running()?, "fi_pingpong did not start; `just bench` installs it");
        ensure!(Instant::now() < deadline, "fi_pingpong did not listen in {TIME_LIMIT:?}");
        thread::sleep(Duration::from_millis(2));
    }
    let output = start("client", first, Some("127.0.0.1"))?.finish()?;
    server.finish().map(|_| output)
}
