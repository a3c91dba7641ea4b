//! Credentials that change under a running sidecar. In each test the old ones stop working.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rig::{Record, Settings, Sidecar, unique, wait_until};

use super::authority::Identity;
use super::broker::{BROKER, Mounted, SESSION_SECONDS, USER};
use super::issuer::{Issuer, token};
use super::traffic::Traffic;

const TOKEN_SECONDS: u64 = 8;
const EVERYTHING: &str = "--topic * --group * --operation All";

/// The sidecar under test and a peer, with a partition each.
struct Pair {
    traffic: Traffic,
    sidecar: Sidecar,
    peer: Sidecar,
    peer_joins: usize,
    peer_rebalances: f64,
}

impl Pair {
    fn start(traffic: Traffic, settings: Settings, protocol: &str) -> Self {
        let peer = traffic.group.sidecar().pod("app-1");
        // A cooperative member can go through a rebalance and keep its partitions.
        let peer = peer
            .set("log.level", "debug")
            .set("kafka.properties.debug", "cgrp");
        let peer = peer.set("kafka.protocol", protocol).start();
        let sidecar = traffic
            .complete(settings)
            .set("kafka.protocol", protocol)
            .start();
        sidecar.wait_until_owning(1);
        peer.wait_until_owning(1);
        traffic.pass_through(&sidecar);
        Self {
            peer_joins: joins_of(&peer),
            peer_rebalances: rebalances_of(&peer),
            traffic,
            sidecar,
            peer,
        }
    }

    #[track_caller]
    fn assert_undisturbed_for(&self, seconds: u64) {
        self.traffic.pass_through_for(&self.sidecar, seconds);
        assert_eq!(rebalances_of(&self.peer), self.peer_rebalances);
        assert_eq!(joins_of(&self.peer), self.peer_joins);
        assert_eq!(
            self.sidecar.metric("pillion_partitions_lost_total", &[]),
            0.0
        );
    }
}

fn rebalances_of(sidecar: &Sidecar) -> f64 {
    sidecar.metric("pillion_rebalances_total", &[])
}

fn joins_of(sidecar: &Sidecar) -> usize {
    let changes = sidecar.log().matches("changed join state").count();
    assert_ne!(changes, 0, "librdkafka's log of the first join");
    changes
}

struct CertificateFiles {
    authority: Mounted,
    certificate: Mounted,
    key: Mounted,
}

fn start_with_certificate(identity: &Identity, protocol: &str) -> (Pair, CertificateFiles) {
    let files = CertificateFiles {
        authority: BROKER.file(&BROKER.authority.certificate_pem()),
        certificate: BROKER.file(&identity.certificate_pem()),
        key: BROKER.file(&identity.key_pem()),
    };
    let traffic = Traffic::new();
    let settings = BROKER
        .plaintext(&traffic.group, "MUTUAL")
        .set("kafka.tls.ca_file", &files.authority)
        .set("kafka.tls.cert_file", &files.certificate)
        .set("kafka.tls.key_file", &files.key);
    (Pair::start(traffic, settings, protocol), files)
}

fn rotate_the_certificate(protocol: &str) {
    let old = unique("old");
    BROKER.add_acl(&format!("--allow-principal User:{old} {EVERYTHING}"));
    let (pair, files) = start_with_certificate(&BROKER.authority.issue(&old), protocol);
    let Pair {
        sidecar, traffic, ..
    } = &pair;
    let record = Record::new("on lease", "").partition(sidecar.owned()[0]);
    traffic.group.topic.produce([record]);
    let on_lease = sidecar.take(1);
    let assigned = || sidecar.metric("pillion_partitions_assigned_total", &[]);
    let assigned_before = assigned();

    let new = BROKER.authority.issue(USER);
    files.certificate.replace(&new.certificate_pem());
    files.key.replace(&new.key_pem());
    sidecar.wait_for_log("reconnecting under the same instance id");
    sidecar.ack(&on_lease);
    wait_until("the new client has joined", || assigned() > assigned_before);

    BROKER.add_acl(&format!("--deny-principal User:{old} {EVERYTHING}"));
    pair.assert_undisturbed_for(1);
}

