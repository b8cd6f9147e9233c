//! Encodes and decodes SPDY/3.1 frames. It does no I/O.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};

use super::dictionary::DICTIONARY;

const HEAD: usize = 8;
const CONTROL_V3: u16 = 0x8003;
const FIN: u8 = 0x01;
const ID_MASK: u32 = 0x7fff_ffff;

const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const PING: u16 = 6;
const GOAWAY: u16 = 7;
const HEADERS: u16 = 8;

/// Bounds a control frame, and a header block once inflated. Kubernetes' own are under 200 bytes.
pub(super) const MAX_CONTROL: usize = 16 << 10;
/// Bounds the data in one frame that is written, and in one piece that is read.
pub(super) const MAX_DATA: usize = 256 << 10;

pub type Headers = Vec<(String, String)>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame {
    /// A long frame is decoded in pieces as it arrives, with `fin` on the last only.
    Data {
        stream: u32,
        data: Bytes,
        fin: bool,
    },
    SynStream {
        stream: u32,
        headers: Headers,
        fin: bool,
    },
    SynReply {
        stream: u32,
    },
    Reset {
        stream: u32,
        status: u32,
    },
    Ping {
        id: u32,
    },
    GoAway {
        last_stream: u32,
    },
}

/// After one of these the connection is beyond use.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("SPDY version {0} is not supported")]
    Version(u16),
    #[error("a SPDY control frame or header block is over {MAX_CONTROL} bytes")]
    TooLarge,
    #[error("a SPDY control frame is cut short")]
    Truncated,
    #[error("SPDY header compression failed: {0}")]
    Compression(String),
}

impl From<bytes::TryGetError> for ProtocolError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Truncated
    }
}

fn compression(error: impl ToString) -> ProtocolError {
    ProtocolError::Compression(error.to_string())
}

struct UnreadData {
    stream: u32,
    length: usize,
    fin: bool,
}

pub struct Decoder {
    inflater: Decompress,
    unread: Option<UnreadData>,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { inflater: Decompress::new(true), unread: None }
    }
}

impl Decoder {
    /// Takes the next frame off the front of `input`, or none if more bytes are needed. Frames that mean nothing to
    /// Kubernetes are skipped.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, ProtocolError> {
        while self.unread.is_none() {
            let Some(mut head) = input.get(..HEAD) else { return Ok(None) };
            let (first, second) = (head.get_u32(), head.get_u32());
            let fin = (second >> 24) as u8 & FIN != 0;
            let length = (second & 0x00ff_ffff) as usize;
            if first <= ID_MASK {
                input.advance(HEAD);
                self.unread = Some(UnreadData { stream: first, length, fin });
                break;
            }
            let version = (first >> 16) as u16;
            if version != CONTROL_V3 {
                return Err(ProtocolError::Version(version & 0x7fff));
            }
            if length > MAX_CONTROL {
                return Err(ProtocolError::TooLarge);
            }
            if input.len() < HEAD + length {
                return Ok(None);
            }
            if let Some(frame) = self.control(first as u16, fin, &input.split_to(HEAD + length)[HEAD..])? {
                return Ok(Some(frame));
            }
        }
        Ok(self.data(input))
    }

    fn data(&mut self, input: &mut BytesMut) -> Option<Frame> {
        let unread = self.unread.as_mut().filter(|unread| unread.length == 0 || !input.is_empty())?;
        let data = input.split_to(unread.length.min(input.len()).min(MAX_DATA)).freeze();
        unread.length -= data.len();
        let frame = Frame::Data { stream: unread.stream, data, fin: unread.fin && unread.length == 0 };
        self.unread.take_if(|unread| unread.length == 0);
        Some(frame)
    }

    fn control(&mut self, kind: u16, fin: bool, mut body: &[u8]) -> Result<Option<Frame>, ProtocolError> {
        Ok(Some(match kind {
            SYN_STREAM => {
                let stream = body.try_get_u32()? & ID_MASK;
                // The associated stream, priority and slot come first.
                let block = body.get(6..).ok_or(ProtocolError::Truncated)?;
                Frame::SynStream { stream, headers: self.headers(block)?, fin }
            }
            // These blocks are of no use, but later ones refer back to them.
            SYN_REPLY | HEADERS => {
                let stream = body.try_get_u32()? & ID_MASK;
                self.headers(body)?;
                match kind {
                    SYN_REPLY => Frame::SynReply { stream },
                    _ => Frame::Data { stream, data: Bytes::new(), fin },
                }
            }
            RST_STREAM => Frame::Reset { stream: body.try_get_u32()? & ID_MASK, status: body.try_get_u32()? },
            PING => Frame::Ping { id: body.try_get_u32()? },
            GOAWAY => Frame::GoAway { last_stream: body.try_get_u32()? & ID_MASK },
            _ => return Ok(None),
        }))
    }

    fn headers(&mut self, block: &[u8]) -> Result<Headers, ProtocolError> {
        let plain = self.inflate(block)?;
        let mut rest = plain.as_slice();
        let count = rest.try_get_u32()?;
        let mut text = || -> Result<String, ProtocolError> {
            let length = rest.try_get_u32()? as usize;
            let bytes = rest.split_off(..length).ok_or(ProtocolError::Truncated)?;
            Ok(String::from_utf8_lossy(bytes).into_owned())
        };
        (0..count).map(|_| Ok((text()?, text()?))).collect()
    }

    fn inflate(&mut self, mut block: &[u8]) -> Result<Vec<u8>, ProtocolError> {
        let mut plain = Vec::with_capacity(MAX_CONTROL + 1);
        while !block.is_empty() {
            let before = self.inflater.total_in();
            let result = self.inflater.decompress_vec(block, &mut plain, FlushDecompress::Sync);
            let used = (self.inflater.total_in() - before) as usize;
            block = block.get(used..).unwrap_or_default();
            match result {
                Err(error) if error.needs_dictionary().is_some() => {
                    self.inflater.set_dictionary(&DICTIONARY).map_err(compression)?;
                }
                Err(error) => return Err(compression(error)),
                Ok(_) if plain.len() > MAX_CONTROL => return Err(ProtocolError::TooLarge),
                Ok(_) if used == 0 => return Err(compression("bytes follow the end of the stream")),
                Ok(_) => {}
            }
        }
        Ok(plain)
    }
}

