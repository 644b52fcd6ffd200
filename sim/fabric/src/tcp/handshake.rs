//! How the two ends of a link prove that they know the secret, without sending it.
//!
//! 1. The end that answers sends the protocol's name and version, and a random challenge.
//! 2. The end that dialled says who it is and whom it wants, adds a challenge of its own, and
//!    sends an HMAC-SHA-256 of all that was said.
//! 3. The end that answers checks that, and sends another HMAC of the same.
//!
//! The dialler goes first, so a stranger who connects gets nothing to guess the secret from. With
//! no secret the key is empty, and the exchange only makes sure that the right NICs have met.

use hmac::{Hmac, KeyInit, Mac};
use huygens_bus::Route;
use huygens_cassini::NodeId;
use sha2::Sha256;

use super::buffer::Buffer;
use super::place::Place;
use super::{Breach, Secret};

/// Its last byte changes whenever the handshake or the frames do.
const PROTOCOL: [u8; 8] = *b"HUYGENS\x01";
const CHALLENGE_BYTES: usize = 16;
const PROOF_BYTES: usize = 32;
const GREETING_BYTES: usize = PROTOCOL.len() + CHALLENGE_BYTES;
/// A greeting, two node ids, and a route after its length.
const HELLO_BYTES: usize = GREETING_BYTES + 8 + 1 + Route::MAX_BYTES;

/// Random bytes that are used once.
pub type Challenge = [u8; CHALLENGE_BYTES];

/// Who a NIC is on a TCP cable.
#[derive(Debug)]
pub struct Identity {
    pub(super) node: NodeId,
    pub(super) place: Place,
    pub(super) secret: Option<Secret>,
}

impl Identity {
    /// The identity of `node`, if `route` is one that a TCP cable gave.
    pub fn new(node: NodeId, route: &Route, secret: Option<Secret>) -> Option<Self> {
        Some(Self { node, place: Place::from_route(route)?, secret })
    }

    /// `role` keeps one end's proof from serving as the other's.
    fn proof(&self, role: u8, greeting: &[u8], hello: &[u8]) -> Hmac<Sha256> {
        let key = self.secret.as_ref().map_or(&[][..], Secret::as_bytes);
        let hash = Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
        hash.chain_update([role]).chain_update(greeting).chain_update(hello)
    }
}

const DIALLER: u8 = b'D';
const ANSWERER: u8 = b'A';

/// The NIC at the other end, once it has proved itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Caller {
    pub(super) node: NodeId,
    /// Where it listens. Only a dialler says.
    pub(super) place: Option<Place>,
}

/// What one end is waiting for.
#[derive(Debug)]
pub(super) enum Handshake {
    Greeting { wanted: NodeId, challenge: Challenge },
    Hello { greeting: Vec<u8> },
    Verdict { wanted: NodeId, greeting: Vec<u8>, hello: Vec<u8> },
}

impl Handshake {
    pub(super) fn answering(challenge: Challenge, output: &mut Buffer) -> Self {
        let greeting = [&PROTOCOL[..], &challenge].concat();
        output.push(&greeting);
        Self::Hello { greeting }
    }

    /// Takes the peer's next message from `input`, if all of it is there, and answers it.
    pub(super) fn advance(
        &mut self,
        own: &Identity,
        input: &mut Buffer,
        output: &mut Buffer,
    ) -> Result<Option<Caller>, Breach> {
        let is_alien = input.bytes().iter().zip(PROTOCOL).any(|(&got, wanted)| got != wanted);
        match self {
            Self::Greeting { .. } | Self::Hello { .. } if is_alien => Err(Breach::OtherProtocol),
            Self::Greeting { wanted, challenge } => {
                let Some(greeting) = input.take::<GREETING_BYTES>() else { return Ok(None) };
                let hello = hello(own, *wanted, challenge);
                output.push(&hello);
                output.push(&own.proof(DIALLER, &greeting, &hello).finalize().into_bytes());
                *self = Self::Verdict { wanted: *wanted, greeting: greeting.into(), hello };
                Ok(None)
            }
            Self::Hello { greeting } => {
                let Some(message) = input.take::<{ HELLO_BYTES + PROOF_BYTES }>() else {
                    return Ok(None);
                };
                let (hello, proof) = message.split_at(HELLO_BYTES);
                if own.proof(DIALLER, greeting, hello).verify_slice(proof).is_err() {
                    // No proof, so that the dialler can tell this from a link that broke.
                    output.push(&[0; PROOF_BYTES]);
                    return Err(Breach::OtherSecret);
                }
                let caller = read_hello(own, hello).ok_or(Breach::OtherNode)?;
                output.push(&own.proof(ANSWERER, greeting, hello).finalize().into_bytes());
                Ok(Some(caller))
            }
            Self::Verdict { wanted, greeting, hello } => {
                let Some(proof) = input.take::<PROOF_BYTES>() else { return Ok(None) };
                let verdict = own.proof(ANSWERER, greeting, hello).verify_slice(&proof);
                verdict.map_err(|_| Breach::OtherSecret)?;
                Ok(Some(Caller { node: *wanted, place: None }))
            }
        }
    }
}

fn hello(own: &Identity, wanted: NodeId, challenge: &Challenge) -> Vec<u8> {
    let route = own.place.route();
    let [from, to] = [own.node, wanted].map(|node| node.get().to_le_bytes());
    let length = [route.as_bytes().len() as u8];
    let mut hello = [&PROTOCOL[..], challenge, &from, &to, &length, route.as_bytes()].concat();
    hello.resize(HELLO_BYTES, 0);
    hello
}

/// The sender of `hello`, if it is meant for us. A port can pass from one NIC to another.
fn read_hello(own: &Identity, hello: &[u8]) -> Option<Caller> {
    let (from, rest) = hello[GREETING_BYTES..].split_first_chunk()?;
    let (to, rest) = rest.split_first_chunk()?;
    let (&length, route) = rest.split_first()?;
    let place = Place::from_route(&Route::new(route.get(..length.into())?)?)?;
    let node = NodeId::new(u32::from_le_bytes(*from)).filter(|node| node.is_unicast())?;
    let is_for_us = u32::from_le_bytes(*to) == own.node.get() && place.fabric == own.place.fabric;
    is_for_us.then_some(Caller { node, place: Some(place) })
}
