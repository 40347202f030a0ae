//! Serial ports, as pseudo-terminals that each test makes for itself.

use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use engine::Digest;
use firmware_sim::DEFAULT_BAUD;
use firmware_sim::frame::Frame;
use firmware_sim::host::{Device, Error, Event, Link, Session, Sim};
use firmware_sim::message::{Refusal, Reply, Request, VERSION};
use serialport::{SerialPort, TTYPort};

use crate::kit::vector;

/// The far end of a new port, the near end, which keeps it alive, and the near end's path.
fn port() -> (TTYPort, TTYPort, String) {
    let (mut far, near) = TTYPort::pair().unwrap();
    far.set_timeout(Duration::from_millis(20)).unwrap();
    let path = near.name().unwrap();
    (far, near, path)
}

/// Has `answer` reply to whatever comes, until `stop`. Returns all that came.
fn attend(
    mut far: TTYPort,
    stop: &AtomicBool,
    mut answer: impl FnMut(&[u8]) -> Vec<u8>,
) -> Vec<u8> {
    let (mut heard, mut buffer) = (Vec::new(), [0; 8192]);
    while !stop.load(Relaxed) {
        if let Ok(count) = far.read(&mut buffer) {
            heard.extend(&buffer[..count]);
            far.set_timeout(Duration::from_secs(60)).unwrap();
            far.write_all(&answer(&buffer[..count])).unwrap();
            far.set_timeout(Duration::from_millis(20)).unwrap();
        }
    }
    heard
}

fn relay(mut board: Sim) -> impl FnMut(&[u8]) -> Vec<u8> {
    move |bytes| {
        board.send(bytes).unwrap();
        std::iter::from_fn(|| board.receive(Duration::ZERO).unwrap()).flatten().collect()
    }
}

fn session(path: &str, file: &[u8]) -> Result<Session, Error> {
    Session::new(Box::new(Device::open(path, DEFAULT_BAUD)?), file)
}

#[test]
fn a_port_that_cannot_be_opened_is_named_absent_busy_or_no_port() {
    let (folder, (_far, _near, path)) = (tempfile::tempdir().unwrap(), port());
    let open = |path: &str| Device::open(path, DEFAULT_BAUD);
    let file = folder.path().join("ttyACM0");
    assert!(matches!(open(file.to_str().unwrap()), Err(Error::Absent)));
    fs::write(&file, "notes").unwrap();
    assert!(matches!(open(file.to_str().unwrap()), Err(Error::NotSerial { .. })));
    assert_eq!(fs::read(&file).unwrap(), b"notes");
    let _first = open(&path).unwrap();
    assert!(matches!(open(&path), Err(Error::Busy)));
}

#[test]
fn a_device_that_is_not_the_firmware_is_diagnosed_and_gets_one_frame() {
    type Case = (fn(&[u8]) -> Vec<u8>, fn(&Error) -> bool);
    let cases: [Case; 5] = [
        (|_| Vec::new(), |error| matches!(error, Error::Mute)),
        (
            |_| vec![0x80, 0xf8, 0, 0x78, 0xfe, 0x1e, 0, 0xe6],
            |error| matches!(error, Error::Garbled(_)),
        ),
        (
            |_| b"MicroPython\r\n>>> ".to_vec(),
            |error| error.to_string().contains("\"MicroPython\\r\\n>>>\""),
        ),
        (<[u8]>::to_vec, |error| matches!(error, Error::Foreign(_))),
        (
            |_| {
                Frame { sequence: 1, message: Reply::Refused(Refusal::Version(1)) }
                    .encode(&mut [0; 32])
                    .unwrap()
                    .to_vec()
            },
            |error| matches!(error, Error::Refused(Refusal::Version(1))),
        ),
    ];
    let begin =
        Frame { sequence: 1, message: Request::Begin { version: VERSION, quick_look: false } };
    let (first_frame, vector) =
        (begin.encode(&mut [0; 32]).unwrap().to_vec(), vector("dense-tanh"));
    let diagnose = |(answer, expected): Case| {
        let ((far, _near, path), stop) = (port(), AtomicBool::new(false));
        let (result, heard) = thread::scope(|scope| {
            let device = scope.spawn(|| attend(far, &stop, answer));
            let result = session(&path, &vector.file).and_then(|session| vector.through(session));
            stop.store(true, Relaxed);
            (result, device.join().unwrap())
        });
        assert!(result.as_ref().is_err_and(expected), "{result:?}");
        assert_eq!(heard, first_frame);
    };
    thread::scope(|scope| {
        cases.into_iter().for_each(|case| drop(scope.spawn(move || diagnose(case))))
    });
}

#[test]
fn a_run_resumes_when_the_cable_is_put_back() {
    let (vector, folder) = (vector("unet"), tempfile::tempdir().unwrap());
    let (name, board) = (folder.path().join("ttyACM0"), Sim::with_slots(1 << 16, 1 << 15).unwrap());
    let ((far, near, path), (second_far, _second_near, second_path)) = (port(), port());
    symlink(path, &name).unwrap();
    let (pulled, done, mut output) =
        (AtomicBool::new(false), AtomicBool::new(false), vector.output());
    let outcome = thread::scope(|scope| {
        let mut cable = Some((scope.spawn(|| attend(far, &pulled, relay(board.clone()))), near));
        scope.spawn(|| attend(second_far, &done, relay(board.clone())));
        let mut observer = |event| {
            match event {
                Event::Running { done, total, .. } if 2 * done >= total => {
                    if let Some((relay, _near)) = cable.take() {
                        fs::remove_file(&name).unwrap();
                        pulled.store(true, Relaxed);
                        relay.join().unwrap();
                    }
                }
                Event::Unplugged => {
                    board.power_cycle()?;
                    symlink(&second_path, &name).unwrap();
                }
                _ => {}
            }
            Ok(())
        };
        let outcome = session(name.to_str().unwrap(), &vector.file).and_then(|mut session| {
            session.run_observed(&vector.input, &mut output, &mut observer)
        });
        [&pulled, &done].iter().for_each(|stop| stop.store(true, Relaxed));
        outcome.unwrap()
    });
    assert_eq!((Digest::of(&output), outcome.uploads, outcome.resets), (vector.expected.0, 1, 1));
}
