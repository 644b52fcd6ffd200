//! A link's protocol with no socket, against peers that break it.

use super::super::frame::Frames;
use super::*;

/// All that one session has to say.
fn said(session: &mut Session) -> Vec<u8> {
    let mut bytes = Vec::new();
    session.write_to(&mut bytes).unwrap();
    bytes
}

fn hear(session: &mut Session, own: &Node, bytes: &[u8]) -> Result<bool, Breach> {
    session.read_from(bytes).unwrap();
    session.shake_hands(&own.cable.own)
}

#[test]
fn a_proof_serves_once_and_packets_wait_for_both_proofs() {
    let (target, sender) = (Node::new(0, SECRET), Node::new(1, SECRET));
    let mut answerer = Session::answering([1; 16]);
    let mut dialler = Session::dialling(target.id(), [2; 16]);
    dialler.send(&sender.blank_request(), |_| Filling::Done);
    assert!(said(&mut dialler).is_empty());
    let greeting = said(&mut answerer);
    assert_eq!(hear(&mut dialler, &sender, &greeting), Ok(false));
    let hello = said(&mut dialler);
    assert_eq!(hear(&mut answerer, &target, &hello), Ok(true));
    let verdict = said(&mut answerer);
    assert_eq!(hear(&mut dialler, &sender, &verdict), Ok(true));
    assert_eq!(said(&mut dialler).len(), frame::size(Request::WORDS, 0));

    assert_eq!(hear(&mut Session::answering([3; 16]), &target, &hello), Err(Breach::OtherSecret));
    let successor = Node::new(2, SECRET);
    assert_eq!(hear(&mut Session::answering([1; 16]), &successor, &hello), Err(Breach::OtherNode));
    let mut later = Session::dialling(target.id(), [4; 16]);
    assert_eq!(hear(&mut later, &sender, &greeting), Ok(false));
    assert_eq!(hear(&mut later, &sender, &verdict), Err(Breach::OtherSecret));
}

#[test]
fn a_diallers_own_proof_does_not_serve_as_the_answer() {
    let sender = Node::new(1, SECRET);
    let mut dialler = Session::dialling(NodeId::ZERO, [2; 16]);
    hear(&mut dialler, &sender, &said(&mut Session::answering([1; 16]))).unwrap();
    let hello = said(&mut dialler);
    let proof = hello.last_chunk::<32>().unwrap();
    assert_eq!(hear(&mut dialler, &sender, proof), Err(Breach::OtherSecret));
}

#[test]
fn a_caller_from_another_fabric_is_refused() {
    let (target, mut sender) = (Node::new(0, SECRET), Node::new(1, SECRET));
    sender.cable.own.place.fabric = [7; 8];
    let mut answerer = Session::answering([1; 16]);
    let mut dialler = Session::dialling(target.id(), [2; 16]);
    hear(&mut dialler, &sender, &said(&mut answerer)).unwrap();
    assert_eq!(hear(&mut answerer, &target, &said(&mut dialler)), Err(Breach::OtherNode));
}

#[test]
fn a_frame_in_place_of_a_proof_is_not_delivered() {
    let (mut answerer, mut echo) = (Session::answering([1; 16]), Echo::default());
    let request = framed(&[(&Request::decode([0; Request::WORDS]).encode(), 0)]);
    assert_eq!(deliver(&mut answerer, &request, &mut echo), Ok(Pause::NeedsInput));
    assert!(echo.requests.is_empty());
}

/// The dialling node, its end of a link, and the other end. Both have proved themselves.
fn open_link() -> (Node, Session, Session) {
    let (target, sender) = (Node::new(0, SECRET), Node::new(1, SECRET));
    let mut answerer = Session::answering([1; 16]);
    let mut dialler = Session::dialling(target.id(), [2; 16]);
    hear(&mut dialler, &sender, &said(&mut answerer)).unwrap();
    assert_eq!(hear(&mut answerer, &target, &said(&mut dialler)), Ok(true));
    assert_eq!(hear(&mut dialler, &sender, &said(&mut answerer)), Ok(true));
    (sender, dialler, answerer)
}

/// A link's first frames, each with a header and the size of its payload.
fn framed(contents: &[(&[u64], usize)]) -> Vec<u8> {
    let mut frames = Frames::default();
    for &(header, bytes) in contents {
        frames.payload_room(header.len(), bytes);
        frames.seal(header, bytes);
    }
    frames.buffer.bytes().to_vec()
}

