//! Describing topics and groups, with what this client may do to them.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as rd;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;

use super::base::{Event, Outcome, Queue, c_string, outcome, text};
use crate::engine::metadata::TopicId;

/// What the ACLs allow. Everything, where the broker does not say.
#[derive(Clone, Copy)]
pub struct Access {
    pub read: bool,
    pub write: bool,
}

pub struct TopicDescription {
    pub id: TopicId,
    pub access: Access,
}

pub struct GroupDescription {
    pub access: Access,
    pub state: String,
    pub member_ids: Vec<String>,
    pub is_classic: bool,
    pub assignor: String,
}

/// Asks one broker. Working out the access costs it a look at the ACLs for every operation.
pub fn describe_topics<C: ClientContext>(
    asker: &Client<C>,
    broker: i32,
    topics: &[&str],
    with_access: bool,
    timeout: Duration,
) -> Outcome<BTreeMap<String, Outcome<TopicDescription>>> {
    let names: Vec<CString> = topics.iter().map(|topic| c_string(topic)).collect();
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the request copies its arguments, and the descriptions live as long as their event.
    unsafe {
        let event = ask(asker, broker, timeout, |client, options, replies| {
            let collection =
                rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            rd::rd_kafka_AdminOptions_set_include_authorized_operations(
                options,
                with_access.into(),
            );
            rd::rd_kafka_DescribeTopics(client, collection, options, replies);
            rd::rd_kafka_TopicCollection_destroy(collection);
        })?;
        let result = rd::rd_kafka_event_DescribeTopics_result(event.ptr());
        let topics = list(|count| rd::rd_kafka_DescribeTopics_result_topics(result, count));
        let described = topics.into_iter().flatten().map(|&topic| {
            let description = succeeded(rd::rd_kafka_TopicDescription_error(topic)).map(|()| {
                let allowed = |n| rd::rd_kafka_TopicDescription_authorized_operations(topic, n);
                let id = rd::rd_kafka_TopicDescription_topic_id(topic);
                let high = rd::rd_kafka_Uuid_most_significant_bits(id) as u64;
                let low = rd::rd_kafka_Uuid_least_significant_bits(id) as u64;
                TopicDescription {
                    id: TopicId(((u128::from(high) << 64) | u128::from(low)).to_be_bytes()),
                    access: access(list(allowed)),
                }
            });
            (text(rd::rd_kafka_TopicDescription_name(topic)), description)
        });
        Ok(described.collect())
    }
}

/// A group that does not exist has no members.
///
/// With no `coordinator`, librdkafka looks for it. Should that time out and the coordinator come up
/// later, librdkafka aborts the process, so only a command that is about to exit may leave it out.
pub fn describe_group<C: ClientContext>(
    asker: &Client<C>,
    coordinator: Option<i32>,
    name: &str,
    timeout: Duration,
) -> Outcome<GroupDescription> {
    let (name, broker) = (c_string(name), coordinator.unwrap_or(-1));
    // SAFETY: the request copies its arguments, and the description lives as long as its event.
    unsafe {
        let event = ask(asker, broker, timeout, |client, options, replies| {
            rd::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            rd::rd_kafka_DescribeConsumerGroups(client, &mut name.as_ptr(), 1, options, replies);
        })?;
        let result = rd::rd_kafka_event_DescribeConsumerGroups_result(event.ptr());
        let groups = list(|count| rd::rd_kafka_DescribeConsumerGroups_result_groups(result, count));
        let &group = groups
            .and_then(<[_]>::first)
            .ok_or(RDKafkaErrorCode::BadMessage)?;
        succeeded(rd::rd_kafka_ConsumerGroupDescription_error(group))?;
        let allowed = |n| rd::rd_kafka_ConsumerGroupDescription_authorized_operations(group, n);
        let state = rd::rd_kafka_ConsumerGroupDescription_state(group);
        let member_ids = (0..rd::rd_kafka_ConsumerGroupDescription_member_count(group)).map(|n| {
            let member = rd::rd_kafka_ConsumerGroupDescription_member(group, n);
            text(rd::rd_kafka_MemberDescription_consumer_id(member))
        });
        Ok(GroupDescription {
            access: access(list(allowed)),
            state: text(rd::rd_kafka_consumer_group_state_name(state)),
            member_ids: member_ids.collect(),
            is_classic: rd::rd_kafka_ConsumerGroupDescription_type(group)
                != rd::rd_kafka_consumer_group_type_t::RD_KAFKA_CONSUMER_GROUP_TYPE_CONSUMER,
            assignor: text(rd::rd_kafka_ConsumerGroupDescription_partition_assignor(
                group,
            )),
        })
    }
}

