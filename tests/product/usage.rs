//! Conventions that all commands share.

use crate::support::Scratch;

#[test]
fn wrong_usage_exits_with_2_and_help_with_0() {
    let scratch = Scratch::new();
    assert_eq!(scratch.run(["sieve"]).status.code(), Some(2));
    assert_eq!(scratch.run(["completions", "bash", "--threads", "0"]).status.code(), Some(2));
    assert_eq!(scratch.run(["--help"]).status.code(), Some(0));
}

#[test]
fn completions_know_the_shared_options() {
    let script = Scratch::new().json(["completions", "bash"]);
    assert!(script["script"].as_str().unwrap().contains("--threads"));
}
