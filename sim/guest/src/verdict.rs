//! Judges a run by what the guest printed, since QEMU's exit status says nothing of it.

use anyhow::{Result, ensure};

use crate::PROGRAMS;

/// How many tests passed. Every program must have passed some, and exited with success.
pub(crate) fn count_passed(console: &[String]) -> Result<usize> {
    let (mut lines, mut total) = (console.iter(), 0);
    for program in PROGRAMS {
        let (mut passed, prefix) = (0, format!("guest: {program} exited with "));
        let status = lines.find_map(|line| {
            passed += passed_in(line).unwrap_or(0);
            line.strip_prefix(&prefix)
        });
        ensure!(status.is_some(), "the guest stopped before {program} had finished");
        ensure!(status == Some("0"), "{program} failed in the guest");
        ensure!(passed > 0, "{program} ran no tests in the guest");
        total += passed;
    }
    Ok(total)
}

fn passed_in(line: &str) -> Option<usize> {
    line.strip_prefix("test result: ok. ")?.split_once(" passed")?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_complete_and_successful_run_passes() {
        let good = "test result: ok. 3 passed;\nguest: in_guest exited with 0\n\
                    test result: ok. 40 passed;\nguest: conformance exited with 0\n\
                    test result: ok. 4 passed;\nguest: strict exited with 0\n\
                    test result: ok. 2 passed;\nguest: tools exited with 0";
        let judge = |text: &str| count_passed(&text.lines().map(Into::into).collect::<Vec<_>>());
        assert_eq!(judge(good).unwrap(), 49);
        for (from, to) in [
            ("in_guest exited with 0", "in_guest exited with 101"),
            ("guest: conformance exited with 0", "Kernel panic"),
            ("40 passed", "0 passed"),
        ] {
            assert!(judge(&good.replace(from, to)).is_err(), "{to}");
        }
    }
}
