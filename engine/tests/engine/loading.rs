//! The file's bytes, and everything that the loader must refuse.

use engine::format::Activation::{self, LeakyRelu, Linear, Tanh};
use engine::format::*;
use engine::{Fault, Kernel, LoadError, Model};

use crate::draft::{Draft, conv, floats, halves, room, run, shape, window, with_engine, words};
use crate::random::{Kind, Random};

fn tiny() -> Draft {
    let op = Op::Conv(conv(Window::POINT, &[258, 0], &[1], 0));
    Draft::new(Shape::pixel(1)).then(&[0], Shape::pixel(1), op, LeakyRelu(100))
}

/// Gives altered bytes a checksum that holds.
fn reseal(file: &mut [u8]) {
    let (body, checksum) = file.split_last_chunk_mut().unwrap();
    *checksum = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(body).to_le_bytes();
}

#[test]
fn version_one_has_these_bytes_and_reads_them_little_endian() {
    let (one, zero) = ([4, 0, 0, 128, 63], [4, 0, 0, 0, 0]);
    let parts: [&[u8]; 14] = [
        b"SIEV\x01\x00",
        &[0],                // card
        &[1, 1, 1, 1, 0, 0], // shape, layout, mix, exponent
        &one,
        &zero,
        &[1, 1, 0, 1, 1, 1],       // one layer, its one source, its shape
        &[0, 1, 1, 1, 1, 0, 0, 0], // a convolution's window, not transposed
        &[4, 2, 1, 0, 0, 4, 1, 0, 0, 0, 0], // weights, bias, shift
        &[1, 200, 1, 1],           // leaky ReLU, exit layout
        &one,
        &zero,
        &[0], // bypass
        &zero,
        &[0; 5], // digest, checksum
    ];
    let mut file = parts.concat();
    reseal(&mut file);
    assert_eq!(Draft { version: Version::One, ..tiny() }.encode(), file);
    assert_eq!(run(&file, &[0.0, 1.0]).0, [1.0, 259.0]);
}

#[test]
fn a_model_runs_at_any_alignment() {
    for kind in Kind::ALL {
        let draft = Random(5).model(kind);
        let (file, input) = (draft.encode(), &vec![0.25; draft.entry.shape.values()]);
        for offset in 0..8 {
            let shifted = [&vec![0; offset], &file[..]].concat();
            assert_eq!(
                engine::Digest::of(&run(&shifted[offset..], input).0),
                engine::Digest::of(&run(&file, input).0)
            );
        }
    }
}

#[test]
fn every_truncation_bit_flip_and_extension_is_refused() {
    let file = tiny()
        .then(&[0, 1], Shape::pixel(1), Op::Add { weights: halves(&[1, 2]), shift: 1 }, Tanh)
        .encode();
    assert!(Model::load(&file).is_ok());
    assert!((0..file.len()).all(|length| Model::load(&file[..length]).is_err()));
    for bit in 0..8 * file.len() {
        let mut damaged = file.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(Model::load(&damaged).is_err(), "bit {bit}");
    }
    let mut longer = [&file[..], &[0]].concat();
    assert_eq!(Model::load(&longer).unwrap_err(), LoadError::Checksum);
    longer[file.len() - 4] = 0;
    reseal(&mut longer);
    assert_eq!(Model::load(&longer).unwrap_err(), LoadError::Malformed);
}

#[test]
fn a_later_version_is_named() {
    let mut file = tiny().encode();
    file[4] = 9;
    reseal(&mut file);
    assert_eq!(Model::load(&file).unwrap_err(), LoadError::Version(9));
}