#[test]
fn a_new_certificate_takes_effect() {
    rotate_the_certificate("classic");
}

#[test]
fn a_new_certificate_takes_effect_under_kip_848() {
    rotate_the_certificate("consumer");
}

#[test]
fn certificates_that_do_not_work_leave_the_old_ones_in_force() {
    let old = BROKER.authority.issue(USER);
    let (pair, files) = start_with_certificate(&old, "classic");
    let assert_kept = |cause: &str| {
        let line = pair.sidecar.wait_for_log(cause);
        assert!(
            line["message"].to_string().contains("keeping the old"),
            "{line}"
        );
        pair.assert_undisturbed_for(0);
    };
    let (new, stranger) = (BROKER.authority.issue(USER), Identity::authority());

    files.certificate.replace("");
    assert_kept("the file is empty");
    files.certificate.replace(&new.certificate_pem()[..200]);
    assert_kept("error reading certificate");
    files.certificate.replace(&new.certificate_pem());
    assert_kept("mismatch");

    let untrusted = stranger.issue(USER);
    files.certificate.replace(&untrusted.certificate_pem());
    files.key.replace(&untrusted.key_pem());
    assert_kept("wants a client certificate");
    files.authority.replace(&stranger.certificate_pem());
    assert_kept("is not trusted");
    assert!(!pair.sidecar.log().contains("reconnecting"));
}

#[test]
fn a_new_password_takes_effect() {
    let (user, traffic) = (unique("user"), Traffic::new());
    BROKER.set_password(&user, "old");
    BROKER.add_acl(&format!("--allow-principal User:{user} {EVERYTHING}"));
    let file = BROKER.file("old");
    let with_old = BROKER
        .sasl(&traffic.group, "SCRAM-SHA-512", &user, "old")
        .set("kafka.brokers", BROKER.cluster.listener("RENEWING"));
    let settings = with_old.clone().set("kafka.sasl.password_file", &file);
    let pair = Pair::start(traffic, settings, "classic");

    BROKER.set_password(&user, "new");
    file.replace("new\n");
    pair.sidecar.wait_for_log("the password has changed");
    assert_eq!(with_old.cli(&["check", "--connect"]).code, Some(1));
    pair.assert_undisturbed_for(2 * SESSION_SECONDS);
}

#[test]
fn a_new_token_file_takes_effect() {
    let traffic = Traffic::new();
    let file = BROKER.file(&token(TOKEN_SECONDS as i64));
    let settings = BROKER.oauth(&traffic.group, "RENEWING");
    let settings = settings.set("kafka.sasl.token_file", &file);
    thread::scope(|scope| {
        let (_running, stopped) = mpsc::channel::<()>();
        scope.spawn(move || {
            while stopped.recv_timeout(Duration::from_secs(2)) == Err(RecvTimeoutError::Timeout) {
                file.replace(&token(TOKEN_SECONDS as i64));
            }
        });
        let pair = Pair::start(traffic, settings, "classic");
        pair.assert_undisturbed_for(TOKEN_SECONDS + 1);
    });
}

#[test]
fn tokens_are_renewed_with_a_new_client_secret() {
    let (traffic, issuer) = (Traffic::new(), Issuer::start("old", TOKEN_SECONDS as i64));
    let file = BROKER.file("old");
    let settings = issuer.client(BROKER.oauth(&traffic.group, "RENEWING"));
    let settings = settings.set("kafka.sasl.client_secret_file", &file);
    let pair = Pair::start(traffic, settings, "classic");

    issuer.set_secret("new");
    pair.sidecar.wait_for_log("invalid_client");
    file.replace("new");
    pair.assert_undisturbed_for(TOKEN_SECONDS);
}