/// Something that has settings on the broker.
pub enum Resource<'a> {
    Topic(&'a str),
    /// Needs Kafka 4.0.
    Group(&'a str),
}

pub fn describe_config<C: ClientContext>(
    asker: &Client<C>,
    broker: i32,
    resource: Resource,
    timeout: Duration,
) -> Outcome<BTreeMap<String, String>> {
    use rd::rd_kafka_ResourceType_t::{RD_KAFKA_RESOURCE_GROUP, RD_KAFKA_RESOURCE_TOPIC};
    let (kind, name) = match resource {
        Resource::Topic(name) => (RD_KAFKA_RESOURCE_TOPIC, c_string(name)),
        Resource::Group(name) => (RD_KAFKA_RESOURCE_GROUP, c_string(name)),
    };
    // SAFETY: the request copies its arguments, and the entries live as long as their event.
    unsafe {
        let event = ask(asker, broker, timeout, |client, options, replies| {
            let mut resource = rd::rd_kafka_ConfigResource_new(kind, name.as_ptr());
            rd::rd_kafka_DescribeConfigs(client, &mut resource, 1, options, replies);
            rd::rd_kafka_ConfigResource_destroy(resource);
        })?;
        let result = rd::rd_kafka_event_DescribeConfigs_result(event.ptr());
        let resources = list(|count| rd::rd_kafka_DescribeConfigs_result_resources(result, count));
        let &resource = (resources.and_then(<[_]>::first)).ok_or(RDKafkaErrorCode::BadMessage)?;
        outcome(rd::rd_kafka_ConfigResource_error(resource))?;
        let entries = list(|count| rd::rd_kafka_ConfigResource_configs(resource, count));
        let settings = entries.into_iter().flatten().map(|&entry| {
            let name = text(rd::rd_kafka_ConfigEntry_name(entry));
            (name, text(rd::rd_kafka_ConfigEntry_value(entry)))
        });
        Ok(settings.collect())
    }
}

/// Waits for the result of the admin request that `send` makes of one broker.
fn ask<C: ClientContext>(
    asker: &Client<C>,
    broker: i32,
    timeout: Duration,
    send: impl FnOnce(*mut rd::rd_kafka_t, *mut rd::rd_kafka_AdminOptions_t, *mut rd::rd_kafka_queue_t),
) -> Outcome<Event> {
    let (client, millis) = (asker.native_ptr(), timeout.as_millis() as i32);
    // SAFETY: the client is live, and the request copies the options.
    unsafe {
        let replies = Queue::own(rd::rd_kafka_queue_new(client));
        let options =
            rd::rd_kafka_AdminOptions_new(client, rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        rd::rd_kafka_AdminOptions_set_request_timeout(options, millis, [0; 256].as_mut_ptr(), 256);
        rd::rd_kafka_AdminOptions_set_broker(options, broker, [0; 256].as_mut_ptr(), 256);
        send(client, options, replies.ptr());
        rd::rd_kafka_AdminOptions_destroy(options);

        let event =
            Event::poll(&replies, millis + 500).ok_or(RDKafkaErrorCode::OperationTimedOut)?;
        outcome(rd::rd_kafka_event_error(event.ptr())).map(|()| event)
    }
}

fn access(allowed: Option<&[rd::rd_kafka_AclOperation_t]>) -> Access {
    use rd::rd_kafka_AclOperation_t::{RD_KAFKA_ACL_OPERATION_READ, RD_KAFKA_ACL_OPERATION_WRITE};
    let allows = |operation| allowed.is_none_or(|all| all.contains(&operation));
    Access {
        read: allows(RD_KAFKA_ACL_OPERATION_READ),
        write: allows(RD_KAFKA_ACL_OPERATION_WRITE),
    }
}

/// # Safety
/// `get` returns null, or an array that is live for `'a` and whose length it has stored.
unsafe fn list<'a, T>(get: impl FnOnce(*mut usize) -> *const T) -> Option<&'a [T]> {
    let mut count = 0;
    let first = get(&mut count);
    // SAFETY: as the caller promises.
    (!first.is_null()).then(|| unsafe { std::slice::from_raw_parts(first, count) })
}

/// # Safety
/// `error` is null or live.
unsafe fn succeeded(error: *const rd::rd_kafka_error_t) -> Outcome<()> {
    // SAFETY: as the caller promises. Null has the code for no error.
    outcome(unsafe { rd::rd_kafka_error_code(error) })
}
