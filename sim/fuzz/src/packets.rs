//! A TCP cable's bytes into a link, and the packets that it accepts into a NIC.

use std::sync::LazyLock;

use huygens_bus::{Route, VolatileSlice};
use huygens_cassini::NodeId;
use huygens_sim_fabric::shared_memory::FabricId;
use huygens_sim_fabric::tcp::{Breach, Identity, Session, Settings};
use huygens_sim_fabric::{Cables, Filling, Receiver, Reception, Request, Response};

use crate::scene::{SAMPLES, SENDER, TARGET, Target};
use crate::script::Script;

/// The length, its check and the body's check, which start a frame.
const PREFIX_BYTES: usize = 12;

/// Only a cable can make a route. Nothing ever dials this one.
static ROUTE: LazyLock<Route> = LazyLock::new(|| {
    let fabric = FabricId::named(format!("fuzz-{}", std::process::id()).as_bytes());
    let mut cables = Cables::join(fabric, TARGET).unwrap();
    cables.listen(&Settings::default()).unwrap();
    cables.route()
});

/// Damages a link's handshake, requests and responses. Most frames get new checksums, so that the
/// damage reaches the NIC, which must not write where the sender has no right to.
pub fn packets(data: &[u8]) {
    let (target, mut script) = (Target::new(), Script(data));
    while !script.is_over() {
        let _ = run_link(&target, &mut script);
    }
    target.run(8);
    target.assert_guarded_region_is_untouched();
}

fn run_link(target: &Target, script: &mut Script<'_>) -> Result<(), Breach> {
    let mut dialler = End::new(SENDER, Session::dialling(TARGET, [1; 16]));
    let mut answerer = End::new(TARGET, Session::answering([2; 16]));
    let (mut nic, damaged_message) = (Forward(target), script.byte());
    for message in 0..3 {
        let (from, to) = if message == 1 {
            (&mut dialler, &mut answerer)
        } else {
            (&mut answerer, &mut dialler)
        };
        let mut bytes = from.said();
        if damaged_message == !message {
            script.damage(&mut bytes);
        }
        to.hear(&bytes, &mut nic)?;
    }
    for number in 0.. {
        if script.is_over() {
            break;
        }
        let (request, payload) = script.pick(&SAMPLES);
        dialler.session.send(request, |room| {
            room.copy_from(payload);
            Filling::Done
        });
        answerer.hear(&damaged(dialler.said(), number, script), &mut nic)?;
        let mut response = answerer.said();
        if script.below(8) == 7 {
            response = damaged(response, number, script);
        }
        dialler.hear(&response, &mut nic)?;
        target.run(3);
    }
    Ok(())
}

fn damaged(mut frame: Vec<u8>, number: u32, script: &mut Script<'_>) -> Vec<u8> {
    if script.byte() == u8::MAX || frame.len() < PREFIX_BYTES {
        script.damage(&mut frame);
        return frame;
    }
    // A payload's bytes mean little, so the damage goes to the header.
    let mut body = frame.split_off(PREFIX_BYTES);
    let rest = body.split_off(body.len().min(80));
    script.damage(&mut body);
    body.extend(rest);
    let length = body.len() as u32;
    let check = crc32c::crc32c([length, number].map(u32::to_le_bytes).as_flattened());
    [[length, check, crc32c::crc32c(&body)].map(u32::to_le_bytes).as_flattened(), &body].concat()
}

struct End {
    identity: Identity,
    session: Session,
}

impl End {
    fn new(node: NodeId, session: Session) -> Self {
        Self { identity: Identity::new(node, &ROUTE, None).unwrap(), session }
    }

    fn said(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.session.write_to(&mut bytes).unwrap();
        bytes
    }

    fn hear(&mut self, mut bytes: &[u8], nic: &mut Forward<'_>) -> Result<(), Breach> {
        while self.session.read_from(&mut bytes).unwrap() > 0 {
            self.session.shake_hands(&self.identity)?;
            self.session.deliver(nic)?;
        }
        Ok(())
    }
}

/// Passes requests on to the target's NIC.
struct Forward<'target>(&'target Target);

impl Receiver for Forward<'_> {
    fn request(
        &mut self,
        request: &Request,
        payload: VolatileSlice<'_>,
        _: VolatileSlice<'_>,
    ) -> Reception<Option<Response>> {
        let mut bytes = vec![0; payload.len()];
        payload.copy_to(&mut bytes);
        self.0.fabric.inject(TARGET, request, &bytes);
        Reception::Done(None)
    }

    fn response(
        &mut self,
        _: NodeId,
        response: &Response,
        payload: VolatileSlice<'_>,
    ) -> Reception<()> {
        assert_eq!(payload.len(), usize::from(response.payload_bytes));
        Reception::Done(())
    }
}
