//! Frames on a byte stream: a zero, then COBS of a sequence number, a message and their CRC-32,
//! then a zero. Any damage costs the frames it touches and no others.
//!
//! COBS is done here a run of bytes at a time. The `cobs` crate, to which a test holds it, spends
//! more instructions on a pixel's bytes than a small network does on the pixel.

use core::ffi::CStr;

use serde::{Deserialize, Serialize};

use crate::checksum::crc32;

/// The most bytes that follow one COBS code. A run of this length stands for no zero.
const LONGEST_RUN: usize = 254;

/// The bytes that always hold a frame with this many `values`.
pub const fn frame_bytes(values: usize) -> usize {
    const OTHER_FIELDS: usize = 96;
    let plain = values * size_of::<f32>() + OTHER_FIELDS;
    plain + growth(plain)
}

/// The most that encoding adds to this many bytes: the COBS codes and the two zeros.
const fn growth(bytes: usize) -> usize {
    bytes / LONGEST_RUN + 3
}

/// The bytes before the first zero. The standard library searches a word at a time.
fn before_zero(bytes: &[u8]) -> usize {
    CStr::from_bytes_until_nul(bytes).map_or(bytes.len(), CStr::count_bytes)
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
        // The plain bytes start far enough in that their encoding never overtakes them.
        let mut from = growth(buffer.len());
        let plain = postcard::to_slice(self, buffer.get_mut(from..)?).ok()?;
        let (check, end) = (crc32(plain), from + plain.len() + size_of::<u32>());
        *buffer.get_mut(..end)?.last_chunk_mut()? = check.to_le_bytes();

        // The leading zero ends whatever noise came before.
        buffer[0] = 0;
        let mut to = 1;
        while from <= end {
            let run = before_zero(&buffer[from..end.min(from + LONGEST_RUN)]);
            buffer[to] = run as u8 + 1;
            buffer.copy_within(from..from + run, to + 1);
            to += run + 1;
            from += run + usize::from(run < LONGEST_RUN);
        }
        buffer[to] = 0;
        Some(&buffer[..=to])
    }
}

/// Why a frame is of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadFrame {
    /// It was too long, or failed its CRC.
    Damaged,
    /// It is intact, but holds no known message.
    Unknown,
}

/// Collects bytes into frames of at most `BYTES`, and undoes their COBS on the way.
#[derive(Debug)]
pub struct Deframer<const BYTES: usize> {
    buffer: [u8; BYTES],
    /// The bytes decoded so far. A frame that outgrows the buffer starts it again, and fails its CRC.
    length: usize,
    /// The latest COBS code, less one; `None` between frames.
    run: Option<usize>,
    /// The bytes of that run that are still to come.
    due: usize,
}

impl<const BYTES: usize> Default for Deframer<BYTES> {
    // A call would put a second copy of the buffer on the stack.
    #[inline(always)]
    fn default() -> Self {
        Self { buffer: [0; BYTES], length: 0, run: None, due: 0 }
    }
}

impl<const BYTES: usize> Deframer<BYTES> {
    /// Takes bytes off `incoming` up to the end of a frame, and returns that frame if there is one.
    pub fn next<'s, M: Deserialize<'s>>(
        &'s mut self,
        incoming: &mut &[u8],
    ) -> Option<Result<Frame<M>, BadFrame>> {
        self.decode(incoming)?;
        let (length, due) = (core::mem::take(&mut self.length), core::mem::take(&mut self.due));
        let intact = self.buffer[..length]
            .split_last_chunk()
            .filter(|(plain, check)| due == 0 && crc32(plain) == u32::from_le_bytes(**check));
        Some(intact.ok_or(BadFrame::Damaged).and_then(
            |(plain, _)| match postcard::take_from_bytes(plain) {
                Ok((frame, [])) => Ok(frame),
                _ => Err(BadFrame::Unknown),
            },
        ))
    }

