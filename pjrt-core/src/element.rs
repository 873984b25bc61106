//! Element types, and the Rust types that hold them.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// The family that an [`ElementType`] belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ElementKind {
    /// True or false.
    Boolean,
    /// A two's complement integer.
    Signed,
    /// An integer without a sign.
    Unsigned,
    /// A real floating-point number.
    Float,
    /// A pair of floating-point numbers, the real part first.
    Complex,
    /// No data: a value that only orders side effects.
    Token,
}

macro_rules! element_types {
    ($($variant:ident $name:literal $kind:ident $bits:literal,)*) => {
        /// The type of an array's elements. It prints and parses as StableHLO spells it, so `S32` is `i32`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", $name, "`")] #[serde(rename = $name)] $variant,)*
        }

        impl ElementType {
            /// Every element type.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The name in StableHLO text.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The family of the type.
            pub const fn kind(self) -> ElementKind {
                match self { $(Self::$variant => ElementKind::$kind,)* }
            }

            /// The bits that one element takes on a device. A boolean takes a byte.
            pub const fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)* }
            }
        }
    };
}

element_types! {
    Pred "i1" Boolean 8,
    S2 "i2" Signed 2,
    S4 "i4" Signed 4,
    S8 "i8" Signed 8,
    S16 "i16" Signed 16,
    S32 "i32" Signed 32,
    S64 "i64" Signed 64,
    U2 "ui2" Unsigned 2,
    U4 "ui4" Unsigned 4,
    U8 "ui8" Unsigned 8,
    U16 "ui16" Unsigned 16,
    U32 "ui32" Unsigned 32,
    U64 "ui64" Unsigned 64,
    F4E2M1FN "f4E2M1FN" Float 4,
    F6E2M3FN "f6E2M3FN" Float 6,
    F6E3M2FN "f6E3M2FN" Float 6,
    F8E3M4 "f8E3M4" Float 8,
    F8E4M3 "f8E4M3" Float 8,
    F8E4M3FN "f8E4M3FN" Float 8,
    F8E4M3FNUZ "f8E4M3FNUZ" Float 8,
    F8E4M3B11FNUZ "f8E4M3B11FNUZ" Float 8,
    F8E5M2 "f8E5M2" Float 8,
    F8E5M2FNUZ "f8E5M2FNUZ" Float 8,
    F8E8M0FNU "f8E8M0FNU" Float 8,
    BF16 "bf16" Float 16,
    F16 "f16" Float 16,
    F32 "f32" Float 32,
    F64 "f64" Float 64,
    C64 "complex<f32>" Complex 64,
    C128 "complex<f64>" Complex 128,
    Token "token" Token 0,
}

impl ElementType {
    /// The bytes that one element takes on the host, where sub-byte types are not packed.
    pub const fn host_bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether several elements share a byte on a device.
    pub const fn is_sub_byte(self) -> bool {
        !self.bits().is_multiple_of(8)
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        matches!(self.kind(), ElementKind::Signed | ElementKind::Unsigned)
    }

    /// Whether this is a real floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.kind(), ElementKind::Float)
    }

    /// Whether this is a complex type.
    pub const fn is_complex(self) -> bool {
        matches!(self.kind(), ElementKind::Complex)
    }

    /// The type of a complex number's parts. Any other type is its own.
    pub const fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ElementType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|element| element.name() == name);
        found.ok_or_else(|| Error::invalid_argument(format!("unknown element type `{name}`")))
    }
}

/// A Rust type whose bytes are those of one element on the host.
pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Default + Send + Sync {
    /// The element type that it holds.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($rust:ty => $element:ident,)*) => {
        $(impl Element for $rust {
            const TYPE: ElementType = ElementType::$element;
        })*
    };
}

elements! {
    bool => Pred, i8 => S8, i16 => S16, i32 => S32, i64 => S64, u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    half::bf16 => BF16, half::f16 => F16, f32 => F32, f64 => F64,
    num_complex::Complex32 => C64, num_complex::Complex64 => C128,
}
