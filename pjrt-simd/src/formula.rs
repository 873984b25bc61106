//! The elementary functions as lists of plain ops, for a code generator. They are traced from the source of the
//! routines, so the two give the same bits.

use std::cell::RefCell;
use std::ops;
use std::sync::{LazyLock, OnceLock};

use pjrt_scalar::{Op, Scalar};

use crate::math::{self, Bits, Real};
use crate::number::Lane;

/// One value of a formula. The last is the result.
#[derive(Clone, Debug)]
pub enum Term {
    /// An argument of the function. The arguments are the first terms, in their order.
    Argument,
    /// These bits.
    Constant(u64),
    /// An op on earlier terms.
    Apply(Op, Vec<usize>),
}

/// Terms, each with its type.
pub type Formula = Vec<(Term, Scalar)>;

/// An elementary function for all arguments.
#[derive(Debug)]
pub struct Elementary {
    /// Right unless the arguments are rare.
    pub usual: Formula,
    #[allow(missing_docs)]
    pub rare: Option<Rare>,
}

/// The arguments for which a function has another formula.
#[derive(Debug)]
pub struct Rare {
    /// True for them.
    pub test: Formula,
    /// Right only for them.
    pub formula: Formula,
}

/// The ops that are elementary functions.
pub const FUNCTIONS: [Op; 16] = [
    Op::Exp,
    Op::Exp2,
    Op::Expm1,
    Op::Tanh,
    Op::Log,
    Op::Log2,
    Op::Log1p,
    Op::Erf,
    Op::Erfc,
    Op::Cbrt,
    Op::Sin,
    Op::Cos,
    Op::Tan,
    Op::Lgamma,
    Op::Atan2,
    Op::Pow,
];

/// `None` unless the op is among the [`FUNCTIONS`], and the type is `F32` or `F64`.
pub fn elementary(op: Op, scalar: Scalar) -> Option<&'static Elementary> {
    static SINGLE: [OnceLock<Elementary>; FUNCTIONS.len()] = [const { OnceLock::new() }; FUNCTIONS.len()];
    static DOUBLE: [OnceLock<Elementary>; FUNCTIONS.len()] = [const { OnceLock::new() }; FUNCTIONS.len()];
    let index = FUNCTIONS.iter().position(|&function| function == op)?;
    match scalar {
        Scalar::F32 => Some(SINGLE[index].get_or_init(|| trace_elementary::<f32>(op))),
        Scalar::F64 => Some(DOUBLE[index].get_or_init(|| trace_elementary::<f64>(op))),
        _ => None,
    }
}

/// The sine and the cosine of one angle, as positions among the terms that they share.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct SinCos {
    pub terms: Formula,
    pub sine: usize,
    pub cosine: usize,
    /// True where the two are wrong, and only the routines are right.
    pub is_huge: usize,
}

/// For `F32` or `F64`.
pub fn sin_cos(scalar: Scalar) -> &'static SinCos {
    static BOTH: LazyLock<[SinCos; 2]> = LazyLock::new(|| [trace_sin_cos::<f32>(), trace_sin_cos::<f64>()]);
    &BOTH[usize::from(scalar == Scalar::F64)]
}

fn trace_sin_cos<F: Float>() -> SinCos {
    let tape = RefCell::new(vec![(Term::Argument, F::SCALAR)]);
    let angle = Traced::<F>::Term(&tape, 0);
    let is_huge = math::is_huge_angle(angle).term(&tape);
    let (sine, cosine) = math::sin_cos(angle);
    SinCos { sine: sine.term(&tape), cosine: cosine.term(&tape), is_huge, terms: tape.take() }
}

