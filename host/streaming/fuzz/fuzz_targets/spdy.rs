//! The decoder must never panic or hoard input, and must not care how its input is divided into reads.

#![no_main]

#[path = "../../src/spdy/codec.rs"]
mod codec;
#[path = "../../src/spdy/dictionary.rs"]
mod dictionary;

use bytes::BytesMut;
use codec::{Decoder, Encoder, Frame, MAX_CONTROL, ProtocolError};

/// Each data frame becomes one entry for each byte and one for its end, since the pieces' boundaries mean nothing.
fn decode(wire: &[u8], read_size: usize) -> (Vec<Frame>, Option<ProtocolError>) {
    let (mut decoder, mut buffer, mut frames) = (Decoder::default(), BytesMut::new(), Vec::new());
    for read in wire.chunks(read_size) {
        buffer.extend_from_slice(read);
        loop {
            match decoder.decode(&mut buffer) {
                Ok(Some(Frame::Data { stream, data, fin })) => {
                    frames.extend((0..data.len()).map(|at| Frame::Data {
                        stream,
                        data: data.slice(at..=at),
                        fin: false,
                    }));
                    frames.extend(fin.then(|| Frame::Data { stream, data: data.slice(..0), fin }));
                }
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(error) => return (frames, Some(error)),
            }
        }
        assert!(buffer.len() < MAX_CONTROL + 8);
    }
    (frames, None)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [read_size, opened, rest @ ..] = input else { return };
    // Starting after a sound frame gets the fuzzer past zlib's checksum of the dictionary.
    let mut wire = Vec::new();
    if opened % 2 == 1 {
        let first = Frame::SynStream { stream: 1, headers: vec![("streamtype".into(), "error".into())], fin: false };
        Encoder::new().and_then(|mut encoder| encoder.encode(&first, &mut wire)).expect("a sound frame encodes");
    }
    wire.extend_from_slice(rest);
    assert_eq!(decode(&wire, usize::from(*read_size) + 1), decode(&wire, usize::MAX));
});
