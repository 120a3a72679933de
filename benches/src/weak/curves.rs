//! Three small curves on RustCrypto's generic arithmetic. Each has a = -3.
//!
//! That arithmetic needs the field and the order to be of one length, which secp160r1's are not, so
//! brainpoolP160t1 (RFC 5639) stands for the 160-bit curves. The others are NIST's.

macro_rules! curve {
    (
        $module:ident, $uint:ident, $size:ident,
        field: $field:literal, $field_non_residue:literal,
        order: $order:literal, $order_non_residue:literal,
        b: $b:literal,
        generator: $x:literal, $y:literal
    ) => {
        #[allow(dead_code, deprecated, reason = "both come from primefield's macros")]
        pub(crate) mod $module {
            use elliptic_curve::bigint::{Odd, $uint as Uint};

            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
            pub struct Curve;

            impl elliptic_curve::Curve for Curve {
                type FieldBytesSize = elliptic_curve::consts::$size;
                type Uint = Uint;
                const ORDER: Odd<Uint> = Odd::<Uint>::from_be_hex($order);
            }

            impl elliptic_curve::PrimeCurve for Curve {}

            impl ecdsa::EcdsaCurve for Curve {
                const NORMALIZE_S: bool = false;
            }

            impl elliptic_curve::CurveArithmetic for Curve {
                type AffinePoint = primeorder::AffinePoint<Self>;
                type ProjectivePoint = primeorder::ProjectivePoint<Self>;
                type Scalar = scalar::Element;
            }

            impl elliptic_curve::hazmat::FieldArithmetic for Curve {
                type FieldElement = field::Element;
            }

            impl primeorder::PrimeCurveParams for Curve {
                type PointArithmetic = primeorder::point_arithmetic::EquationAIsMinusThree;
                type Backend = primeorder::mul_backend::VariableOnly;
                const EQUATION_A: field::Element = field::Element::from_u64(3).neg();
                const EQUATION_B: field::Element = field::Element::from_hex_vartime($b);
                const GENERATOR: (field::Element, field::Element) =
                    (field::Element::from_hex_vartime($x), field::Element::from_hex_vartime($y));
            }

            mod field {
                prime_field!($field, $field_non_residue);

                impl elliptic_curve::ops::BatchInvert for Element {}
            }

            mod scalar {
                prime_field!($order, $order_non_residue);
                scalar_traits!();
            }
        }
    };
}

macro_rules! prime_field {
    ($modulus:literal, $non_residue:literal) => {
        use elliptic_curve::ff::PrimeField;
        use elliptic_curve::subtle::{Choice, ConstantTimeEq, CtOption};

        use super::Uint;

        primefield::monty_field_params! {
            name: Params, modulus: $modulus, uint: Uint, byte_order: primefield::ByteOrder::BigEndian,
            multiplicative_generator: $non_residue, doc: "The modulus."
        }
        primefield::monty_field_element! { name: Element, params: Params, uint: Uint, doc: "A residue." }
        primefield::monty_field_arithmetic! { name: Element, params: Params, uint: Uint }
    };
}

macro_rules! scalar_traits {
    () => {
        use elliptic_curve::ops::Reduce;
        use elliptic_curve::scalar::{FromUintUnchecked, IsHigh};
        use elliptic_curve::{Curve as _, FieldBytes};

        use super::Curve;

        elliptic_curve::scalar_impls!(Curve, Element);
        wnaf::impl_wnaf_size_for_scalar!(Element);

        impl AsRef<Self> for Element {
            fn as_ref(&self) -> &Self {
                self
            }
        }

        impl FromUintUnchecked for Element {
            type Uint = Uint;

            fn from_uint_unchecked(number: Uint) -> Self {
                Self::from_uint_unchecked(number)
            }
        }

        impl IsHigh for Element {
            fn is_high(&self) -> Choice {
                u8::from(self.to_canonical() > Curve::ORDER.shr_vartime(1)).into()
            }
        }

        impl Reduce<Uint> for Element {
            fn reduce(number: &Uint) -> Self {
                Self::from_uint_unchecked(number.rem_vartime(Curve::ORDER.as_nz_ref()))
            }
        }

        impl Reduce<FieldBytes<Curve>> for Element {
            fn reduce(bytes: &FieldBytes<Curve>) -> Self {
                let mut padded = [0; Uint::BYTES];
                padded[Uint::BYTES - bytes.len()..].copy_from_slice(bytes);
                Self::reduce(&Uint::from_be_slice(&padded))
            }
        }
    };
}

curve! {
    p160, U192, U20,
    field: "00000000e95e4a5f737059dc60dfc7ad95b3d8139515620f", 3,
    order: "00000000e95e4a5f737059dc60df5991d45029409e60fc09", 5,
    b: "7a556b6dae535b7b51ed2c4d7daa7a0b5c55f380",
    generator: "b199b13b9b34efc1397e64baeb05acc265ff2378", "add6718b7c7c1961f0991b842443772152c9e0ad"
}

curve! {
    p192, U192, U24,
    field: "fffffffffffffffffffffffffffffffeffffffffffffffff", 11,
    order: "ffffffffffffffffffffffff99def836146bc9b1b4d22831", 3,
    b: "64210519e59c80e70fa7e9ab72243049feb8deecc146b9b1",
    generator: "188da80eb03090f67cbf20eb43a18800f4ff0afd82ff1012", "07192b95ffc8da78631011ed6b24cdd573f977a11e794811"
}

curve! {
    p224, U256, U28,
    field: "00000000ffffffffffffffffffffffffffffffff000000000000000000000001", 11,
    order: "00000000ffffffffffffffffffffffffffff16a2e0b8f03e13dd29455c5c2a3d", 2,
    b: "b4050a850c04b3abf54132565044b0b7d7bfd8ba270b39432355ffb4",
    generator: "b70e0cbd6bb4bf7f321390b94a03c1d356c21122343280d6115c1d21", "bd376388b5f723fb4c22dfe6cd4375a05a07476444d5819985007e34"
}
