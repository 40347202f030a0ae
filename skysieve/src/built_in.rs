//! The models that come with Skysieve. Each is what `skysieve train NAME -o DIR` makes.

/// A model inside the program.
#[derive(Clone, Copy, Debug)]
pub struct BuiltIn {
    /// The name that commands take in place of a file.
    pub name: &'static str,
    /// The engine's model.
    pub sieve: &'static [u8],
    /// The float network that it was quantized from.
    pub onnx: &'static [u8],
}

// The crate's `models` is a link to the workspace's folder, which `cargo package` follows.
macro_rules! models {
    ($($name:literal),* $(,)?) => {
        &[$(BuiltIn {
            name: $name,
            sieve: include_bytes!(concat!("../models/", $name, ".sieve")),
            onnx: include_bytes!(concat!("../models/", $name, ".onnx")),
        }),*]
    };
}

/// Every built-in model.
pub const MODELS: &[BuiltIn] = models![];

/// The built-in model of this name, in any letter case.
pub fn find(name: &str) -> Option<&'static BuiltIn> {
    MODELS.iter().find(|model| model.name.eq_ignore_ascii_case(name))
}

/// Their names, as a list for messages.
pub fn names() -> String {
    MODELS.iter().map(|model| model.name).collect::<Vec<_>>().join(", ")
}
