//! Runs [`huygens_sim_fuzz::responses`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| huygens_sim_fuzz::responses(data));
