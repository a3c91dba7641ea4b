//! Each way to connect, and what an operator sees when the login is wrong.

use std::time::Duration;

use rig::{Group, Settings, Sidecar, holds_for, wait_until};

use super::broker::{BROKER, LIMITED_USER, PASSWORD, USER};
use super::issuer::{Issuer, token};
use super::traffic::Traffic;

#[track_caller]
fn assert_works(settings: impl FnOnce(&Group) -> Settings) -> Sidecar {
    let traffic = Traffic::new();
    let mut sidecar = traffic.complete(settings(&traffic.group)).start();
    traffic.pass_through(&sidecar);
    sidecar.stop();
    sidecar
}

/// The cause must be in the log, and stay the reason for not being ready.
#[track_caller]
fn assert_unready(settings: Settings, cause: &str) -> Sidecar {
    let mut sidecar = settings.spawn();
    sidecar.wait_until_live();
    assert_eq!(sidecar.wait_for_log(cause)["level"], "WARN");
    let says_why = || {
        let reply = sidecar.admin("/readyz");
        reply.status == 503 && reply.text.contains(cause)
    };
    wait_until("/readyz gives the cause", says_why);
    holds_for(Duration::from_secs(4), "/readyz gives the cause", says_why);
    let log = sidecar.log();
    assert!(log.lines().count() < 20, "the log repeats itself:\n{log}");
    sidecar
}

#[test]
fn tls_trusts_the_given_authority() {
    assert_works(|group| BROKER.tls(group, "TLS"));
}

#[test]
fn tls_trusts_the_systems_authorities_by_default() {
    let bundle = BROKER.file(&BROKER.authority.certificate_pem());
    assert_works(|group| {
        let settings = BROKER.plaintext(group, "TLS");
        settings
            .set("kafka.tls.enabled", true)
            .env("SSL_CERT_FILE", bundle)
    });
}

#[test]
fn a_certificate_for_another_host_is_refused() {
    assert_unready(BROKER.tls(&BROKER.group(), "MISNAMED"), "TLS certificate");
}

#[test]
fn mutual_tls_works() {
    assert_works(|group| BROKER.mutual_tls(group, &BROKER.authority.issue(USER)));
}

#[test]
fn a_key_that_is_not_the_certificates_ends_the_start_with_the_cause() {
    let [ours, other] = [USER; 2].map(|user| BROKER.authority.issue(user));
    let settings = BROKER.mutual_tls(&BROKER.group(), &ours);
    let mut sidecar = settings
        .set("kafka.tls.key_file", BROKER.file(&other.key_pem()))
        .spawn();
    assert_eq!(sidecar.wait().code(), Some(1));
    sidecar.wait_for_log("the key must be the certificate's");
}

#[test]
fn plain_works_under_the_least_acls() {
    assert_works(|group| BROKER.sasl(group, "PLAIN", LIMITED_USER, PASSWORD));
}

#[test]
fn plain_without_tls_works_with_a_warning() {
    let sidecar = assert_works(|group| {
        BROKER
            .plaintext(group, "UNENCRYPTED")
            .set("kafka.sasl.mechanism", "PLAIN")
            .set("kafka.sasl.username", USER)
            .set("kafka.sasl.password", PASSWORD)
    });
    assert_eq!(sidecar.wait_for_log("unencrypted")["level"], "WARN");
}

#[test]
fn scram_works_whatever_the_password_files_line_ending() {
    for (mechanism, ending) in [("SCRAM-SHA-256", "\n"), ("SCRAM-SHA-512", "\r\n")] {
        assert_works(|group| BROKER.sasl(group, mechanism, USER, &format!("{PASSWORD}{ending}")));
    }
}

#[test]
fn oauth_works_with_a_token_file_and_extensions() {
    let file = BROKER.file(&(token(600) + "\n"));
    assert_works(|group| {
        BROKER
            .oauth(group, "SASL")
            .set("kafka.sasl.token_file", file)
            .set(
                "kafka.sasl.extensions",
                "logicalCluster=lkc-1,identityPoolId=pool-1",
            )
    });
}

#[test]
fn oauth_works_with_client_credentials_and_one_token_serves_every_client() {
    let issuer = Issuer::start("secret", 600);
    assert_works(|group| {
        let settings = issuer.client(BROKER.oauth(group, "SASL"));
        settings.set("kafka.sasl.client_secret_file", BROKER.file("secret\n"))
    });
    assert_eq!(issuer.issued().len(), 1);
}

#[test]
fn client_credentials_are_form_encoded_or_else_raw_for_an_issuer_that_does_not_decode() {
    for (id, secret) in [("urn%3Ashop", "a%2Bb%2541"), ("urn:shop", "a+b%41")] {
        let issuer = Issuer::start("", 600);
        issuer.set_login(id, secret);
        let settings = issuer.client(BROKER.oauth(&BROKER.group(), "SASL"));
        let settings = settings.set("kafka.sasl.client_secret_file", BROKER.file("a+b%41"));
        let _sidecar = settings.set("kafka.sasl.client_id", "urn:shop").start();
        assert_eq!(issuer.issued().len(), 1);
    }
}

#[test]
fn a_wrong_password_is_named_and_keeps_the_pod_unready_until_it_is_corrected() {
    let (group, file) = (BROKER.group(), BROKER.file("wrong"));
    let settings = BROKER.sasl(&group, "SCRAM-SHA-512", USER, "replaced below");
    let settings = settings.set("kafka.sasl.password_file", &file);
    let mut sidecar = assert_unready(settings, "refused the username or password");

    file.replace(PASSWORD);
    sidecar.wait_until_ready();
}

#[test]
fn a_wrong_client_secret_is_named_and_keeps_the_pod_unready_until_it_is_corrected() {
    let (issuer, file) = (Issuer::start("secret", 600), BROKER.file("wrong"));
    let settings = issuer.client(BROKER.oauth(&BROKER.group(), "SASL"));
    let settings = settings.set("kafka.sasl.client_secret_file", &file);
    let mut sidecar = assert_unready(settings, "check kafka.sasl.client_id");

    file.replace("secret");
    sidecar.wait_until_ready();
}

#[test]
fn a_missing_login_is_named() {
    assert_unready(BROKER.tls(&BROKER.group(), "SASL"), "expect a SASL login");
}
