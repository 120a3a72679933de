//! The NIST curves as Diffie-Hellman groups (RFC 5903).

use alloc::boxed::Box;
use core::marker::PhantomData;

use hip_wire::crypto::{CryptoError, DhKey, Group, Random};
use p256::elliptic_curve::sec1::{FromSec1Point, ModulusSize, ToSec1Point};
use p256::elliptic_curve::{AffinePoint, CurveArithmetic, FieldBytesSize, Generate, SecretKey};

#[cfg(not(feature = "aws-lc"))]
use self::portable::key;
#[cfg(feature = "aws-lc")]
use crate::aws_lc::dh_key as key;
use crate::random::Rng;

pub(crate) static P256: Curve<p256::NistP256> = Curve(PhantomData);
#[cfg(feature = "p384")]
pub(crate) static P384: Curve<p384::NistP384> = Curve(PhantomData);
#[cfg(feature = "p521")]
pub(crate) static P521: Curve<p521::NistP521> = Curve(PhantomData);

pub(crate) struct Curve<C>(PhantomData<fn() -> C>);

impl<C: CurveArithmetic> Group for Curve<C>
where
    AffinePoint<C>: FromSec1Point<C> + ToSec1Point<C>,
    FieldBytesSize<C>: ModulusSize,
{
    fn generate(&self, random: &mut dyn Random) -> Result<Box<dyn DhKey>, CryptoError> {
        key(SecretKey::<C>::generate_from_rng(&mut Rng(random)))
    }
}

/// From x and y. This checks that the point is on the curve, whose order is prime.
#[cfg(not(feature = "aws-lc"))]
pub(crate) fn public_key<C: CurveArithmetic>(
    xy: &[u8],
) -> Result<p256::elliptic_curve::PublicKey<C>, CryptoError> {
    use p256::elliptic_curve::point::AffineCoordinates;
    use p256::elliptic_curve::{FieldBytes, PublicKey};

    let (x, y) = xy.split_at(xy.len() / 2);
    let point = <&FieldBytes<C>>::try_from(x).ok().zip(y.try_into().ok());
    let point = point.and_then(|(x, y)| AffinePoint::<C>::from_coordinates(x, y).into_option());
    point.and_then(|point| PublicKey::from_affine(point).ok()).ok_or(CryptoError::InvalidKey)
}

#[cfg(not(feature = "aws-lc"))]
mod portable {
    use alloc::vec::Vec;

    use hip_wire::Secret;

    use super::*;

    struct Key<C: CurveArithmetic> {
        secret: SecretKey<C>,
        public: Vec<u8>,
    }

    pub(super) fn key<C: CurveArithmetic>(
        secret: SecretKey<C>,
    ) -> Result<Box<dyn DhKey>, CryptoError>
    where
        AffinePoint<C>: FromSec1Point<C> + ToSec1Point<C>,
        FieldBytesSize<C>: ModulusSize,
    {
        #[cfg(graviola)]
        if let Some(key) = crate::graviola::dh_key(&secret) {
            return Ok(key);
        }
        let public = secret.public_key().to_sec1_point(false).as_bytes()[1..].to_vec();
        Ok(Box::new(Key { secret, public }))
    }

    impl<C: CurveArithmetic> DhKey for Key<C>
    where
        AffinePoint<C>: FromSec1Point<C> + ToSec1Point<C>,
        FieldBytesSize<C>: ModulusSize,
    {
        fn public_value(&self) -> &[u8] {
            &self.public
        }

        fn agree(&self, peer_value: &[u8]) -> Result<Secret, CryptoError> {
            let peer = public_key::<C>(peer_value)?;
            Ok(Secret::new(self.secret.diffie_hellman(&peer).raw_secret_bytes()))
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;

    #[test]
    fn curves_match_rfc_5903() {
        let file = std::fs::read(hip_testkit::testdata("vectors/rfc5903.json")).unwrap();
        let cases: serde_json::Value = serde_json::from_slice(&file).unwrap();
        let field = |case: usize, name: &str| hip_testkit::vectors::bytes(&cases[case][name]);
        let keys = [
            key(p256::SecretKey::from_slice(&field(0, "i")).unwrap()),
            key(p384::SecretKey::from_slice(&field(1, "i")).unwrap()),
            key(p521::SecretKey::from_slice(&field(2, "i")).unwrap()),
        ];
        for (case, key) in keys.map(Result::unwrap).into_iter().enumerate() {
            assert_eq!(key.public_value(), [field(case, "gix"), field(case, "giy")].concat());
            let secret = key.agree(&[field(case, "grx"), field(case, "gry")].concat()).unwrap();
            assert_eq!(secret.expose(), field(case, "girx"));
        }
    }
}
