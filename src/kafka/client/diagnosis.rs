//! Why a connection failed, in plain words. librdkafka tells the causes apart only in its text.

use std::fmt;

use crate::plumbing::Throttle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Dns,
    Refused,
    Silent,
    ListenerIsPlaintext,
    ListenerWantsTls,
    ListenerWantsSasl,
    ListenerHasNoSasl,
    /// Untrusted or wrong name. Only a second connection can tell which.
    Unverified,
    Untrusted,
    WrongName,
    ClientCertificate,
    Mechanism,
    Password,
    Token,
    NoToken,
    Unusable,
}

const NO_TOKEN: &str = "Failed to acquire SASL OAUTHBEARER token: ";

/// The first sign that the text holds decides.
const SIGNS: [(&str, Fault); 18] = [
    (NO_TOKEN, Fault::NoToken),
    ("Failed to resolve", Fault::Dns),
    ("Connection refused", Fault::Refused),
    ("No route to host", Fault::Silent),
    ("Network is unreachable", Fault::Silent),
    ("Connection setup timed out", Fault::Silent),
    ("certificate verify failed", Fault::Unverified),
    ("alert certificate", Fault::ClientCertificate),
    ("alert bad certificate", Fault::ClientCertificate),
    ("alert unknown ca", Fault::ClientCertificate),
    ("wrong version number", Fault::ListenerIsPlaintext),
    // A TLS alert, read as a length.
    ("Invalid response size 3525", Fault::ListenerWantsTls),
    ("not valid in current SASL state", Fault::ListenerHasNoSasl),
    ("Unsupported SASL mechanism", Fault::Mechanism),
    ("invalid_token", Fault::Token),
    ("insufficient_scope", Fault::Token),
    ("OAUTHBEARER", Fault::Token),
    ("SASL authentication error", Fault::Password),
];

impl Fault {
    fn advice(self) -> &'static str {
        match self {
            Self::Dns => {
                "DNS cannot resolve the broker's name; check kafka.brokers, and that the name resolves from this pod"
            }
            Self::Refused => {
                "the connection was refused; check the port in kafka.brokers, and that the broker is running"
            }
            Self::Silent => {
                "the broker does not answer; check its address, and firewalls and network policies on the way"
            }
            Self::ListenerIsPlaintext => {
                "the listener does not seem to speak TLS; use the broker's TLS port, or turn kafka.tls off"
            }
            Self::ListenerWantsTls => {
                "the listener seems to expect TLS; set kafka.tls.enabled or kafka.tls.ca_file, or use the plaintext port. A proxy with no broker behind it looks the same"
            }
            Self::ListenerWantsSasl => {
                "the listener seems to expect a SASL login; set kafka.sasl.mechanism and the credentials"
            }
            Self::ListenerHasNoSasl => {
                "the listener takes no SASL login; use the broker's SASL port, or remove kafka.sasl"
            }
            Self::Unverified => {
                "the broker's TLS certificate is untrusted or for another name; `pillion check --connect` tells which"
            }
            Self::Untrusted => {
                "the broker's TLS certificate is not trusted; set kafka.tls.ca_file to the authority that signed it, and check that it has not expired"
            }
            Self::WrongName => {
                "the broker's TLS certificate is for another host name; connect by a name that it lists, or add this one to it"
            }
            Self::ClientCertificate => {
                "the broker wants a client certificate that it trusts; set kafka.tls.cert_file and key_file to one that has not expired"
            }
            Self::Mechanism => {
                "the listener does not offer this SASL mechanism; set kafka.sasl.mechanism to one that it lists"
            }
            Self::Password => {
                "the broker refused the username or password; check kafka.sasl.username and the password"
            }
            Self::Token => {
                "the broker refused the OAuth token; check its issuer, audience, scope and expiry, and kafka.sasl.extensions"
            }
            Self::NoToken => "cannot get an OAuth token",
            Self::Unusable => "the TLS or SASL settings cannot be used",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub fault: Fault,
    /// librdkafka's own words.
    pub detail: String,
}

impl Diagnosis {
    /// `None` if the text is not about a failure to connect.
    pub fn of(text: &str) -> Option<Self> {
        let Some(&(_, fault)) = SIGNS.iter().find(|(sign, _)| text.contains(sign)) else {
            return Self::of_hang_up(text);
        };
        let text = text.rsplit(NO_TOKEN).next()?;
        // Without the time taken, a repeat reads the same. The hint names settings that we set.
        let ends = [" (after ", ": broker certificate could"];
        let end = ends.iter().filter_map(|end| text.find(end)).min();
        let detail = text[..end.unwrap_or(text.len())].to_owned();
        Some(Self { fault, detail })
    }

    /// A listener of another kind just hangs up, and only the moment tells its kind. Reads
    /// `ssl://kafka:9093/bootstrap: Disconnected: ... (after 3ms in state UP)`.
    fn of_hang_up(text: &str) -> Option<Self> {
        let signs = ["Disconnected", "Broken pipe"];
        signs.iter().find(|&sign| text.contains(sign))?;
        // Once the brokers are known, a hang-up is more likely a restart.
        let (broker, _) = text.split_once("/bootstrap: ")?;
        let (millis, state) = text.rsplit_once("(after ")?.1.split_once("ms in state ")?;
        let (fault, moment) = match state.split([',', ')']).next()? {
            "SSL_HANDSHAKE" => (Fault::ListenerIsPlaintext, "in the TLS handshake"),
            "APIVERSION_QUERY" if broker.contains("ssl://") => {
                (Fault::ClientCertificate, "after the TLS handshake")
            }
            "APIVERSION_QUERY" => (Fault::ListenerWantsTls, "at once"),
            "UP" if !broker.starts_with("sasl_") && millis.parse::<u32>().ok()? < 2000 => {
                (Fault::ListenerWantsSasl, "on the first request")
            }
            _ => return None,
        };
        let detail = format!("{broker} hung up {moment}");
        Some(Self { fault, detail })
    }
}

/// One client's failures to connect, which librdkafka may repeat many times a second.
#[derive(Default)]
pub struct Diagnoses {
    pub last: Option<Diagnosis>,
    log: Throttle,
}

impl Diagnoses {
    /// The diagnosis in words, if it is news.
    pub fn note(&mut self, diagnosis: Diagnosis) -> Option<String> {
        let words = diagnosis.to_string();
        // A name often has an IPv6 address too, on which nothing listens.
        let is_aside = matches!(diagnosis.fault, Fault::Refused | Fault::Silent)
            && diagnosis.detail.contains("ipv6#");
        if !is_aside || self.last.is_none() {
            self.last = Some(diagnosis);
        }
        self.log.allows_about(&words).then_some(words)
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (advice, detail) = (self.fault.advice(), &self.detail);
        match self.fault {
            Fault::NoToken | Fault::Unusable => write!(f, "{advice}: {detail}"),
            _ => write!(f, "{advice} ({detail})"),
        }
    }
}
