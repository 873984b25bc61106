//! Property tests in the manner of LAPACK's own: residuals and orthogonality, on matrices made to be hard.

/// Makes a test of each generic function for each type.
macro_rules! for_each_type {
    ($($test:ident),*) => {$(
        mod $test {
            use pjrt_linalg::Complex;

            #[test]
            fn single() {
                super::$test::<f32>();
            }

            #[test]
            fn double() {
                super::$test::<f64>();
            }

            #[test]
            fn complex() {
                super::$test::<Complex<f32>>();
            }

            #[test]
            fn double_complex() {
                super::$test::<Complex<f64>>();
            }
        }
    )*};
}

mod cases;
mod dense;
mod general;
mod hermitian;
mod orthogonal;
mod running;
mod solve;