fn trace_elementary<F: Float>(op: Op) -> Elementary {
    macro_rules! traced {
        ($arguments:tt $usual:ident) => {
            Elementary { usual: traced!(@$usual $arguments), rare: None }
        };
        ($arguments:tt $usual:ident unless $test:ident => $rare:ident) => {
            Elementary {
                usual: traced!(@$usual $arguments),
                rare: Some(Rare { test: traced!(@$test $arguments), formula: traced!(@$rare $arguments) }),
            }
        };
        (@$function:ident($($argument:ident),*)) => {
            trace::<F, _, _>(|[$($argument),*]| math::$function($($argument),*))
        };
    }
    match op {
        Op::Exp => traced!((x) exp),
        Op::Exp2 => traced!((x) exp2),
        Op::Expm1 => traced!((x) expm1),
        Op::Tanh => traced!((x) tanh),
        Op::Log => traced!((x) log),
        Op::Log2 => traced!((x) log2),
        Op::Log1p => traced!((x) log1p),
        Op::Erf if F::IS_DOUBLE => traced!((x) erf_f64),
        Op::Erf => traced!((x) erf),
        Op::Erfc => traced!((x) erfc),
        Op::Cbrt => traced!((x) cbrt),
        Op::Sin => traced!((x) sin unless is_huge_angle => sin_of_huge),
        Op::Cos => traced!((x) cos unless is_huge_angle => cos_of_huge),
        Op::Tan => traced!((x) tan unless is_huge_angle => tan_of_huge),
        Op::Lgamma => traced!((x) lgamma unless is_special_gamma => lgamma_of_special),
        Op::Atan2 => traced!((y, x) atan2 unless is_special_point => atan2_of_special),
        Op::Pow => traced!((x, y) pow unless is_special_power => pow_of_special),
        _ => unreachable!("{op:?} is no elementary function"),
    }
}

fn trace<F: Typed, Out: Typed, const N: usize>(
    function: impl for<'t> Fn([Traced<'t, F>; N]) -> Traced<'t, Out>,
) -> Formula {
    let tape = RefCell::new(vec![(Term::Argument, F::SCALAR); N]);
    let result = function(std::array::from_fn(|index| Traced::Term(&tape, index))).term(&tape);
    let mut terms = tape.into_inner();
    terms.truncate(result + 1);
    terms
}

trait Float: Real<Bits: Typed, Truth = bool, Wide = f64> + Typed {}

impl Float for f32 {}
impl Float for f64 {}

trait Typed: Lane {
    const SCALAR: Scalar;
}

macro_rules! typed {
    ($($type:ty => $scalar:ident),*) => {$(
        impl Typed for $type {
            const SCALAR: Scalar = Scalar::$scalar;
        }
    )*};
}

typed!(f32 => F32, f64 => F64, i32 => I32, i64 => I64, u8 => Pred);

type Tape = RefCell<Formula>;

#[derive(Clone, Copy)]
enum Traced<'t, T> {
    Known(T),
    Term(&'t Tape, usize),
}

fn push(tape: &Tape, term: Term, scalar: Scalar) -> usize {
    tape.borrow_mut().push((term, scalar));
    tape.borrow().len() - 1
}

impl<'t, T: Typed> Traced<'t, T> {
    fn term(self, tape: &Tape) -> usize {
        match self {
            Self::Known(value) => push(tape, Term::Constant(value.to_word()), T::SCALAR),
            Self::Term(_, term) => term,
        }
    }

    /// `fold` gives the result if all operands are known.
    fn apply<U: Typed, const N: usize>(op: Op, operands: [Self; N], fold: impl Fn([T; N]) -> U) -> Traced<'t, U> {
        let tape =
            operands.iter().find_map(|operand| if let Self::Term(tape, _) = *operand { Some(tape) } else { None });
        let Some(tape) = tape else {
            return Traced::Known(fold(
                operands.map(|operand| if let Self::Known(value) = operand { value } else { T::default() }),
            ));
        };
        Traced::Term(tape, push(tape, Term::Apply(op, operands.map(|operand| operand.term(tape)).into()), U::SCALAR))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<F: Real + Typed> ops::$operator for Traced<'_, F> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::apply(Op::$operator, [self, other], |[a, b]| ops::$operator::$method(a, b))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

macro_rules! shifts {
    ($($operator:ident $method:ident),*) => {$(
        impl<I: Bits + Typed> ops::$operator<u32> for Traced<'_, I> {
            type Output = Self;

            fn $method(self, count: u32) -> Self {
                Self::apply(Op::$operator, [self, Self::integer(count.into())], |[a, _]| ops::$operator::$method(a, count))
            }
        }
    )*};
}

shifts!(Shl shl, Shr shr);

impl<F: Real + Typed> ops::Neg for Traced<'_, F> {
    type Output = Self;

    fn neg(self) -> Self {
        Self::apply(Op::Neg, [self], |[a]| -a)
    }
}

