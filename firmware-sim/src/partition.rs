//! The model's place in flash: the file's length in four little-endian bytes, then the file.

/// The bytes before the file.
pub const HEADER_BYTES: usize = 4;

/// What to write to a board's model partition.
#[cfg(feature = "host")]
pub fn image(file: &[u8]) -> Vec<u8> {
    [&(file.len() as u32).to_le_bytes(), file].concat()
}

/// The file in a partition; empty if the partition is erased or its length is damaged.
pub fn file(partition: &[u8]) -> &[u8] {
    let stored = partition.split_first_chunk::<HEADER_BYTES>();
    let file = stored.and_then(|(length, rest)| rest.get(..u32::from_le_bytes(*length) as usize));
    file.unwrap_or_default()
}

/// The checksum with which a model file ends. It serves as the model's name on the link.
pub fn checksum(file: &[u8]) -> u32 {
    file.last_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes))
}
