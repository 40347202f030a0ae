use sky::fits::{Header, Table, TableColumn, write_tables};
use sky::harmonics::{Beam, Spin};
use sky::spectra::{Mode, Pair, Theory, dl_per_cl};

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
        (",ell,beam\n0,0,1\n1,1,1\n2,2,0.75\n3,3,0.5\n", ""),
    ] {
        assert_eq!(beam_of(text, column).unwrap(), [1.0, 1.0, 0.75, 0.5], "{text:?}");
    }
    assert_refused(beam_of("0 1\n1 1\n2 0.9\n", ""), "ends at ℓ = 2");
    assert_refused(beam_of("2 1067\n3 1002\n", ""), "no beam");
    assert_refused(beam_of("0.0 1\n0.1 0.9\n", ""), "multipole");
    assert_refused(beam_of("ell,BL_311,BL_313\n1,1,1\n3,0.1,0.5\n", ""), "BL_311, BL_313");
    assert_refused(beam_of("1 1 1\n3 0.1 0.5\n", ""), "several beams");
}

#[test]
fn each_field_has_the_beam_of_its_own_column() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("beams");
    let (t, e, b) = ([1.0, 1.0, 1.0, 0.75], [0.0, 0.0, 1.0, 0.5], [0.0, 0.0, 1.0, 0.25]);
    let at_3 = || {
        let beam = Beam::read(&path).unwrap();
        [beam.at(3.0, Spin::Zero), beam.at(3.0, Spin::Two), beam.of(Mode::B).at(3.0, Spin::Two)]
    };
    for names in [["T", "E", "B"], ["TEMPERATURE", "GRADIENT", "CURL"], ["bl_T", "bl_E", "bl_B"]] {
        let columns = names.into_iter().zip([&t, &e, &b]);
        let columns = columns.map(|(name, values)| TableColumn { name, unit: "", values });
        let table = Table { header: Header::new(), columns: columns.collect(), per_row: 1 };
        write_tables(&path, &Header::new(), &[table]).unwrap();
        assert_eq!(at_3(), [0.75, 0.5, 0.25], "{names:?}");
    }
    std::fs::write(&path, "ell B E T\n2 1 1 1\n3 0.25 0.5 0.75\n").unwrap();
    assert_eq!(at_3(), [0.75, 0.5, 0.25]);
    std::fs::write(&path, "ell INT_BEAM POL_BEAM\n2 1 1\n3 0.75 0.5\n").unwrap();
    assert_eq!(at_3(), [0.75, 0.5, 0.5]);
}

#[test]
fn spectrum_files_read_the_same_however_they_are_laid_out() {
    let clean = Theory::parse("# L TT EE BB TE\n2 1000 4 1 -30\n3 900 5 2 -20\n").unwrap();
    for text in [
        "2 1000 4 1 -30\n3 900 5 2 -20\n",
        "Best fit\nell,Dl_TT [uK2],Dl_TE,Dl_EE,Dl_BB\n0,0,0,0,0\n2,1e3,-30,4,1\n3,900,-20,5,2\n",
        ",ell,TT,EE,BB,TE\n0,2,1000,4,1,-30\n1,3,900,5,2,-20\n",
        "ell TT EE BB TE\n1 2 1000 4 1 -30\n2 3 900 5 2 -20\n",
        "ell D_ell^TT D_ell^BB D_ell^EE D_ell^TE\n2 1000 1 4 -30\n3 900 2 5 -20\n",
        "$\\ell$,$\\mathcal{D}_\\ell^{TT}$ ($\\mu K^2$),DlEE,DlBB,DlTE\n2,1000,4,1,-30\n3,900,5,2,-20",
    ] {
        assert_eq!(Theory::parse(text).unwrap(), clean, "{text:?}");
    }
    let cl = Theory::parse("l Cl_EE\n2 7\n").unwrap().cl(Pair::EE, 3);
    assert_below(relative_error(&cl, &[0.0, 0.0, 7.0, 0.0]), 1e-15, "C_ℓ");
}

#[test]
fn a_spectrum_has_the_unit_that_its_header_states() {
    let relative = 900.0 / 2.7255e6_f64.powi(2);
    for text in [
        "ell\tTT [mK^2]\n2\t0.0009\n".into(),
        "ell TT (K)^2\n2 9e-10\n".into(),
        "ell TT_mK2\n2 0.0009\n".into(),
        "# D_ell in mK^2\n# ell TT\n2 0.0009\n".into(),
        "ell,TT\n,mK²\n2,0.0009\n".into(),
        "#  l  Dl  -dDl  +dDl\n2 900 130 530\n".into(),
        "# total [l(l+1)/2pi] C_l's (units: [microK]^2)\n#\n# 1:l 2:TT 3:dd\n2 900 1\n".into(),
        format!("# dimensionless total [l(l+1)/2pi] C_l's\n# 1:l 2:TT 3:phiphi\n2 {relative} 1\n"),
    ] {
        let theory = Theory::parse(&text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
        assert_below(relative_error(&theory.curve(Pair::TT).unwrap().dl, &[900.0]), 1e-12, &text);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("COM_PowerSpect_CMB-EE-full_R3.01.txt");
    std::fs::write(&path, "# l Dl -dDl +dDl\n2 0.03 0.02 0.04\n").unwrap();
    assert_eq!(Theory::read(&path).unwrap().curve(Pair::EE).unwrap().dl, [0.03]);
}

#[test]
fn a_spectrum_that_is_not_understood_is_refused() {
    for (text, cause) in [
        ("2 200 929 4.8 929\n", "neither named"),
        ("l TT\n2 1.4e-10\n", "µK²"),
        ("l TT\n2 1065\n200 0.88\n", "like C_ℓ"),
        ("ell TT EE\n2 1065 0.03\n10 47 0.0002\n", "like C_ℓ"),
        ("ell EE\n2 0.03\n100 0.0005\n", "like C_ℓ"),
        ("ell TT [Jy^2]\n2 900\n", "[Jy^2]"),
        ("ell TT noise_EE\n2 900 1\n", "\"noise_EE\" is not understood"),
        ("ell first second third\n2 900 4 1\n", "not understood"),
        ("# ell, then TT and EE and BB\n2 900 4 1\n", "not understood"),
        ("l Dl -dDl +dDl\n2 0.03 0.02 0.04\n", "which spectrum"),
    ] {
        assert_refused(Theory::parse(text), cause);
    }
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn published_spectra_agree_on_the_first_peak_and_the_first_trough_of_te() {
    let dl = |name: &str, pair, ell: usize| {
        Theory::read(&data(name)).unwrap().cl(pair, ell)[ell] * dl_per_cl(ell as f64)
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