#[test]
fn unsound_layers_are_refused_by_number() {
    let conv = |window, weights: &[i16], shift| Op::Conv(conv(window, weights, &[0], shift));
    let (point, pixel) = (Window::POINT, Shape::pixel(1));
    let cases = [
        (&[9999][..], pixel, conv(point, &[1, 0], 0), Fault::Sources),
        (&[2], pixel, conv(point, &[1, 0], 0), Fault::Sources),
        (&[], pixel, conv(point, &[], 0), Fault::Sources),
        (&[1], pixel, conv(point, &[1], 0), Fault::Length),
        (&[1], pixel, conv(point, &[1, 1], 0), Fault::Value),
        (&[1], pixel, conv(point, &[1, 0], 25), Fault::Overflow),
        (&[1], pixel, conv(Window { stride: [0, 1], ..point }, &[1, 0], 0), Fault::Window),
        (&[1], Shape { width: 2, ..pixel }, Op::Identity, Fault::Shape),
        (&[1], Shape { width: 2, ..pixel }, Op::MaxPool(point), Fault::Window),
        (&[0, 1], pixel, Op::Add { weights: halves(&[i16::MIN; 2]), shift: 9 }, Fault::Overflow),
    ];
    for (sources, shape, op, fault) in cases {
        let file = tiny().then(sources, shape, op, Linear).encode();
        assert_eq!(Model::load(&file).unwrap_err(), LoadError::Layer(1, fault));
    }
    // The one pair of products that wraps a 32-bit lane.
    let file =
        Draft::new(Shape::pixel(2)).then(&[0], pixel, conv(point, &[i16::MIN; 2], 16), Linear);
    assert_eq!(Model::load(&file.encode()).unwrap_err(), LoadError::Layer(0, Fault::Overflow));
    let mut draft = tiny();
    draft.exit.scale = floats(&[f32::NAN]);
    let file = draft.encode();
    assert_eq!(Model::load(&file).unwrap_err(), LoadError::Ends(Fault::Value));
    let huge = Shape { height: u16::MAX, width: u16::MAX, channels: 1 };
    let file = tiny().then(&[1], huge, Op::Upsample([u16::MAX; 2]), Linear).encode();
    assert_eq!(Model::load(&file).unwrap_err(), LoadError::TooLarge);
}

#[test]
fn whatever_loads_after_damage_under_a_good_checksum_runs() {
    let (mut random, mut loaded) = (Random(77), 0);
    for case in 0..4000 {
        let mut file = random.model(Kind::ALL[case / 3 % 3]).encode();
        if file.len() > 600 {
            continue;
        }
        let index = random.int(6, file.len() as i32 - 5) as usize;
        file[index] = random.int(0, if case % 3 == 0 { 255 } else { 5 }) as u8;
        reseal(&mut file);
        if let Ok(model) = Model::load(&file) {
            let input = vec![0.25; model.input().values()];
            let outputs = with_engine(&file, Kernel::Reference, |engine, _| room(engine, &input));
            assert_eq!(run(&file, &input).0.len(), outputs.len());
            loaded += 1;
        }
    }
    assert!(loaded > 100, "only {loaded} damaged models loaded");
}

#[test]
fn version_two_has_these_bytes() {
    let (one, zero) = ([4, 0, 0, 128, 63], [4, 0, 0, 0, 0]);
    let parts: [&[u8]; 17] = [
        b"SIEV\x02\x00",
        &[0],                // card
        &[1, 1, 1, 1, 0, 0], // shape, layout, mix, exponent
        &one,
        &zero,
        &[0, 1, 2, 3],                         // clip, passes
        &[1, 1, 0, 1, 1, 1],                   // one layer, its one source, its shape
        &[0, 1, 1, 1, 1, 0, 0, 1, 1, 0],       // a convolution's window, not transposed
        &[4, 2, 1, 0, 0, 4, 1, 0, 0, 0, 0, 1], // weights, bias, shift, groups
        &[1, 200, 1, 1],                       // leaky ReLU, exit layout
        &one,
        &zero,
        &[0, 0], // bypass, softmax
        &zero,
        &[0],    // digest
        &zero,   // extra
        &[0; 4], // checksum
    ];
    let (mut file, mut draft) = (parts.concat(), Draft { extra: vec![0], ..tiny() });
    reseal(&mut file);
    draft.entry.passes = Passes { first: 1, trusted: 2, bits: 3 };
    assert_eq!(draft.encode(), file);
    assert_eq!(run(&file, &[0.0, 1.0]).0, [1.0, 259.0]);
}

