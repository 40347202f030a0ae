//! Keywords and their values.

use std::fmt::Write;

use fitsio_pure::header::{Card, parse_header_blocks, serialize_header};
use fitsio_pure::value::Value;

use crate::{Error, Result};

/// Headers and data are padded to a multiple of this many bytes.
pub(super) const BLOCK: usize = 2880;

/// The keywords of one HDU. Lookups ignore letter case, and the first of a repeated keyword wins.
#[derive(Clone, Debug, Default)]
pub struct Header {
    cards: Vec<Card>,
}

/// A value to put in a header: text, a number or a truth value.
#[derive(Clone, Debug)]
pub struct HeaderValue(Value);

impl From<&str> for HeaderValue {
    /// FITS allows only printable ASCII, so other characters are written as escapes.
    fn from(text: &str) -> Self {
        let mut ascii = String::new();
        for letter in text.chars() {
            match letter {
                ' '..='~' => ascii.push(letter),
                _ => write!(ascii, "{}", letter.escape_default()).unwrap_or_default(),
            }
        }
        Self(Value::String(ascii))
    }
}

impl From<String> for HeaderValue {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<usize> for HeaderValue {
    fn from(number: usize) -> Self {
        Self(i64::try_from(number).map_or(Value::String(number.to_string()), Value::Integer))
    }
}

impl From<f64> for HeaderValue {
    fn from(number: f64) -> Self {
        Self(if number.is_finite() { Value::Float(number) } else { Value::Undefined })
    }
}

impl From<bool> for HeaderValue {
    fn from(truth: bool) -> Self {
        Self(Value::Logical(truth))
    }
}

impl Header {
    /// An empty header.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a keyword, in place of any earlier value. `comment` may be empty.
    ///
    /// # Panics
    /// If `keyword` is not one to eight capitals, digits, `-` or `_`.
    #[must_use]
    pub fn with(mut self, keyword: &str, value: impl Into<HeaderValue>, comment: &str) -> Self {
        let mut card = Card::new(keyword, value.into().0).expect("a valid FITS keyword");
        card.comment = Some(comment.replace(|letter| !matches!(letter, ' '..='~'), "?"))
            .filter(|comment| !comment.is_empty());
        self.set(card);
        self
    }

    /// Sets all the keywords of `other`.
    #[must_use]
    pub fn merged(mut self, other: &Self) -> Self {
        other.cards.iter().for_each(|card| self.set(card.clone()));
        self
    }

    /// A keyword's text without blanks around it, unless it is absent, blank or not text.
    pub fn text(&self, keyword: &str) -> Option<&str> {
        match self.value(keyword)? {
            Value::String(text) => Some(text.trim()).filter(|text| !text.is_empty()),
            _ => None,
        }
    }

    /// A keyword's number, even if its writer quoted it.
    pub fn number(&self, keyword: &str) -> Option<f64> {
        match self.value(keyword)? {
            Value::Integer(number) => Some(*number as f64),
            Value::Float(number) => Some(*number),
            _ => self.text(keyword)?.parse().ok(),
        }
    }

    /// A keyword's value, if it is a whole number that is not negative.
    pub fn count(&self, keyword: &str) -> Option<usize> {
        let number = self.number(keyword)?;
        (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
    }

    /// A keyword's truth value.
    pub fn flag(&self, keyword: &str) -> Option<bool> {
        match self.value(keyword)? {
            Value::Logical(truth) => Some(*truth),
            _ => None,
        }
    }

    /// The comment after a keyword's value.
    pub fn comment(&self, keyword: &str) -> Option<&str> {
        self.card(keyword)?.comment.as_deref()
    }

    /// Parses whole blocks that hold an `END` card.
    pub(super) fn parse(mut blocks: Vec<u8>) -> Result<Self> {
        // The parser slices text by bytes and can panic on anything but ASCII. Some writers put a
        // µ in a unit, in UTF-8 or Latin-1; it must not turn into another prefix.
        for at in 0..blocks.len() {
            blocks[at] = match blocks[at..] {
                [0xc2, 0xb5, ..] | [0xce, 0xbc, ..] | [0, ..] => b' ',
                [0xb5 | 0xbc, ..] => b'u',
                [printable @ b' '..=b'~', ..] => printable,
                _ => b'?',
            };
        }
        let mut cards = parse_header_blocks(&blocks).map_err(damaged)?;
        cards.retain(|card| card.value.is_some());
        Ok(Self { cards })
    }

    /// The header's blocks.
    pub(super) fn to_bytes(&self) -> Result<Vec<u8>> {
        let serialize = |header: &Self| {
            serialize_header(&header.cards).map_err(|e| Error::invalid(format!("header: {e}")))
        };
        let bytes = serialize(self)?;
        if !bytes.chunks(80).any(|card| card.starts_with(b"CONTINUE")) {
            return Ok(bytes);
        }
        serialize(&self.clone().with(
            "LONGSTRN",
            "OGIP 1.0",
            "long strings go on in CONTINUE cards",
        ))
    }

    /// A size that the standard requires.
    pub(super) fn required(&self, keyword: &str) -> Result<usize> {
        self.count(keyword).ok_or_else(|| damaged(format!("{keyword} is absent or not a count")))
    }

    fn set(&mut self, card: Card) {
        match self.cards.iter_mut().find(|known| known.keyword == card.keyword) {
            Some(known) => *known = card,
            None => self.cards.push(card),
        }
    }

    fn card(&self, keyword: &str) -> Option<&Card> {
        self.cards.iter().find(|card| card.keyword_str().eq_ignore_ascii_case(keyword))
    }

    fn value(&self, keyword: &str) -> Option<&Value> {
        self.card(keyword)?.value.as_ref()
    }
}

/// The refusal of a header that breaks the standard.
pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("has a damaged header ({cause}); copy or write the file again"))
}
