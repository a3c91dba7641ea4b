//! A push that the app declines is first its own lane's trouble.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rig::{Delivery, Group, Kafka, Port, Settings, Sidecar, wait_for_eq, wait_until};
use serde_json::json;

use super::app::App;
use crate::samples::{backlog, contents, dead_lettering, origins, patient};
use crate::webhook::{Answer, Webhook};

struct Scene {
    app: Arc<App>,
    sidecar: Sidecar,
    _webhook: Webhook,
    _port: Port,
}

impl Scene {
    fn start(
        settings: Settings,
        decline: impl Fn(&Delivery) -> Option<Answer> + Send + Sync + 'static,
    ) -> Self {
        let (app, port) = (Arc::new(App::new(json!({}))), Port::claim());
        let books = Arc::clone(&app);
        let webhook = Webhook::start(&port, move |batch| {
            decline(&batch.records[0]).unwrap_or_else(|| {
                books.accept(&batch.records);
                Answer::Ok
            })
        });
        Self {
            app,
            sidecar: settings.set("push.url", Webhook::url(&port)).start(),
            _webhook: webhook,
            _port: port,
        }
    }

    fn wait_until_acked(&self, count: usize) {
        wait_for_eq("the records taken", count, || self.app.acks());
    }
}

#[test]
fn records_that_are_told_to_come_back_in_an_hour_hold_up_no_other() {
    let group = backlog(2, 6_000);
    let scene = Scene::start(patient(&group), |record| {
        (record.offset % 20 == 7).then_some(Answer::Busy(3_600))
    });
    scene.wait_until_acked(5_700);
    group.wait_for_committed(&[7, 7]);
    for partition in scene.sidecar.status().partitions {
        assert_eq!(partition.limited_by["code"], "retrying");
        assert!(partition.lanes.iter().all(|lane| lane["failures"] == 0));
    }
}

#[test]
fn a_record_that_keeps_getting_404_while_others_pass_is_dead_lettered_and_one_with_429_is_not() {
    let (group, dead_letters) = (backlog(1, 3_000), Kafka::shared().topic(1));
    let scene = Scene::start(
        dead_lettering(&group, &dead_letters),
        |record| match record.offset {
            100 => Some(Answer::Status(404)),
            200 => Some(Answer::Status(429)),
            _ => None,
        },
    );
    scene.wait_until_acked(2_998);
    wait_until("the commit passes the 404", || {
        keep_flowing(&group);
        group.committed() == [200]
    });
    assert_eq!(origins(&dead_letters), [100]);
    assert_eq!(scene.sidecar.status().partitions[0].lanes[0]["failures"], 0);
}

/// A record is charged for a 404 only if another has passed since its last.
fn keep_flowing(group: &Group) {
    group.topic.produce(group.topic.numbered(1));
}

#[test]
fn an_app_that_answers_502_to_everything_is_down_and_costs_no_failure() {
    let (group, dead_letters) = (backlog(2, 600), Kafka::shared().topic(1));
    let is_down = Arc::new(AtomicBool::new(false));
    let has_recovered = Arc::new(AtomicBool::new(false));
    let settings = dead_lettering(&group, &dead_letters).set("dead_letter.max_failures", 1);
    let scene = Scene::start(settings, {
        let (is_down, has_recovered) = (is_down.clone(), has_recovered.clone());
        move |record| {
            let is_down = is_down.fetch_or(record.offset == 150, Ordering::Relaxed);
            (is_down && !has_recovered.load(Ordering::Relaxed)).then_some(Answer::Status(502))
        }
    });
    let (sidecar, unavailable) = (&scene.sidecar, [("cause", "unavailable")]);
    wait_until("the sidecar has tried several times", || {
        sidecar.metric("pillion_records_retried_total", &unavailable) >= 40.0
    });
    let partitions = sidecar.status().partitions;
    assert!(
        partitions
            .iter()
            .any(|it| it.limited_by["code"] == "app_down")
    );

    has_recovered.store(true, Ordering::Relaxed);
    scene.wait_until_acked(600);
    group.wait_for_log_ends();
    assert_eq!(contents(&dead_letters), []);
}