pub struct Encoder {
    deflater: Compress,
}

impl Encoder {
    pub fn new() -> Result<Self, ProtocolError> {
        let mut deflater = Compress::new(Compression::default(), true);
        deflater.set_dictionary(&DICTIONARY).map_err(compression)?;
        Ok(Self { deflater })
    }

    pub fn encode(&mut self, frame: &Frame, output: &mut Vec<u8>) -> Result<(), ProtocolError> {
        let words = |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<u8>>();
        let (kind, fin, body) = match frame {
            Frame::Data { stream, data, fin } => {
                let mut rest = &data[..];
                loop {
                    let (piece, later) = rest.split_at(rest.len().min(MAX_DATA));
                    put_frame(output, *stream, *fin && later.is_empty(), piece);
                    if later.is_empty() {
                        return Ok(());
                    }
                    rest = later;
                }
            }
            Frame::SynStream { stream, headers, fin } => {
                (SYN_STREAM, *fin, [words(&[*stream, 0]), vec![0, 0], self.deflate(headers)?].concat())
            }
            Frame::SynReply { stream } => (SYN_REPLY, false, [words(&[*stream]), self.deflate(&[])?].concat()),
            Frame::Reset { stream, status } => (RST_STREAM, false, words(&[*stream, *status])),
            Frame::Ping { id } => (PING, false, words(&[*id])),
            Frame::GoAway { last_stream } => (GOAWAY, false, words(&[*last_stream, 0])),
        };
        put_frame(output, u32::from(CONTROL_V3) << 16 | u32::from(kind), fin, &body);
        Ok(())
    }

    fn deflate(&mut self, headers: &[(String, String)]) -> Result<Vec<u8>, ProtocolError> {
        let mut plain = Vec::new();
        plain.put_u32(headers.len() as u32);
        for text in headers.iter().flat_map(|(name, value)| [name, value]) {
            plain.put_u32(text.len() as u32);
            plain.put_slice(text.as_bytes());
        }
        // Room for input that does not compress, so that one call is enough.
        let mut block = Vec::with_capacity(plain.len() * 2 + 64);
        self.deflater.compress_vec(&plain, &mut block, FlushCompress::Sync).map_err(compression)?;
        Ok(block)
    }
}

fn put_frame(output: &mut Vec<u8>, first_word: u32, fin: bool, body: &[u8]) {
    output.put_u32(first_word);
    output.put_u32(u32::from(fin) << 24 | body.len() as u32);
    output.extend_from_slice(body);
}