impl ops::BitAnd for Traced<'_, u8> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self::apply(Op::And, [self, other], |[a, b]| a & b)
    }
}

impl ops::BitOr for Traced<'_, u8> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self::apply(Op::Or, [self, other], |[a, b]| a | b)
    }
}

impl ops::Not for Traced<'_, u8> {
    type Output = Self;

    fn not(self) -> Self {
        Self::apply(Op::Xor, [self, Self::Known(1)], |[a, b]| a ^ b)
    }
}

impl<I: Bits + Typed> Bits for Traced<'_, I> {
    fn integer(value: i64) -> Self {
        Self::Known(I::integer(value))
    }

    fn sum(self, other: Self) -> Self {
        Self::apply(Op::Add, [self, other], |[a, b]| a.sum(b))
    }

    fn difference(self, other: Self) -> Self {
        Self::apply(Op::Sub, [self, other], |[a, b]| a.difference(b))
    }

    fn and(self, other: Self) -> Self {
        Self::apply(Op::And, [self, other], |[a, b]| a.and(b))
    }

    fn xor(self, other: Self) -> Self {
        Self::apply(Op::Xor, [self, other], |[a, b]| a.xor(b))
    }
}

impl<'t, F: Float> Real for Traced<'t, F> {
    type Bits = Traced<'t, F::Bits>;
    type Truth = Traced<'t, u8>;
    type Wide = Traced<'t, f64>;
    const MANTISSA_BITS: u32 = F::MANTISSA_BITS;

    fn of(value: f64) -> Self {
        Self::Known(F::of(value))
    }

    fn bits(self) -> Self::Bits {
        Self::apply(Op::Bitcast, [self], |[a]| a.bits())
    }

    fn with_bits(bits: Self::Bits) -> Self {
        Traced::apply(Op::Bitcast, [bits], |[a]| F::with_bits(a))
    }

    fn fma(self, factor: Self, addend: Self) -> Self {
        Self::apply(Op::Fma, [self, factor, addend], |[a, b, c]| a.fma(b, c))
    }

    fn size(self) -> Self {
        Self::apply(Op::Abs, [self], |[a]| a.size())
    }

    fn rounded(self) -> Self {
        Self::apply(Op::RoundEven, [self], |[a]| a.rounded())
    }

    fn widen(self) -> Self::Wide {
        Self::apply(Op::Convert, [self], |[a]| a.widen())
    }

    fn narrow(wide: Self::Wide) -> Self {
        Traced::apply(Op::Convert, [wide], |[a]| F::narrow(a))
    }

    fn may_hold(truth: Self::Truth) -> bool {
        !matches!(truth, Traced::Known(0))
    }

    fn with_sign_of(self, other: Self) -> Self {
        let bitwise = |op, operands, fold: fn(u64, u64) -> u64| {
            Traced::apply(op, operands, |[a, b]: [F::Bits; 2]| F::Bits::from_word(fold(a.to_word(), b.to_word())))
        };
        let sign = bitwise(Op::And, [other.bits(), Self::of(-0.0).bits()], |a, b| a & b);
        Self::with_bits(bitwise(Op::Or, [self.bits(), sign], |a, b| a | b))
    }

    fn capped(self, limit: Self) -> Self {
        Self::apply(Op::Min, [self, limit], |[a, b]| a.capped(b))
    }

    fn is_below(self, other: Self) -> Self::Truth {
        Self::apply(Op::Lt, [self, other], |[a, b]| a.is_below(b).into())
    }

    fn is_at_most(self, other: Self) -> Self::Truth {
        Self::apply(Op::Le, [self, other], |[a, b]| a.is_at_most(b).into())
    }

    fn equals(self, other: Self) -> Self::Truth {
        Self::apply(Op::Eq, [self, other], |[a, b]| a.equals(b).into())
    }

    fn choose(truth: Self::Truth, yes: Self, no: Self) -> Self {
        match truth {
            Traced::Known(truth) => [no, yes][usize::from(truth)],
            Traced::Term(tape, truth) => {
                let operands = vec![truth, yes.term(tape), no.term(tape)];
                Self::Term(tape, push(tape, Term::Apply(Op::Select, operands), F::SCALAR))
            }
        }
    }
}
