//! A firmware image in an emulator, whose standard input and output are the link.

use std::io::{ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, path, time::Duration};

use tempfile::NamedTempFile;

use super::boards::Machine;
use super::{Error, Link, Port, Rig};
use crate::partition::HEADER_BYTES;

pub(super) struct Emulator {
    // First, so that it stops before its files go.
    process: Process,
    command: Command,
    partition: NamedTempFile,
    messages: NamedTempFile,
    /// Where the plugin keeps its total, on a board that has one.
    cycles: Option<NamedTempFile>,
}

struct Process {
    child: Child,
    port: Port,
}

/// The folder in which `cross/build` installs images.
fn images() -> PathBuf {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    set("SKYSIEVE_IMAGES").unwrap_or_else(|| {
        let home = || env::home_dir().unwrap_or_default().join(".cache");
        let folder = concat!("skysieve/images-", env!("CARGO_PKG_VERSION"));
        set("XDG_CACHE_HOME").unwrap_or_else(home).join(folder)
    })
}

/// A path within one of QEMU's options, where a comma is written twice.
fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

impl Emulator {
    pub fn start(board: &'static str, machine: Machine, contents: &[u8]) -> Result<Self, Error> {
        let Machine { program, packages, options, system, partition_bytes, .. } = machine;
        if contents.len() > partition_bytes {
            let [needed, available] = [contents.len(), partition_bytes].map(|n| n - HEADER_BYTES);
            return Err(Error::Flash { needed, available });
        }
        let image = path::absolute(images().join(board))?;
        if !image.is_file() {
            return Err(Error::NoImage { board, path: image });
        }
        let (mut partition, messages) = (NamedTempFile::new()?, NamedTempFile::new()?);
        partition.write_all(contents)?;
        let plugin = image.with_file_name(format!("{board}-cycles.so"));
        let cycles = plugin.is_file().then(NamedTempFile::new).transpose()?;

        let mut command = Command::new(program);
        command.args(options).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(messages.reopen()?);
        if let Some(system) = system {
            let link = match system.semihosted {
                true => "-serial none -semihosting-config enable=on,target=native",
                false => "-chardev stdio,id=link,signal=off -serial chardev:link",
            };
            let file = escaped(partition.path());
            let address = system.partition_address;
            command.args("-display none -monitor none -nic none".split(' ')).args(link.split(' '));
            command.arg("-icount").arg(format!("shift={},align=off,sleep=off", system.shift));
            command.arg("-device").arg(format!("loader,file={file},addr={address},force-raw=on"));
            if let Some(total) = &cycles {
                command.arg("-plugin").arg(format!(
                    "file={},total={}",
                    escaped(&plugin),
                    escaped(total.path())
                ));
            }
            command.arg("-kernel").arg(image);
        } else {
            command.arg(image).arg(partition.path());
        }
        let process = Process::start(&mut command).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::NoEmulator { program, packages },
            _ => error.into(),
        })?;
        Ok(Self { process, command, partition, messages, cycles })
    }

    fn last_words(&self) -> Error {
        let messages = fs::read_to_string(self.messages.path()).unwrap_or_default();
        let mut lines = messages.lines().filter(|line| !line.contains("warning"));
        Error::Closed(lines.next().unwrap_or_default().to_owned())
    }
}

impl Process {
    fn start(command: &mut Command) -> std::io::Result<Self> {
        let mut child = command.spawn()?;
        let (from, to) =
            child.stdout.take().zip(child.stdin.take()).ok_or(ErrorKind::BrokenPipe)?;
        Ok(Self { child, port: Port::new(from, to) })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Link for Emulator {
    fn send(&mut self, frame: &[u8]) -> Result<(), Error> {
        self.process.port.send(frame).map_err(|_| self.last_words())
    }

    fn receive(&mut self, patience: Duration) -> Result<Option<Vec<u8>>, Error> {
        self.process.port.receive(patience).map_err(|_| self.last_words())
    }

    fn modelled_cycles(&self) -> Option<u64> {
        let total = fs::read(self.cycles.as_ref()?.path()).ok()?;
        Some(total.try_into().map_or(0, u64::from_le_bytes))
    }
}

impl Rig for Emulator {
    fn reset(&mut self) -> Result<(), Error> {
        self.process = Process::start(&mut self.command)?;
        Ok(())
    }

    /// The Linux image maps the file and sees the change at once; the others after a reset.
    fn overwrite(&mut self, partition: &[u8]) -> Result<(), Error> {
        self.partition.rewind()?;
        Ok(self.partition.write_all(partition)?)
    }
}