#[test]
fn version_one_holds_nothing_new() {
    let mut outcomes = [0; 2];
    for seed in 0..200 {
        let file = Random(seed).model(Kind::ALL[seed as usize % 3]).encode();
        let network = Network::decode(&file).unwrap();
        assert_eq!(Draft::of(&file).encode(), file);
        let old = Network { version: Version::One, ..network.clone() }.encode::<Vec<u8>>();
        assert!(old.is_err() || network.extra.is_empty() && !network.exit.softmax);
        outcomes[usize::from(old.is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 10), "{outcomes:?}");
}

#[test]
fn unsound_layers_of_version_two_are_refused_by_number() {
    let (from, point) = (shape(2, 4, 6), Window::POINT);
    let grouped = |groups, transposed| {
        Op::Conv(Conv { groups, transposed, ..conv(point, &[1; 12], &[0; 6], 0) })
    };
    let dilated = |dilation| Window { dilation: [1, dilation], ..window([1, 2], [1, 1], [0, 0]) };
    let depthwise = |window, weight| {
        Op::Depthwise(Depthwise {
            window,
            weights: halves(&[weight; 12]),
            bias: words(&[0; 6]),
            shift: 0,
        })
    };
    let resize = |step, start, divisor| Op::Resize {
        grids: [Grid { step, start, divisor }; 2],
        linear: true,
    };
    let table = |coefficients: &[i16]| {
        Activation::Table(Table { coefficients: halves(coefficients), saturate: [true; 2] })
    };
    let cases = [
        (grouped(0, false), Linear, Fault::Shape),
        (grouped(2, false), Linear, Fault::Shape),
        (grouped(3, true), Linear, Fault::Sources),
        (depthwise(dilated(0), 1), Linear, Fault::Window),
        (depthwise(dilated(32768), 1), Linear, Fault::Window),
        (depthwise(dilated(2), i16::MIN), Linear, Fault::Overflow),
        (Op::MaxPool(dilated(2)), Linear, Fault::Window),
        (Op::MaxPool(window([1, 257], [1, 1], [0, 0])), Linear, Fault::Window),
        (Op::AveragePool { window: point, gain: 16 }, Linear, Fault::Overflow),
        (Op::Multiply { shift: 0 }, Linear, Fault::Sources),
        (Op::DepthToSpace([1, 2]), Linear, Fault::Shape),
        (resize(1, 0, 0), Linear, Fault::Window),
        (resize(1, 1 << 30, 1), Linear, Fault::Window),
        (Op::Identity, Activation::Prelu(halves(&[0; 5])), Fault::Length),
        (Op::Identity, Activation::Clip { low: 1, high: 0 }, Fault::Value),
        (Op::Identity, Activation::Clip { low: i16::MIN, high: 0 }, Fault::Value),
        (Op::Identity, table(&[0; 255]), Fault::Length),
        (Op::Identity, table(&[20000; 256]), Fault::Value),
    ];
    for (op, activation, fault) in cases {
        let file = Draft::new(from).then(&[0], from, op.clone(), activation).encode();
        assert_eq!(
            Model::load(&file).err(),
            Some(LoadError::Layer(0, fault)),
            "{op:?}, {activation:?}"
        );
    }
    let mut draft = Draft::new(from).then(&[0, 0], from, Op::Multiply { shift: 15 }, Linear);
    draft.entry.exponent = true;
    assert_eq!(Model::load(&draft.encode()).unwrap_err(), LoadError::Layer(0, Fault::Scaling));
    let unread = tiny().then(&[0], Shape::pixel(1), Op::Identity, Linear);
    assert_eq!(Model::load(&unread.encode()).unwrap_err(), LoadError::Layer(1, Fault::Sources));
    assert!(Model::load(&Draft { version: Version::One, ..unread }.encode()).is_ok());
}

#[test]
fn a_stream_refuses_what_needs_the_whole_signal() {
    let line = shape(1, 4, 1);
    let stream = |extra: &[i32]| Draft { extra: extra.to_vec(), ..Draft::new(line) };
    let refusal = |draft: Draft| Model::load(&draft.encode()).unwrap_err();
    let wrap = Op::Pad { before: [0, 1], border: Border::Wrap };
    assert_eq!(
        refusal(stream(&[0]).then(&[0], line, wrap, Linear)),
        LoadError::Layer(0, Fault::Stream)
    );
    let pool = |stride| Op::MaxPool(window([1, 4], [1, stride], [0, 0]));
    let gate = stream(&[-3, 0]).then(&[0], Shape::pixel(1), pool(1), Linear);
    assert_eq!(
        refusal(gate.then(&[0, 1], line, Op::Multiply { shift: 9 }, Linear)),
        LoadError::Layer(1, Fault::Stream)
    );
    assert_eq!(
        refusal(stream(&[1]).then(&[0], line, pool(1), Linear)),
        LoadError::Layer(0, Fault::Shape)
    );
    // The lengths agree here, but at no other length.
    let crop = Op::Pad { before: [0, 0], border: Border::Zero };
    let slower = stream(&[0, 2, 0]).then(&[0], shape(1, 2, 1), pool(2), Linear).then(
        &[1],
        line,
        crop,
        Linear,
    );
    assert_eq!(
        refusal(slower.then(&[0, 2], line, Op::Multiply { shift: 9 }, Linear)),
        LoadError::Layer(2, Fault::Stream)
    );
    let mut scaled = stream(&[0]).then(&[0], line, Op::Identity, Linear);
    scaled.entry.exponent = true;
    assert_eq!(refusal(scaled), LoadError::Ends(Fault::Stream));
}
