//! Options as Python spells them: `--cut-latitude 15` is `cut_latitude=15`, a switch such as
//! `--purify-b` is `purify_b=True`, and `--no-pixel-window` is `pixel_window=False`.

use clap::{Arg, Command, CommandFactory};

/// An option's keyword, and for a switch the value that stands for giving it.
pub fn keyword(option: &Arg) -> Option<(String, Option<bool>)> {
    let long = option.get_long()?;
    let takes_values = option.get_num_args().map(|count| count.takes_values());
    let (name, switch) = match long.strip_prefix("no-") {
        _ if takes_values.unwrap_or(option.get_action().takes_values()) => (long, None),
        Some(opposite) => (opposite, Some(false)),
        None => (long, Some(true)),
    };
    Some((name.replace('-', "_"), switch))
}

/// A message with each option in backticks respelt as its keyword. All other text stays as it is.
pub fn respell(message: &str) -> String {
    let mut spans = message.split("`--");
    let mut respelt = String::from(spans.next().unwrap_or_default());
    for span in spans {
        match span.split_once('`').and_then(|(typed, rest)| Some((as_keyword(typed)?, rest))) {
            Some((keyword, rest)) => respelt += &format!("`{keyword}`{rest}"),
            None => respelt += &format!("`--{span}"),
        }
    }
    respelt
}

/// `typed` is an option without its dashes, and perhaps a value.
fn as_keyword(typed: &str) -> Option<String> {
    let (long, value) = typed.split_once(' ').unwrap_or((typed, ""));
    let literal = |text: &str| match text.parse::<f64>() {
        Ok(_) => text.to_owned(),
        Err(_) => format!("{text:?}"),
    };
    let (name, switch) = keyword(find(&super::Cli::command(), long)?)?;
    let value = match (switch, value.split_once('=')) {
        (Some(true), _) => "True".into(),
        (Some(false), _) => "False".into(),
        (None, _) if value.is_empty() => String::new(),
        (None, Some((key, value))) => format!("{{{key:?}: {}}}", literal(value)),
        (None, None) => literal(value),
    };
    Some(format!("{name}={value}"))
}

fn find<'a>(command: &'a Command, long: &str) -> Option<&'a Arg> {
    let own = command.get_arguments().find(|option| option.get_long() == Some(long));
    own.or_else(|| command.get_subcommands().find_map(|command| find(command, long)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_become_keywords_and_other_text_stays() {
        for (message, expected) in [
            ("give `--beam`, or `--beam 0`", "give `beam=`, or `beam=0`"),
            ("`--ordering ring` `--beam K=53`", r#"`ordering="ring"` `beam={"K": 53}`"#),
            ("`--trust-inputs` `--no-pixel-window`", "`trust_inputs=True` `pixel_window=False`"),
            ("a --beam `--b.fits: `--features wgpu`", "a --beam `--b.fits: `--features wgpu`"),
        ] {
            assert_eq!(respell(message), expected);
        }
    }
}
