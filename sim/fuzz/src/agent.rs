//! Requests and replies into the agent.

use huygens_cassini::Chip;
use huygens_sim_fabric::RequestKind;

use crate::scene::{RawSender, SAMPLES, Target, unplug};
use crate::script::Script;

/// Sends an agent the messages and writes of real chains, damaged and in any order. It must not
/// write where it has no right to.
pub fn agent(data: &[u8]) {
    // The first sample is a plain put, and what goes to other portals is the agent's.
    let plain = SAMPLES[0].0.destination;
    let samples = SAMPLES
        .iter()
        .filter(|(request, _)| request.kind == RequestKind::Put && request.destination != plain);
    let (samples, mut script): (Vec<_>, _) = (samples.collect(), Script(data));
    let target = Target::new();
    let mut sender = RawSender::new(&target, Chip::Cassini1);
    while !script.is_over() {
        let (request, payload) = *script.pick(&samples);
        let mut payload = payload.clone();
        script.damage(&mut payload);
        sender.memory.memory().bytes(0, payload.len()).unwrap().copy_from(&payload);
        let put = sender.put_like(request).with_request_len(payload.len() as u32);
        let _ = sender.transmit.push_dma(put);
        sender.transmit.launch();
        target.run(6);
        sender.discard_events();
    }
    target.assert_guarded_region_is_untouched();
    unplug(sender.bus());
}
