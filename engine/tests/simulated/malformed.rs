//! Messages that no node would send. They are written as postcard encodes tuples, which is as it encodes the real ones.

use bytes::Bytes;
use serde::Serialize;

use super::*;

const PROPOSE: u32 = 3;
const LEAD: u32 = 8;
const SCAN: u32 = 10;
const BAR: u32 = 18;
const REPORT: u32 = 7;

type Envelope<T> = (Option<u64>, NodeId, u64, T);

async fn ask(engine: &Arc<Engine>, kind: u32, request: impl Serialize) -> Result<Bytes> {
    let envelope: Envelope<_> = (None, 1, 0, (kind, request));
    let answer = engine.answer(&postcard::to_stdvec(&envelope).unwrap()).await;
    postcard::from_bytes::<Envelope<Result<Bytes>>>(&answer).unwrap().3
}

#[test]
fn a_proposal_that_cannot_be_applied_is_refused_and_the_node_starts_again() {
    simulate(0, 1, async |world| {
        let disk = SimDisk::default();
        let engine = open(&world, &disk).await.unwrap();
        let topic = create(&engine, "t", TopicConfig::default()).await.unwrap();
        assert!(matches!(ask(&engine, PROPOSE, (7u64, "{")).await, Err(Error::Refused(_))));
        assert!(matches!(engine.place_partitions(topic, u32::MAX, PATIENCE).await, Err(Error::Refused(_))));
        let wide = alteration(&engine.metadata().topics[&topic], |topic| topic.config.partitions = u32::MAX);
        assert!(matches!(engine.change_topics(vec![wide], PATIENCE).await, Err(Error::Refused(_))));
        let deep = alteration(&engine.metadata().topics[&topic], |topic| topic.config = replicated(1, 5));
        assert!(matches!(engine.change_topics(vec![deep], PATIENCE).await, Err(Error::Refused(_))));
        assert_eq!(open(&world, &disk).await.unwrap().metadata().partition(log(topic, 1)), None);
    })
}

#[test]
fn the_greatest_numbers_overflow_nothing_and_take_no_memory() {
    simulate(0, 1, async |world| {
        let engine = open(&world, &SimDisk::default()).await.unwrap();
        let log = log(create(&engine, "t", TopicConfig::default()).await.unwrap(), 0);
        ask(&engine, BAR, ([TopicId(9)].as_slice(), Micros::MAX)).await.unwrap();

        let (end, offsets) = ((0u32, 0u64), (u64::MAX, u64::MAX));
        let segment = (0u64, offsets, u64::MAX, 0i64, 0i64);
        let scanned = ask(&engine, SCAN, (log, end, segment, (1u32, offsets), 1usize)).await;
        assert!(matches!(scanned, Err(Error::Io { is_missing: true, .. })), "{scanned:?}");

        let profile = (log.topic, "member", None::<Micros>, None::<(u32, u64)>);
        // No report is later, so its member is seated, and then dropped because no such incarnation runs.
        let report = ((u64::MAX, 1u64), end, vec![(1u64, (profile, vec![u32::MAX]))], Vec::<u64>::new());
        ask(&engine, LEAD, (log, world.partition(log).epoch, REPORT, report, 0i64)).await.unwrap();
        assert!(engine.owners(log.topic, PATIENCE).await.unwrap().is_empty());
    })
}

#[test]
fn errors_nested_without_end_do_not_overflow_the_stack() {
    let unknown = postcard::to_stdvec(&Error::OutcomeUnknown(Box::new(Error::Deadlock))).unwrap();
    assert!(postcard::from_bytes::<Error>(&unknown[..1].repeat(1 << 20)).is_err());
    assert!(matches!(postcard::from_bytes(&unknown), Ok(Error::OutcomeUnknown(_))));
}
