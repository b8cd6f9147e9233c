use bytes::{Bytes, BytesMut};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::codec::{MAX_CONTROL, MAX_DATA};
use super::*;

fn encode(frames: &[Frame]) -> Vec<u8> {
    let (mut encoder, mut wire) = (Encoder::new().unwrap(), Vec::new());
    for frame in frames {
        encoder.encode(frame, &mut wire).unwrap();
    }
    wire
}

fn decode(wire: &[u8], read_size: usize) -> Result<Vec<Frame>, ProtocolError> {
    let (mut decoder, mut buffer, mut frames) = (Decoder::default(), BytesMut::new(), Vec::new());
    for read in wire.chunks(read_size) {
        buffer.extend_from_slice(read);
        while let Some(frame) = decoder.decode(&mut buffer)? {
            frames.push(frame);
        }
        assert!(buffer.len() < MAX_CONTROL + 8, "the decoder holds on to {} bytes", buffer.len());
    }
    Ok(frames)
}

/// Joins pieces of data, whose boundaries mean nothing.
fn joined(frames: Vec<Frame>) -> Vec<Frame> {
    let mut result: Vec<Frame> = Vec::new();
    for frame in frames {
        match (result.last_mut(), frame) {
            (Some(Frame::Data { stream, data, fin }), Frame::Data { stream: next, data: more, fin: last })
                if *stream == next && !*fin =>
            {
                (*data, *fin) = ([&data[..], &more].concat().into(), last);
            }
            (_, frame) => result.push(frame),
        }
    }
    result
}

fn frame() -> impl Strategy<Value = Frame> {
    let id = || 1..0x7fff_ffff_u32;
    prop_oneof![
        (1..4_u32, vec(any::<u8>(), 0..80), any::<bool>()).prop_map(|(stream, data, fin)| Frame::Data {
            stream,
            data: data.into(),
            fin
        }),
        (id(), vec((any::<String>(), any::<String>()), 0..3), any::<bool>())
            .prop_map(|(stream, headers, fin)| Frame::SynStream { stream, headers, fin }),
        id().prop_map(|stream| Frame::SynReply { stream }),
        (id(), any::<u32>()).prop_map(|(stream, status)| Frame::Reset { stream, status }),
        any::<u32>().prop_map(|id| Frame::Ping { id }),
        id().prop_map(|last_stream| Frame::GoAway { last_stream }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(31), failure_persistence: None, ..Default::default() })]

    #[test]
    fn frames_survive_any_division_into_reads(frames in vec(frame(), 0..12), read_size in 1..200_usize) {
        prop_assert_eq!(joined(decode(&encode(&frames), read_size).unwrap()), joined(frames));
    }

    #[test]
    fn damaged_input_decodes_alike_however_it_is_divided(
        frames in vec(frame(), 1..8),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..6),
        read_size in 1..40_usize,
    ) {
        let mut wire = encode(&frames);
        for (place, byte) in damage {
            *place.get_mut(&mut wire) = byte;
        }
        prop_assert_eq!(decode(&wire, read_size).map(joined), decode(&wire, wire.len()).map(joined));
    }
}

#[test]
fn long_data_is_read_in_bounded_pieces() {
    let whole = Frame::Data { stream: 1, data: Bytes::from(vec![7; MAX_DATA * 2 + 1]), fin: true };
    let pieces = decode(&encode(std::slice::from_ref(&whole)), usize::MAX).unwrap();
    assert_eq!((pieces.len(), joined(pieces)), (3, vec![whole]));
}

#[test]
fn a_header_block_that_inflates_past_the_limit_is_refused() {
    let wire = encode(&[Frame::SynStream { stream: 1, headers: vec![("a".into(), "b".repeat(1 << 20))], fin: false }]);
    assert!(wire.len() < MAX_CONTROL);
    assert_eq!(decode(&wire, 512), Err(ProtocolError::TooLarge));
}

#[test]
fn a_long_control_frame_is_refused_from_its_head() {
    assert_eq!(decode(&[0x80, 3, 0, 1, 0, 0xff, 0xff, 0xff], 8), Err(ProtocolError::TooLarge));
}

#[test]
fn window_updates_are_skipped() {
    let wire = [&[0x80, 3, 0, 9, 0, 0, 0, 8, 0, 0, 0, 1, 0, 0, 1, 0][..], &encode(&[Frame::Ping { id: 5 }])].concat();
    assert_eq!(decode(&wire, 64).unwrap(), [Frame::Ping { id: 5 }]);
}
