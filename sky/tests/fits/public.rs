//! Every public FITS file of the test data, and HEALPix geometry, against healpy and astropy.

use std::path::Path;
use std::process::Command;

use sky::fits::{Fits, MapFile, ReadOptions};
use sky::{Frame, Grid, Nside, Ordering, Stokes, Unit};

/// Runs a script in `folder` and returns its lines, split at tabs.
fn python(folder: &Path, script: &str) -> Vec<Vec<String>> {
    let python = std::env::var("SKYSIEVE_PYTHON").expect("set SKYSIEVE_PYTHON");
    let output = Command::new(python).args(["-c", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().map(|line| line.split('\t').map(String::from).collect()).collect()
}

fn doubles(path: &Path) -> Vec<f64> {
    let bytes = std::fs::read(path).unwrap();
    bytes.as_chunks().0.iter().map(|&value| f64::from_ne_bytes(value)).collect()
}

/// Saves the first column of each file: in RING order through healpy if it is a map.
const DUMP: &str = r#"
import glob, os, zipfile
import healpy as hp, numpy as np
from astropy.io import fits
data = os.environ["SKYSIEVE_DATA"]
zipfile.ZipFile(data + "/quijote/masks_for_fdec.zip").extractall(".")
paths = glob.glob(data + "/**/*.fits*", recursive=True) + glob.glob("**/*.fits", recursive=True)
# That folder holds made-up bad inputs, one of which is too large for healpy.
paths = [path for path in paths if not path.startswith(data + "/failing/")]
for number, path in enumerate(paths):
    with fits.open(path) as hdus:
        at, hdu = next((at, hdu) for at, hdu in enumerate(hdus) if hdu.data is not None)
        kind = "map" if "ORDERING" in hdu.header else str(at)
        if kind == "map":
            partial = hdu.header.get("INDXSCHM") == "EXPLICIT"
            values = hp.read_map(path, partial=partial, dtype=np.float64)
        else:
            values = hdu.data if hdu.is_image else hdu.data.field(0)
        np.asarray(values, np.float64).tofile(f"{number}.bin")
    print(os.path.abspath(path), kind, f"{number}.bin", sep="\t")
"#;

#[test]
#[ignore = "needs SKYSIEVE_DATA and SKYSIEVE_PYTHON"]
fn every_public_file_reads_as_healpy_and_astropy_read_it() {
    let folder = tempfile::tempdir().unwrap();
    let (mut maps, mut with_stokes) = (0, 0);
    for line in python(folder.path(), DUMP) {
        let (path, expected) = (&line[0], doubles(&folder.path().join(&line[2])));
        if let Ok(hdu) = line[1].parse::<usize>() {
            let found = Fits::open(path).unwrap().hdus[hdu].column_at(0).unwrap();
            assert_eq!(found, expected, "{path}");
            continue;
        }
        let file = MapFile::open(path).unwrap();
        let grid = file.grid(None).unwrap();
        let found = file.read_column(file.columns().next().unwrap()).unwrap();
        assert_eq!(found.len(), expected.len(), "{path}");
        for (pixel, found) in found.into_iter().enumerate() {
            let expected = expected[grid.to_ring(pixel)] as f32;
            assert!(found == expected || found.is_nan() && expected < -1e30, "{path}: {pixel}");
        }
        maps += 1;
        let options =
            ReadOptions { unit: Some(Unit::MK_CMB), ghz: Some(30.0), ..Default::default() };
        match file.planes(&options).and_then(|planes| planes.to_map()) {
            Ok(map) => with_stokes += usize::from(map.plane(Stokes::U).is_some()),
            Err(error) => assert!(path.contains("hpx_ccube"), "{error}"),
        }
    }
    assert!(maps >= 60 && with_stokes >= 40, "{maps} maps, {with_stokes} with U");
}

#[test]
#[ignore = "needs SKYSIEVE_PYTHON"]
fn pixels_lie_where_healpy_puts_them() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"
import healpy as hp, numpy as np
rng = np.random.default_rng(1)
for nside, nest in [(1, 0), (3, 0), (100, 0), (8192, 0), (2, 1), (512, 1), (8192, 1)]:
    theta, phi = np.arccos(rng.uniform(-1, 1, 20000)), rng.uniform(-7, 7, 20000)
    pixel = hp.ang2pix(nside, theta, phi, nest=nest)
    np.c_[theta, phi, pixel, np.c_[hp.pix2vec(nside, pixel, nest=nest)]].tofile(f"{nside}-{nest}")
    print(nside, ["ring", "nested"][nest], f"{nside}-{nest}", sep="\t")
"#;
    let cases = python(folder.path(), script);
    assert_eq!(cases.len(), 7);
    for case in cases {
        let (nside, ordering): (Nside, Ordering) =
            (case[0].parse().unwrap(), case[1].parse().unwrap());
        let grid = Grid::new(nside, ordering, Frame::Galactic).unwrap();
        for &[theta, phi, pixel, x, y, z] in doubles(&folder.path().join(&case[2])).as_chunks().0 {
            assert_eq!(grid.pixel_at(theta, phi), pixel as usize, "{grid:?}");
            let mut pairs = grid.vector(pixel as usize).into_iter().zip([x, y, z]);
            assert!(pairs.all(|(ours, theirs)| (ours - theirs).abs() < 1e-12), "{grid:?} {pixel}");
        }
    }
}
