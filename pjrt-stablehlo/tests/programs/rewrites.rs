//! The ops that the reader rewrites as others still mean what they should.

use pjrt_stablehlo::{evaluate, read};

use crate::printed;

crate::trials!(rewritten_ops_give_the_right_values, random_numbers_follow_their_distribution);

fn rewritten_ops_give_the_right_values() {
    let program = include_str!("rewrites.mlir");
    printed(program).unwrap();
    let module = read(program.as_bytes(), Some("rewrites.mlir")).unwrap();
    for function in &module.functions {
        evaluate(&module, &function.name, &[]).unwrap();
    }
}

fn random_numbers_follow_their_distribution() {
    // Two samples of 4,000, as f64.
    let samples = |element: &str, a: &str, b: &str, distribution: &str| -> Vec<Vec<f64>> {
        let (scalar, vector) = (format!("tensor<{element}>"), format!("tensor<4000x{element}>"));
        let sample = |name| {
            format!(
                "%raw{name} = stablehlo.rng %a, %b, %n, distribution = {distribution}
                   : ({scalar}, {scalar}, tensor<1xi64>) -> {vector}
                 %{name} = stablehlo.convert %raw{name} : ({vector}) -> !wide"
            )
        };
        let program = format!(
            "!wide = tensor<4000xf64>
            func.func @main() -> (!wide, !wide) {{
              %a = stablehlo.constant dense<{a}> : {scalar}
              %b = stablehlo.constant dense<{b}> : {scalar}
              %n = stablehlo.constant dense<4000> : tensor<1xi64>
              {} {}
              return %x, %y : !wide, !wide
            }}",
            sample("x"),
            sample("y")
        );
        let results = evaluate(&read(program.as_bytes(), None).unwrap(), "main", &[]).unwrap();
        let values = |bytes: &[u8]| bytes.as_chunks().0.iter().map(|&chunk| f64::from_le_bytes(chunk)).collect();
        results.iter().map(|result| values(result.stored_bytes())).collect()
    };
    for (element, a, b, distribution, mean, deviation) in [
        ("f32", "3.0", "2.0", "NORMAL", 3.0, 2.0),
        ("bf16", "-1.0", "1.0", "UNIFORM", 0.0, 0.577),
        ("i8", "-100", "100", "UNIFORM", -0.5, 57.7),
    ] {
        let [x, y] = &samples(element, a, b, distribution)[..] else { panic!("expected two samples") };
        assert_ne!(x, y);
        let found_mean = x.iter().sum::<f64>() / 4000.0;
        let found_deviation = (x.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / 4000.0).sqrt();
        // Four standard errors.
        assert!((found_mean - mean).abs() < 0.064 * deviation, "{element}: {found_mean}");
        assert!((found_deviation / deviation - 1.0).abs() < 0.045, "{element}: {found_deviation}");
        let range = a.parse::<f64>().unwrap()..b.parse().unwrap();
        assert!(distribution == "NORMAL" || x.iter().all(|value| range.contains(value)));
    }
}
