//! The keys of a simulator's file that make its fabric and its NIC fail.

use std::ops::Range;
use std::time::Duration;

use huygens_cassini::NodeId;
use huygens_config::{BadValue, Error, Table, value};
use huygens_sim_attach::Faults;

/// Packets that take longer could never be answered in time.
const LONGEST_DELAY: Duration = Duration::from_secs(1);

pub(crate) fn take(table: &mut Table<'_>) -> Result<Faults, Error> {
    let mut faults = Faults::none()
        .loss(table.take("loss", share)?.unwrap_or_default())
        .reordering(table.take("reordering", share)?.unwrap_or_default())
        .duplication(table.take("duplication", share)?.unwrap_or_default())
        .delay(table.take("delay", delay)?.unwrap_or_default());
    if let Some((down, period)) = table.take("flap", flap)? {
        faults = faults.flap(period, down);
    }
    let (during, side) = (table.take("partition", span)?, table.take_list("partition_side", node)?);
    if during.is_some() || !side.is_empty() {
        faults = faults.partition(&side, during.unwrap_or(Duration::ZERO..Duration::MAX));
    }
    if let Some(during) = table.take("overflow", span)? {
        faults = faults.overflow(during);
    }
    if let Some(time) = table.take("vanish_after", value::duration)? {
        faults = faults.vanish_after(time);
    }
    if let Some(time) = table.take("reset_after", value::duration)? {
        faults = faults.reset_after(time);
    }
    Ok(faults)
}

pub(crate) fn seed(text: &str) -> Result<u64, BadValue> {
    let digits = text.trim().to_ascii_lowercase().replace('_', "");
    let (radix, digits) = digits.strip_prefix("0x").map_or((10, &*digits), |hex| (16, hex));
    u64::from_str_radix(digits, radix)
        .map_err(|_| BadValue::new(text, "a seed; write a whole number such as 7"))
}

fn share(text: &str) -> Result<f64, BadValue> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |rest| (rest, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or_else(|| {
        BadValue::new(text, "a share; write one from 0 to 1, such as 0.05, or one such as \"5%\"")
    })
}

fn delay(text: &str) -> Result<Duration, BadValue> {
    let delay = value::duration(text).ok().filter(|&delay| delay <= LONGEST_DELAY);
    delay.ok_or_else(|| BadValue::new(text, "a delay; write one of up to 1s, such as \"50us\""))
}

fn flap(text: &str) -> Result<(Duration, Duration), BadValue> {
    two_times(text, "every").ok_or_else(|| {
        BadValue::new(text, "a time down in a longer period; write one such as \"50ms every 1s\"")
    })
}

fn span(text: &str) -> Result<Range<Duration>, BadValue> {
    let span = two_times(text, "to").map(|(start, end)| start..end);
    span.ok_or_else(|| {
        BadValue::new(text, "a start and a later end; write one such as \"2s to 5s\"")
    })
}

/// A time, `word`, and a longer time.
fn two_times(text: &str, word: &str) -> Option<(Duration, Duration)> {
    let lowercase = text.to_lowercase();
    let (first, second) = lowercase.split_once(word)?;
    let times = (value::duration(first).ok()?, value::duration(second).ok()?);
    (times.0 < times.1).then_some(times)
}

fn node(text: &str) -> Result<NodeId, BadValue> {
    let id = seed(text).ok().and_then(|number| NodeId::new(number.try_into().ok()?));
    id.ok_or_else(|| BadValue::new(text, "a node id; write a whole number below 0x100000"))
}

#[cfg(test)]
mod tests {
    use huygens_config::File;

    use super::*;

    fn read(text: &str) -> Result<Faults, String> {
        let file = File::new("a.toml", text);
        let faults = file.table().and_then(|mut table| {
            let faults = take(&mut table)?;
            table.finish().map(|()| faults)
        });
        faults.map_err(|error| error.to_string())
    }

    #[test]
    fn every_key_sets_its_own_fault() {
        let ms = Duration::from_millis;
        let text = r#"
            loss = "1 %"
            reordering = 0.25
            duplication = 5e-1
            delay = "2ms"
            flap = "50 ms EVERY 1s"
            partition = "2s to 5s"
            partition_side = [1, 0x20]
            overflow = "0 to 1"
            vanish_after = "1min"
            reset_after = 30
        "#;
        let expected = (Faults::none().loss(0.01).reordering(0.25).duplication(0.5).delay(ms(2)))
            .flap(ms(1000), ms(50))
            .partition(&[1, 32].map(NodeId::wrapping), ms(2000)..ms(5000))
            .overflow(ms(0)..ms(1000))
            .vanish_after(ms(60_000))
            .reset_after(ms(30_000));
        assert_eq!(read(text), Ok(expected));
        assert_eq!(read(""), Ok(Faults::none()));
    }

    #[test]
    fn a_bad_value_is_refused_with_an_example() {
        for (line, advice) in [
            ("loss = 5", "\"5%\""),
            ("loss = nan", "from 0 to 1"),
            ("duplication = -0.1", "from 0 to 1"),
            ("delay = 50", "up to 1s"),
            ("flap = \"1s every 1s\"", "50ms every 1s"),
            ("partition = \"5s to 2s\"", "2s to 5s"),
            ("overflow = true", "2s to 5s"),
            ("partition_side = [0x100000]", "node id"),
            ("reorder = 0.1", "the nearest is reordering"),
        ] {
            let message = read(line).unwrap_err();
            assert!(
                message.starts_with("a.toml, line 1: ") && message.contains(advice),
                "{message}"
            );
        }
    }
}
