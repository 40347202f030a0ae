//! `demo`.

use crate::support::Scratch;

#[test]
fn the_demo_recovers_its_cmb_and_leaves_files_that_clean_takes() {
    let scratch = Scratch::new();
    let demo = scratch.json(["demo", "-o", "."]);
    let figure = |key: &str| demo[key].as_f64().unwrap();
    assert!(figure("residual_rms") < 0.5 * figure("cmb_rms"), "{demo}");
    assert!(figure("input_error_rms") > 5.0 * figure("cmb_rms"), "{demo}");
    #[cfg(feature = "train")]
    assert!(figure("relative_rms") < 2e-3, "{demo}");
    assert!(std::fs::read(scratch.path("cmb.png")).unwrap().starts_with(b"\x89PNG"));
    let bands = scratch.names().into_iter().filter(|name| name.starts_with("simulated"));
    let again = ["clean", "cmb", "-o", "again.fits"].map(String::from).into_iter().chain(bands);
    assert_eq!(scratch.json(again)["digest"], demo["digest"]);
}