    /// Decodes `incoming` up to the zero that ends a frame; `None` if it runs out first.
    fn decode(&mut self, incoming: &mut &[u8]) -> Option<()> {
        loop {
            let data = &incoming[..self.due.min(incoming.len())];
            let copied = copy_before_zero(data, &mut self.buffer[self.length..]);
            (self.length, self.due, *incoming) =
                (self.length + copied, self.due - copied, &incoming[copied..]);
            match *incoming.split_off_first()? {
                0 if self.run.take().is_some() => return Some(()),
                0 => {}
                _ if self.length == BYTES => self.length = 0,
                code => {
                    self.due = usize::from(code) - 1;
                    if self.run.replace(self.due).is_some_and(|run| run < LONGEST_RUN) {
                        self.buffer[self.length] = 0;
                        self.length += 1;
                    }
                }
            }
        }
    }
}

/// Copies bytes until one is zero or either side ends, and counts them.
fn copy_before_zero(from: &[u8], to: &mut [u8]) -> usize {
    // Taking one from each byte sets a top bit that was clear only if some byte is zero.
    let has_zero = |word: u32| word.wrapping_sub(0x0101_0101) & !word & 0x8080_8080 != 0;
    let mut copied = 0;
    for (from, to) in from.as_chunks::<8>().0.iter().zip(to.as_chunks_mut().0) {
        let [low, high]: [u32; 2] = bytemuck::cast(*from);
        if has_zero(low) || has_zero(high) {
            break;
        }
        (*to, copied) = (*from, copied + from.len());
    }
    let rest = from[copied..].iter().take_while(|&&byte| byte != 0).zip(&mut to[copied..]);
    copied + rest.map(|(from, to)| *to = *from).count()
}

#[cfg(all(test, feature = "host"))]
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
    fn it_is_cobs_for_runs_of_any_length_in_pieces_of_any_size() {
        for length in 0..800 {
            let zero_every = [1, 7, 254, 255, 256, 1000][length % 6];
            let message: Vec<u8> = (1..=length).map(|at| u8::from(at % zero_every != 0)).collect();
            let frame = Frame { sequence: 1, message: &message[..] };
            let mut plain = postcard::to_extend(&frame, Vec::new()).unwrap();
            plain.extend(crc32(&plain).to_le_bytes());

            let mut ours = frame.encode(&mut [0xff; 820]).unwrap()[1..].to_vec();
            let decoded = cobs::decode_in_place(&mut ours).unwrap();
            assert_eq!(ours[..decoded], plain);

            let mut theirs = vec![0; 821];
            let encoded = cobs::encode(&plain, &mut theirs);
            let mut deframer = Deframer::<820>::default();
            for mut piece in theirs[..encoded].chunks(1 + length % 300) {
                assert_eq!(deframer.next::<&[u8]>(&mut piece), None);
            }
            assert_eq!(deframer.next(&mut &[0][..]), Some(Ok(frame)));
        }
    }

    #[test]
    fn a_flipped_bit_costs_its_own_frame_and_no_other() {
        for bit in 8..8 * BYTES.len() {
            let mut stream = [BYTES; 2];
            stream[0][bit / 8] ^= 1 << (bit % 8);
            let (mut deframer, mut incoming) = (Deframer::<32>::default(), stream.as_flattened());
            let mut last = None;
            while let Some(frame) = deframer.next::<(u8, u16)>(&mut incoming) {
                assert!(frame == Err(BadFrame::Damaged) || frame == Ok(FRAME), "bit {bit}");
                last = Some(frame);
            }
            assert_eq!(last, Some(Ok(FRAME)), "bit {bit}");
        }
    }

    #[test]
    fn an_overlong_frame_is_damaged_and_a_longer_message_unknown() {
        let overlong = Deframer::<6>::default().next::<(u8, u16)>(&mut &BYTES[..]);
        assert_eq!(overlong, Some(Err(BadFrame::Damaged)));
        let longer = Deframer::<32>::default().next::<u8>(&mut &BYTES[..]);
        assert_eq!(longer, Some(Err(BadFrame::Unknown)));
    }
}
