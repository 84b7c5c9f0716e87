//! Seeded properties: whatever is written in a usual way is read back as it was.

use itertools::Itertools;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use twinset_toolkit::{
    cells, npy,
    price::{Price, read_prices},
};

#[test]
fn a_markets_prices_are_read_in_its_convention() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let conventions = [(",", "."), (".", ","), (" ", ","), ("\u{a0}", ","), ("'", "."), ("", "."), ("", ",")];
    let (mut cells, mut markets, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..5000 {
        let (market, digits) = (rng.random_range(0..conventions.len()), rng.random_range(1..8));
        let ((grouping, mark), whole) = (conventions[market], rng.random_range(1..10u32.pow(digits)).to_string());
        let grouped = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(grouping);
        let cents = rng.random_bool(0.7).then(|| format!("{:02}", rng.random_range(0..100)));
        let number = cents.as_ref().map_or(grouped.clone(), |cents| format!("{grouped}{mark}{cents}"));
        cells.push(["_", "€_", "_ Kč", "Rs. _", "USD _", "_,-"].choose(&mut rng).unwrap().replace('_', &number));
        markets.push(market.to_string());
        expected.push(Price::Known(format!("{whole}.{}", cents.unwrap_or_default()).parse().unwrap()));
    }
    let [cells, markets] = [&cells, &markets].map(|all| all.iter().map(String::as_str).collect_vec());
    for ((cell, read), expected) in cells.iter().zip(read_prices(&cells, &markets)).zip(expected) {
        assert_eq!(read, expected, "{cell}");
    }
}

#[test]
fn tags_are_the_same_set_in_every_spelling() {
    let mut rng = ChaCha8Rng::seed_from_u64(2);
    for _ in 0..2000 {
        let tags = (0..rng.random_range(0..6)).map(|_| rng.random_range(0..300).to_string()).collect_vec();
        let spellings = [
            ("_", "#", ","),
            ("_", "#", ";"),
            ("[_]", "'#'", ", "),
            ("[_]", "#", " "),
            ("_", "#.0", "|"),
            ("{_}", "\"#\"", ","),
        ];
        let (frame, each, separator) = spellings.choose(&mut rng).unwrap();
        let cell = frame.replace('_', &tags.iter().map(|tag| each.replace('#', tag)).join(separator));
        assert_eq!(cells::tags(&cell), tags.into_iter().sorted().dedup().collect_vec(), "{cell}");
    }
}

fn npy_file(kind: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!(
        "{{'descr': '{kind}', 'fortran_order': {}, 'shape': {shape}, }}",
        if fortran { "True" } else { "False" }
    );
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

#[test]
fn a_matrix_is_the_same_in_any_precision_byte_order_and_layout() {
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    for (size, big_endian, fortran, _) in itertools::iproduct!([2, 4, 8], [false, true], [false, true], 0..10) {
        let (rows, width) = (rng.random_range(1..9), rng.random_range(1..9));
        let values = (0..rows * width).map(|_| rng.random_range(-500..500) as f32 / 64.0).collect_vec();
        let bytes = |at: usize| {
            let value = values[if fortran { at % rows * width + at / rows } else { at }];
            let mut bytes = match size {
                2 => half::f16::from_f32(value).to_le_bytes().to_vec(),
                4 => value.to_le_bytes().to_vec(),
                _ => f64::from(value).to_le_bytes().to_vec(),
            };
            if big_endian {
                bytes.reverse();
            }
            bytes
        };
        let kind = format!("{}f{size}", if big_endian { '>' } else { '<' });
        let file =
            npy_file(&kind, fortran, &format!("({rows}, {width})"), &(0..values.len()).flat_map(bytes).collect_vec());
        let matrix = npy::read_matrix(&file).unwrap();
        assert_eq!(matrix, npy::Matrix { values, width });
        assert_eq!(npy::read_matrix(&npy::write_matrix(&matrix).unwrap()).unwrap(), matrix);
        assert!(npy::read_matrix(&file[..rng.random_range(0..file.len())]).is_err());
    }
}

#[test]
fn an_array_that_cannot_be_used_says_how_to_save_it() {
    for (file, advice) in [
        (npy_file("|O", false, "(1, 1)", &[0; 8]), "np.float32"),
        (npy_file("<f4", false, "(1, 1)", &f32::NAN.to_le_bytes()), "np.nan_to_num"),
        (npy_file("<f4", false, "(4294967296, 4294967296)", &[]), "cut off"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "np.save"),
    ] {
        let error = npy::read_matrix(&file).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
    assert_eq!(
        npy::read_names(&npy_file(">i8", false, "(1,)", &i64::MAX.to_be_bytes())).unwrap(),
        [i64::MAX.to_string()]
    );
    assert_eq!(npy::read_names(&npy::write_names(&["007".into(), "ž".into()]).unwrap()).unwrap(), ["007", "ž"]);
}
