//! Responses into a NIC that has requests under way.

use std::collections::BTreeSet;
use std::time::Duration;

use huygens_cassini::{PortalList, ReturnCode};
use huygens_sim_fabric::switch::Header;
use huygens_sim_fabric::{PacketTag, Request, Response};

use crate::scene::{Initiator, OPERATIONS, SENDER, TARGET, Target};
use crate::script::Script;

/// Requests older than this many are no longer answered.
const REMEMBERED_REQUESTS: usize = 16;

/// Answers an initiator's requests wrongly, twice or late, ahead of their real target. A get must
/// stay within its slice, and every operation must complete exactly once.
pub fn responses(data: &[u8]) {
    let (target, mut script) = (Target::new(), Script(data));
    let mut initiator = Initiator::new(&target, |bus| bus);
    target.fabric.set_burst_packets(*script.pick(&[1, 16]));
    target.fabric.start_trace();
    let (mut under_way, mut requests) = (BTreeSet::new(), Vec::new());
    while !script.is_over() {
        match script.below(8) {
            // Only the NIC's own operations: a forged success would leave a chain with no reply.
            0 | 1 => {
                under_way.extend(initiator.post(script.below(2) * OPERATIONS + script.below(5)));
            }
            2 => target.fabric.set_hesitation(TARGET, *script.pick(&[100, 0])),
            3 => target.run(4),
            _ if requests.is_empty() => {}
            _ => {
                let response = forged(script.pick(&requests), &mut script);
                target.fabric.inject_response(TARGET, SENDER, &response);
            }
        }
        while let Some(completion) = initiator.endpoint.poll().unwrap() {
            assert!(under_way.remove(&completion.id), "{completion:?} was not under way");
        }
        let trace = target.fabric.take_trace().into_iter();
        requests.extend(trace.filter_map(|crossing| match crossing.header {
            Header::Request(request) if crossing.from == SENDER => Some(request),
            _ => None,
        }));
        requests.drain(..requests.len().saturating_sub(REMEMBERED_REQUESTS));
    }
    target.fabric.set_hesitation(TARGET, 0);
    while !under_way.is_empty() {
        let completion = initiator.endpoint.wait(Duration::from_secs(1)).unwrap();
        let completion = completion.unwrap_or_else(|| panic!("{under_way:?} never completed"));
        assert!(under_way.remove(&completion.id), "{completion:?} was not under way");
    }
    initiator.assert_no_get_overran();
}

/// The right answer to `request`, with up to three fields changed.
fn forged(request: &Request, script: &mut Script<'_>) -> Response {
    let mut fields = [
        request.tag.into_bits().into(),
        ReturnCode::OK.0.into(),
        0,
        request.covered_bytes() as u64,
        request.reply_bytes() as u64,
    ];
    script.damage_words(&mut fields);
    let [tag, code, list, accepted_bytes, payload_bytes] = fields;
    Response {
        tag: PacketTag::from_bits(tag as u32),
        code: ReturnCode(code as u8 % 64),
        list: PortalList(list as u8 % 4),
        accepted_bytes: accepted_bytes as u16,
        payload_bytes: payload_bytes as u16,
    }
}
