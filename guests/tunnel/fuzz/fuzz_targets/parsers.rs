//! No parser may panic, each must read back what it would write, and frames must not depend on how a stream is divided.

#![no_main]

use std::collections::VecDeque;

use davit_tunnel::frame::Decoder;
use davit_tunnel::relay::message::Message;
use davit_tunnel::{Hello, Ticket, packet};

/// The frames, and whether the stream then broke the limit.
fn decode(wire: &[u8], read_size: usize) -> (Vec<Vec<u8>>, bool) {
    let (mut decoder, mut frames) = (Decoder::new(packet::MTU), Vec::new());
    for read in wire.chunks(read_size) {
        decoder.extend(read);
        loop {
            match decoder.has_frame() {
                Ok(true) => frames.push(decoder.take().expect("a frame was found").to_vec()),
                Ok(false) => break,
                Err(_) => return (frames, true),
            }
        }
    }
    (frames, false)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [read_size, wire @ ..] = input else { return };
    let decoded = decode(wire, usize::from(*read_size) + 1);
    assert_eq!(decoded, decode(wire, usize::MAX));
    for frame in decoded.0 {
        assert!(frame.len() <= packet::MTU);
        if let Some(source) = packet::source(&frame) {
            assert!(source.octets() == frame[12..16] && packet::destination(&frame).is_some());
        }
        if let Some(message) = Message::parse(&frame) {
            let mut again = VecDeque::new();
            message.encode(&mut again);
            assert_eq!(again.make_contiguous()[2..], frame);
        }
    }
    if let Some(bytes) = wire.first_chunk() {
        assert_eq!(Hello::from_bytes(*bytes).to_bytes(), *bytes);
    }
    // A sound beginning gets the fuzzer past the keys.
    let (text, key) = (String::from_utf8_lossy(wire), "ab".repeat(32));
    for text in [text.to_string(), format!("davit-ticket-1 a:1 {key} 10.0.0.2 {key} {text}")] {
        if let Ok(ticket) = text.parse::<Ticket>() {
            assert!(ticket.encode().parse::<Ticket>().is_ok_and(|again| again == ticket));
        }
    }
});
