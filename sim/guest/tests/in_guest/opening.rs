//! Opens that must fail, and say why.

use huygens_sim_guest::{CARD_VARIABLE, OTHER_DEVICE_VARIABLE};

use crate::card::{CARD, in_child, open};

#[test]
#[ignore = "needs the guest"]
fn a_second_opener_is_told_who_holds_the_card() {
    let (domain, holder) = (&CARD.domain, format!("process {} (in_guest)", std::process::id()));
    let refusal = || open(CARD_VARIABLE).unwrap_err().to_string();
    let message = refusal();
    println!("{message}");
    assert!(message.contains(&format!("held by this {holder}")), "{message}");
    in_child(|| assert!(refusal().contains(&format!("held by {holder}"))));
    assert!(domain.telemetry().is_ok(), "the holder is not disturbed");
}

#[test]
#[ignore = "needs the guest"]
fn a_device_with_other_ids_is_refused() {
    let message = open(OTHER_DEVICE_VARIABLE).unwrap_err().to_string();
    println!("{message}");
    assert!(message.contains("is 1234:11e8, not a Cassini"), "{message}");
}
