//! The models that ship inside the program.

/// A built-in model and the float network that it was quantized from.
#[derive(Clone, Copy, Debug)]
pub struct Builtin {
    /// Its name on the command line.
    pub name: &'static str,
    /// The `.sieve` file.
    pub sieve: &'static [u8],
    /// The `.onnx` file.
    pub onnx: &'static [u8],
}

/// Every built-in model.
pub const ALL: &[Builtin] = &[];

/// The built-in model of this name, in any letter case.
pub fn find(name: &str) -> Option<&'static Builtin> {
    ALL.iter().find(|model| model.name.eq_ignore_ascii_case(name))
}
