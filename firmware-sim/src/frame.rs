//! Frames on a byte stream: a zero, then COBS of a sequence number, a message and their CRC-32,
//! then a zero. Any damage costs the frames it touches and no others.

use heapless::Vec;
use postcard::ser_flavors::{Cobs, Slice, crc::CrcModifier};
use serde::{Deserialize, Serialize};

static CRC32: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);

/// The bytes that always hold a frame with this many `values`.
pub const fn frame_bytes(values: usize) -> usize {
    const OTHER_FIELDS: usize = 96;
    cobs::max_encoding_length(values * size_of::<f32>() + OTHER_FIELDS)
}

/// A message and its place in the conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame<M> {
    /// One more than that of the previous request. A reply carries its request's number.
    pub sequence: u32,
    /// A request or a reply.
    pub message: M,
}

impl<M: Serialize> Frame<M> {
    /// The bytes to send, or `None` if `buffer` is too short.
    pub fn encode<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        // The leading zero ends whatever noise came before.
        let (first, rest) = buffer.split_first_mut()?;
        *first = 0;
        let flavor = CrcModifier::new(Cobs::try_new(Slice::new(rest)).ok()?, CRC32.digest());
        let length = postcard::serialize_with_flavor(self, flavor).ok()?.len();
        buffer.get(..=length)
    }
}

/// A frame that was too long, failed its CRC or held no known message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadFrame;

/// Collects bytes into frames of at most `BYTES`.
#[derive(Debug, Default)]
pub struct Deframer<const BYTES: usize> {
    buffer: Vec<u8, BYTES>,
    /// Whether the buffer holds a frame that has been handed out.
    spent: bool,
}

impl<const BYTES: usize> Deframer<BYTES> {
    /// Takes bytes off `incoming` up to the end of a frame, and returns that frame if there is one.
    pub fn next<'s, M: Deserialize<'s>>(
        &'s mut self,
        incoming: &mut &[u8],
    ) -> Option<Result<Frame<M>, BadFrame>> {
        if core::mem::take(&mut self.spent) {
            self.buffer.clear();
        }
        loop {
            match *incoming.split_off_first()? {
                0 if self.buffer.is_empty() => {}
                0 => break,
                // What does not fit is dropped, and the frame then fails its CRC.
                byte => _ = self.buffer.push(byte),
            }
        }
        self.spent = true;
        Some(decode(&mut self.buffer).ok_or(BadFrame))
    }
}

fn decode<'b, M: Deserialize<'b>>(buffer: &'b mut [u8]) -> Option<Frame<M>> {
    let length = cobs::decode_in_place(buffer).ok()?;
    postcard::from_bytes_crc32(buffer.get(..length)?, CRC32.digest()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: Frame<(u8, u16)> = Frame { sequence: 300, message: (0, 7) };
    // The CRC of AC 02 00 07 is from zlib.
    const BYTES: [u8; 11] = [0, 3, 0xac, 2, 6, 7, 0x6c, 0x38, 0x19, 0xbb, 0];

    #[test]
    fn the_wire_format_is_pinned() {
        assert_eq!(FRAME.encode(&mut [0xff; 32]), Some(&BYTES[..]));
        assert_eq!(Deframer::<32>::default().next(&mut &BYTES[..]), Some(Ok(FRAME)));
    }

    #[test]
    fn a_flipped_bit_costs_its_own_frame_and_no_other() {
        for bit in 8..8 * BYTES.len() {
            let mut stream = [BYTES; 2];
            stream[0][bit / 8] ^= 1 << (bit % 8);
            let (mut deframer, mut incoming) = (Deframer::<32>::default(), stream.as_flattened());
            let mut last = None;
            while let Some(frame) = deframer.next::<(u8, u16)>(&mut incoming) {
                assert!(frame == Err(BadFrame) || frame == Ok(FRAME), "bit {bit}");
                last = Some(frame);
            }
            assert_eq!(last, Some(Ok(FRAME)), "bit {bit}");
        }
    }

    #[test]
    fn an_overlong_frame_is_bad() {
        assert_eq!(
            Deframer::<6>::default().next::<(u8, u16)>(&mut &BYTES[..]),
            Some(Err(BadFrame))
        );
    }
}
