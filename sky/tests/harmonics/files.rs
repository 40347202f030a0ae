use sky::harmonics::{Beam, Spin};
use sky::spectra::{Pair, Theory};

use crate::support::*;

fn beam_of(text: &str, column: &str) -> sky::Result<Vec<f64>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Beam::from_argument(&format!("{}{column}", file.path().display()))?.transfer(3, Spin::Two)
}

#[test]
fn a_gaussian_beam_has_the_values_of_healpix() {
    let beam = Beam::from_argument("60").unwrap();
    let got = [Spin::Zero, Spin::Two].map(|spin| beam.at(100.0, spin));
    assert_below(relative_error(&got, &[0.757_740, 0.757_823]), 1e-6, "beam");
    assert_refused(Beam::from_argument("-5"), "impossible");
}

#[test]
fn beam_files_read_the_same_however_they_are_laid_out() {
    for (text, column) in [
        ("# Column 1 = l\n0 1 0\n1 1 0\n2 0.75 -1\n3 0.5 -1\n", ""),
        ("WMAP K1 beam\n0 1 0\n1 1 0\n3 0.5 0\n", ""),
        ("1\n1\n0.75\n0.5\n", ""),
        ("Beam\r\nerror;ell;B_l\r\n0;1;1\r\n0;3;0,5\r\n", ""),
        ("ell,BL_311,BL_313\n1,1,1\n3,0.1,0.5\n", ":bl_313"),
    ] {
        assert_eq!(beam_of(text, column).unwrap(), [1.0, 1.0, 0.75, 0.5], "{text:?}");
    }
    assert_refused(beam_of("0 1\n1 1\n2 0.9\n", ""), "ends at ℓ = 2");
    assert_refused(beam_of("2 1067\n3 1002\n", ""), "no beam");
    assert_refused(beam_of("0.0 1\n0.1 0.9\n", ""), "multipole");
    assert_refused(beam_of("ell,BL_311,BL_313\n1,1,1\n3,0.1,0.5\n", ""), "bl311, bl313");
}

#[test]
fn spectrum_files_read_the_same_however_they_are_laid_out() {
    let clean = Theory::parse("# L TT EE BB TE\n2 1000 4 1 -30\n3 900 5 2 -20\n").unwrap();
    for text in [
        "2 1000 4 1 -30\n3 900 5 2 -20\n",
        "Best fit\nell,Dl_TT [uK2],Dl_TE,Dl_EE,Dl_BB\n0,0,0,0,0\n2,1e3,-30,4,1\n3,900,-20,5,2\n",
    ] {
        assert_eq!(Theory::parse(text).unwrap(), clean, "{text:?}");
    }
    let cl = Theory::parse("l Cl_EE\n2 7\n").unwrap().cl(Pair::EE, 3);
    assert_below(relative_error(&cl, &[0.0, 0.0, 7.0, 0.0]), 1e-15, "C_ℓ");
    assert_refused(Theory::parse("2 200 929 4.8 929\n"), "neither named");
    assert_refused(Theory::parse("l TT\n2 1.4e-10\n"), "µK²");
    assert_refused(Theory::parse("l TT\n2 1065\n200 0.88\n"), "like C_ℓ");
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn published_spectra_agree_on_the_first_peak_and_the_first_trough_of_te() {
    let dl = |name: &str, pair, ell: usize| {
        Theory::read(&data(name)).unwrap().cl(pair, ell)[ell] * sky::spectra::dl_per_cl(ell as f64)
    };
    let theories = [
        "cmb_theory/camb_lenspotentialCls.dat",
        "cmb_theory/planck2018_lcdm_cl_v3.fits",
        "cmb_theory/wmap_lcdm_sz_lens_wmap7_cl_v4.fits",
        "cmb_theory/Cls_Planck2018_lensed_scalar.fits",
    ];
    for name in
        theories.into_iter().chain(["wmap/spectra_7yr/wmap_binned_tt_spectrum_7yr_v4p1.txt"])
    {
        assert!((5500.0..6000.0).contains(&dl(name, Pair::TT, 220)), "{name}");
    }
    for name in
        theories.into_iter().chain(["wmap/spectra_7yr/wmap_binned_te_spectrum_7yr_v4p1.txt"])
    {
        assert!((-60.0..-30.0).contains(&dl(name, Pair::TE, 150)), "{name}");
    }
    let unbinned = Theory::read(&data("wmap/spectra_7yr/wmap_tt_spectrum_7yr_v4p1.txt")).unwrap();
    let tt = unbinned.curve(Pair::TT).unwrap();
    assert_eq!((tt.dl[0], tt.error.as_ref().unwrap()[0]), (200.8669, 929.0538));
    assert!(unbinned.curve(Pair::EE).is_none());
}
