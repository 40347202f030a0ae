//! Models over the link, into RAM and into flash slots.

use firmware_sim::host::{Error, Event, Session, Sim};
use firmware_sim::message::Refusal;
use firmware_sim::partition::checksum;

use crate::kit::{Vector, vector};
use crate::random::Random;

const KIB: usize = 1 << 10;

fn session(board: &Sim, file: &[u8]) -> Session {
    Session::new(Box::new(board.clone()), file).unwrap()
}

/// Runs `vector` to its right digest, and counts the uploads that this took.
fn uploads(board: &Sim, vector: &Vector) -> Result<u64, Error> {
    vector.through(session(board, &vector.file)).map(|outcome| outcome.uploads)
}

#[test]
fn a_board_is_sent_each_model_that_it_lacks_and_keeps_it_as_long_as_it_can() {
    let vectors = ["dense-tanh", "unet", "conv"].map(vector);
    let boards = [(Sim::with_slots(64 * KIB, 32 * KIB), 0), (Sim::holding(&[], 32 * KIB), 1)];
    for (board, after_reset) in boards.map(|(board, uploads)| (board.unwrap(), uploads)) {
        for vector in &vectors {
            assert_eq!([(); 2].map(|()| uploads(&board, vector).unwrap()), [1, 0]);
            board.power_cycle().unwrap();
            assert_eq!(uploads(&board, vector).unwrap(), after_reset);
        }
    }
}

#[test]
fn a_model_in_ram_is_sent_again_after_a_reset_in_mid_run() {
    let (vector, board) = (vector("unet"), Sim::holding(&[], 32 * KIB).unwrap());
    let (mut output, mut frames) = (vector.output(), 0);
    let mut observer = |event| {
        frames += usize::from(matches!(event, Event::Running { .. }));
        if frames == 5 && matches!(event, Event::Running { .. }) {
            board.power_cycle()
        } else {
            Ok(())
        }
    };
    let outcome = session(&board, &vector.file)
        .run_observed(&vector.input, &mut output, &mut observer)
        .unwrap();
    assert_eq!(
        (engine::Digest::of(&output), outcome.uploads, outcome.resets),
        (vector.expected.0, 2, 1)
    );
}

#[test]
fn a_model_that_does_not_fit_or_fails_its_test_leaves_the_old_one() {
    let [small, large] = ["exit-overflow", "dense-widths"].map(vector);
    let board = Sim::with_slots(2 * KIB, 32 * KIB).unwrap();
    uploads(&board, &small).unwrap();
    assert!(matches!(uploads(&board, &large), Err(Error::Flash { .. })));
    let cramped = Sim::holding(&[], large.file.len()).unwrap();
    assert!(matches!(uploads(&cramped, &large), Err(Error::Ram { .. })));

    let mut network = small.model().network().clone();
    network.self_test.digest ^= 1;
    let wrong = session(&board, &network.encode::<Vec<u8>>().unwrap()).run(&[], &mut []);
    assert!(matches!(wrong, Err(Error::Refused(Refusal::SelfTest))));
    board.power_cycle().unwrap();
    assert_eq!(uploads(&board, &small).unwrap(), 0);
}

#[test]
fn an_upload_that_the_host_abandons_leaves_the_old_model() {
    let [old, new] = ["dense-tanh", "unet"].map(vector);
    let board = Sim::with_slots(64 * KIB, 32 * KIB).unwrap();
    uploads(&board, &old).unwrap();
    let stopped =
        session(&board, &new.file).run_observed(&[], &mut [], &mut |_| Err(Error::Interrupted));
    assert!(matches!(stopped, Err(Error::Interrupted)));
    assert_eq!([&old, &new].map(|each| uploads(&board, each).unwrap()), [0, 1]);
}

#[test]
fn a_thousand_power_cuts_during_uploads_always_leave_a_whole_model() {
    let vectors = ["dense-extreme", "exit-overflow", "dense-graph"].map(vector);
    let (board, mut random) = (Sim::with_slots(4 * KIB, 4 * KIB).unwrap(), Random(16));
    let (mut held, mut kept_old, mut took_new) = (0, 0, 0);
    uploads(&board, &vectors[held]).unwrap();
    while kept_old + took_new < 1000 {
        let new = (held + random.pick(&[1, 2])) % 3;
        // An upload erases whole blocks of 256 bytes, and writes the file and a header of 32.
        let stored = 32 + vectors[new].file.len().next_multiple_of(4);
        let work = (stored.next_multiple_of(256) + stored) as i32;
        let earliest = if random.one_in(3) { work - 40 } else { 0 };
        board.cut_power_after(random.int(earliest, work) as usize);
        assert!(matches!(uploads(&board, &vectors[new]), Err(Error::Closed(_))));

        board.power_cycle().unwrap();
        let found = session(&board, &vectors[new].file).ask_board().unwrap().model;
        if found == Some(checksum(&vectors[new].file)) {
            (held, took_new) = (new, took_new + 1);
        } else {
            kept_old += 1;
        }
        assert_eq!(uploads(&board, &vectors[held]).unwrap(), 0, "the model found is whole");
        // At times the next cut meets what this one left.
        if !random.one_in(3) {
            held = (held + 1) % 3;
            assert_eq!(uploads(&board, &vectors[held]).unwrap(), 1);
        }
    }
    assert!(took_new > 0 && kept_old > 900, "{took_new} new, {kept_old} old");
}