fn deliver(session: &mut Session, mut bytes: &[u8], echo: &mut Echo) -> Result<Pause, Breach> {
    while session.read_from(&mut bytes).unwrap() > 0 {}
    session.deliver(echo).map(|(_, pause)| pause)
}

#[test]
fn a_request_in_another_nodes_name_is_discarded() {
    let ((sender, mut dialler, mut answerer), mut echo) = (open_link(), Echo::default());
    for source in [NodeId::wrapping(2), sender.id()] {
        dialler.send(&Request { source, ..sender.blank_request() }, |_| Filling::Done);
    }
    deliver(&mut answerer, &said(&mut dialler), &mut echo).unwrap();
    deliver(&mut dialler, &said(&mut answerer), &mut echo).unwrap();
    assert_eq!((echo.requests.len(), echo.responses.len()), (1, 1));
}

#[test]
fn a_frame_that_comes_twice_is_garbage() {
    let ((sender, _, mut answerer), mut echo) = (open_link(), Echo::default());
    let twice = framed(&[(&sender.blank_request().encode(), 0)]).repeat(2);
    assert_eq!(deliver(&mut answerer, &twice, &mut echo), Err(Breach::Garbage));
    assert_eq!(echo.requests.len(), 1);
}

#[test]
fn a_request_whose_payload_is_not_the_stated_size_is_a_breach() {
    let ((sender, _, mut answerer), mut echo) = (open_link(), Echo::default());
    let request = framed(&[(&sender.blank_request().encode(), 8)]);
    assert_eq!(deliver(&mut answerer, &request, &mut echo), Err(Breach::FrameSize));
    assert!(echo.requests.is_empty());
}

#[test]
fn a_response_that_is_unasked_for_or_of_the_wrong_size_is_a_breach() {
    for (asked, stated, carried, breach) in [
        (None, 0, 0, Breach::Garbage),
        (Some(8), 9, 9, Breach::FrameSize),
        (Some(8), 8, 7, Breach::FrameSize),
    ] {
        let ((sender, mut dialler, _), mut echo) = (open_link(), Echo::default());
        if let Some(message_bytes) = asked {
            dialler.send(&Request { message_bytes, ..sender.get(1) }, |_| Filling::Done);
        }
        let header = Response::encode(Some(&success(&sender.get(1), stated)));
        assert_eq!(deliver(&mut dialler, &framed(&[(&header, carried)]), &mut echo), Err(breach));
        assert!(echo.responses.is_empty());
    }
}

#[test]
fn reads_grow_with_a_stream_up_to_a_limit_and_shrink_when_it_ends() {
    let (_, _, mut answerer) = open_link();
    let frames = [(); 5].map(|()| answerer.read_from(io::repeat(0)).unwrap() / MAX_FRAME_BYTES);
    assert_eq!(frames, [2, 4, 8, 16, 16]);
    answerer.release_memory();
    assert_eq!(answerer.read_bytes(), 2 * MAX_FRAME_BYTES);
}

#[test]
fn a_peer_that_asks_and_never_reads_gets_one_window_of_responses() {
    let ((sender, _, mut answerer), mut echo) = (open_link(), Echo::default());
    let gets = framed(&[(&sender.get(1).encode()[..], 0); 20]);
    assert_eq!(deliver(&mut answerer, &gets, &mut echo), Ok(Pause::NeedsOutput));
    assert_eq!(echo.requests.len(), 16);
    said(&mut answerer);
    assert_eq!(deliver(&mut answerer, &[], &mut echo), Ok(Pause::NeedsInput));
    assert_eq!(echo.requests.len(), 20);
}

#[test]
fn a_response_outlasts_a_sweep_and_a_receiver_that_is_not_ready() {
    let ((sender, mut dialler, mut answerer), mut echo) = (open_link(), Echo::default());
    dialler.send(&sender.get(7), |_| Filling::Done);
    deliver(&mut answerer, &said(&mut dialler), &mut echo).unwrap();
    answerer.release_memory();
    echo.is_stalled = true;
    assert_eq!(deliver(&mut dialler, &said(&mut answerer), &mut echo), Ok(Pause::Later));
    dialler.release_memory();
    echo.is_stalled = false;
    assert_eq!(deliver(&mut dialler, &[], &mut echo), Ok(Pause::NeedsInput));
    assert!(echo.responses == [vec![7; frame::MAX_PAYLOAD_BYTES]]);
}
