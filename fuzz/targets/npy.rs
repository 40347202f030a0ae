//! A NumPy `.npy` file: the header's text, a zero byte, and the data. The start is made right.
#![no_main]

#[allow(dead_code)]
#[path = "../../skysieve/src/npy/decode.rs"]
mod decode;

use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    let _ = decode::decode(bytes);
    let (text, data) =
        bytes.split_at(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    let length = (text.len() as u32 + 1).to_le_bytes();
    let _ = decode::decode(
        &[b"\x93NUMPY\x02\x00", &length[..], text, b"\n", data.get(1..).unwrap_or_default()]
            .concat(),
    );
});
