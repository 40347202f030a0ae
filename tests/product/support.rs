//! Runs the command in a scratch folder.
#![allow(dead_code)]

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

/// A scratch folder that commands run in, so that tests can use bare file names.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// The names of everything in the folder, hidden files included, sorted.
    pub fn names(&self) -> Vec<String> {
        let entries = self.0.path().read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_skysieve"));
        command.args(args).current_dir(self.0.path());
        command
    }

    pub fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
        self.command(args).output().unwrap()
    }

    /// Runs with `--json`, expects success, and returns the object.
    #[track_caller]
    pub fn json(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Value {
        let output = self.command(args).arg("--json").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// Expects exit code 1, a message with all of `words`, and no new file.
    #[track_caller]
    pub fn refuses(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>, words: &[&str]) {
        let before = self.names();
        let output = self.run(args);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{message}");
        assert!(words.iter().all(|word| message.contains(word)), "{words:?} not in: {message}");
        assert_eq!(self.names(), before, "a refusal left files behind");
    }

    /// Runs a script with the Python that has healpy, and returns what it prints.
    #[track_caller]
    pub fn python(&self, script: &str) -> String {
        let mut python = Command::new(required("SKYSIEVE_PYTHON"));
        let output = python.args(["-c", script]).current_dir(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

/// A path inside the folder of public test data.
pub fn data(relative: &str) -> String {
    format!("{}/{relative}", required("SKYSIEVE_DATA"))
}

/// An environment variable that an ignored test needs.
pub fn required(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("set {variable} to run this test"))
}
