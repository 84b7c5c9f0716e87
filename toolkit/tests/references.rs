//! Metrics against scikit-learn's, and `.npy` files against NumPy's, which `fixtures/make.py` wrote.

use serde::Deserialize;
use twinset_toolkit::{
    classes::{Counts, mean_auc},
    dbscan::Neighbourhoods,
    metrics::{Confusion, best_threshold, mean_and_deviation, mean_and_margin, sweep},
    neighbours::Packed,
    npy::{self, Matrix},
    partitions::Overlaps,
};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("tests/fixtures/{name}")).unwrap()
}

#[derive(Deserialize)]
struct Case {
    scores: Vec<f32>,
    labels: Vec<bool>,
    threshold: f32,
    f1: f64,
    precision: f64,
    recall: f64,
    accuracy: f64,
    deviation: f64,
    curve: Vec<(f64, f64)>,
    best_f1: f64,
    best_f1_of_7: f64,
}

#[test]
fn metrics_match_scikit_learn() {
    let close = |found: f64, expected: f64| assert!((found - expected).abs() < 1e-12, "{found} is not {expected}");
    for case in serde_json::from_slice::<[Case; 4]>(&fixture("metrics.json")).unwrap() {
        let at = |threshold: f32| {
            Confusion::of(case.scores.iter().zip(&case.labels).map(|(score, label)| (*score >= threshold, *label)))
        };
        let confusion = at(case.threshold);
        close(confusion.f1(), case.f1);
        close(confusion.precision(), case.precision);
        close(confusion.recall(), case.recall);
        close(confusion.accuracy(), case.accuracy);
        close(
            mean_and_deviation(&case.scores.iter().map(|score| f64::from(*score)).collect::<Vec<_>>()).1,
            case.deviation,
        );
        let curve: Vec<_> =
            sweep(&case.scores, &case.labels).iter().map(|(_, point)| (point.precision(), point.recall())).collect();
        assert_eq!(curve, case.curve);
        for (grid, expected) in [(None, case.best_f1), (Some(7), case.best_f1_of_7)] {
            let (threshold, f1) = best_threshold(&case.scores, &case.labels, grid).unwrap();
            close(f1, expected);
            close(at(threshold).f1(), expected);
        }
    }
}

#[test]
fn matrices_read_the_same_however_numpy_saved_them() {
    let matrix = Matrix { values: vec![0.5, -1.0, 2.0, 3.0, 4.0, 5.25], width: 3 };
    for name in ["f16", "f32", "f32_big_endian", "f64_fortran"] {
        assert_eq!(npy::read_matrix(&fixture(&format!("{name}.npy"))).unwrap(), matrix, "{name}");
    }
    assert_eq!(npy::read_matrix(&npy::write_matrix(&matrix).unwrap()).unwrap(), matrix);
    assert!(npy::read_matrix(&fixture("nan.npy")).unwrap_err().to_string().contains("row 1 holds NaN"));
    assert!(npy::read_matrix(&fixture("f32.npy")[..140]).is_err());
}

#[test]
fn ids_stay_exact() {
    assert_eq!(npy::read_names(&fixture("ids_int.npy")).unwrap(), ["7", "1234567890123456789"]);
    let names = npy::read_names(&fixture("ids_text.npy")).unwrap();
    assert_eq!(names, ["007", "žluť"]);
    assert_eq!(npy::read_names(&npy::write_names(&names).unwrap()).unwrap(), names);
    assert!(npy::read_names(&fixture("ids_pickled.npy")).unwrap_err().to_string().contains("np.asarray(ids, str)"));
}

#[derive(Deserialize)]
struct Grouping {
    points: Vec<f32>,
    radius: f32,
    truth: Vec<u32>,
    /// Noise is −1.
    found: Vec<i32>,
    labels: Vec<u32>,
    chances: Vec<[f32; 3]>,
    figures: [f64; 6],
}

#[test]
fn dbscan_and_the_metrics_of_clusters_and_classes_match_scikit_learn() {
    let pack = |points: &Matrix| -> Packed {
        let (points, dot) = (points.clone(), |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum());
        Box::new(move |queries| {
            queries.iter().flat_map(|query| points.iter().map(move |point| dot(query, point))).collect()
        })
    };
    for case in serde_json::from_slice::<[Grouping; 4]>(&fixture("groupings.json")).unwrap() {
        let found = Neighbourhoods::within(2.0 * case.radius, &Matrix { values: case.points, width: 3 }, &pack)
            .clusters(case.radius, 5);
        assert_eq!(found, Vec::from_iter(case.found.iter().map(|cluster| u32::try_from(*cluster).ok())));
        let overlaps = Overlaps::of(&Vec::from_iter(
            case.truth.iter().zip(&case.found).map(|(truth, found)| [*truth, *found as u32]),
        ));
        let predicted =
            case.chances.iter().map(|row| (0..3).rev().max_by(|a, b| row[*a].total_cmp(&row[*b])).unwrap() as u32);
        let counts = Counts::of(3, predicted.zip(case.labels.iter().copied()));
        let [precision, recall, f1] =
            [Confusion::precision, Confusion::recall, Confusion::f1].map(|metric| counts.mean(metric));
        let figures = [overlaps.ari(), overlaps.nmi(), precision, recall, f1, mean_auc(&case.chances, &case.labels)];
        assert!(
            figures.iter().zip(case.figures).all(|(found, expected)| (found - expected).abs() < 1e-9),
            "{figures:?} is not {:?}",
            case.figures
        );
    }
}

#[test]
fn intervals_match_scipy() {
    // scipy.stats.t.ppf(0.975, n - 1) * scipy.stats.sem(range(n))
    for (count, expected) in [(3, 2.4841), (10, 2.1659)] {
        assert!((mean_and_margin(&Vec::from_iter((0..count).map(f64::from))).1.unwrap() - expected).abs() < 0.002);
    }
}
