//! A certificate authority.

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};
use rig::unique;

/// A certificate and its key.
pub struct Identity {
    pub certificate: X509,
    pub key: PKey<Private>,
}

impl Identity {
    pub fn authority() -> Self {
        Self::make(&unique("authority"), None).unwrap()
    }

    /// A certificate for `name`, which is a user, a host name or an IP address.
    pub fn issue(&self, name: &str) -> Self {
        Self::make(name, Some(self)).unwrap()
    }

    pub fn certificate_pem(&self) -> String {
        String::from_utf8(self.certificate.to_pem().unwrap()).unwrap()
    }

    pub fn key_pem(&self) -> String {
        String::from_utf8(self.key.private_key_to_pem_pkcs8().unwrap()).unwrap()
    }

    fn make(name: &str, issuer: Option<&Self>) -> Result<Self, ErrorStack> {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
        let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
        let mut subject = X509Name::builder()?;
        subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
        let subject = subject.build();

        let mut draft = X509::builder()?;
        draft.set_version(2)?;
        draft.set_serial_number(&*BigNum::from_u32(fastrand::u32(1..))?.to_asn1_integer()?)?;
        draft.set_subject_name(&subject)?;
        draft.set_issuer_name(issuer.map_or(&subject, |it| it.certificate.subject_name()))?;
        draft.set_pubkey(&key)?;
        draft.set_not_before(&*Asn1Time::from_unix(0)?)?;
        draft.set_not_after(&*Asn1Time::days_from_now(1)?)?;
        let context = draft.x509v3_context(None, None);
        let extension = match (issuer, name.parse::<std::net::IpAddr>()) {
            (None, _) => BasicConstraints::new().critical().ca().build(),
            (_, Ok(_)) => SubjectAlternativeName::new().ip(name).build(&context),
            (_, Err(_)) => SubjectAlternativeName::new().dns(name).build(&context),
        };
        draft.append_extension(extension?)?;
        draft.sign(issuer.map_or(&key, |it| &it.key), MessageDigest::sha256())?;
        let certificate = draft.build();
        Ok(Self { certificate, key })
    }
}
