//! Seeks, retention, views and metadata, with nothing going wrong.

use millrace_engine::disk::{Disk, read_whole};

use super::*;

const SECOND: Micros = 1_000_000;

#[tokio::test]
async fn an_entry_has_these_bytes() {
    let (disk, clock) = (SimDisk::default(), Arc::new(TestClock::default()));
    let engine = open_with(&disk, clock.clone()).await.unwrap();
    let log = log(create(&engine, "t", TopicConfig::default()).await.unwrap(), 0);
    clock.advance(0x0102);
    let mut batch = BatchBuilder::with_capacity(0);
    batch.push(Record { key: Some(b"k"), headers: Some(b"h"), is_tombstone: true, row: b"row" });
    engine.produce(target(log), batch.finish(Compression::None, 7), Acks::All).await.unwrap();
    let entry = read_whole(&disk, &files_of(&disk, log)[0]).unwrap();
    let hex: String = entry.iter().map(|byte| format!("{byte:02x}")).collect();
    let expected = "4d72 01 02 00 000000  00000009 3baaaa4d 00000001 00000000 00000007 00000000 \
        0000000000000000 0000000000000000 0000000000000102 0000000000000000 0000000000000000 0000000000000000 \
        0000000000000000 fcd700a4  07 016b 0168 03726f77";
    assert_eq!(hex, expected.replace(' ', ""));
}

#[tokio::test]
async fn compressed_batches_are_smaller_and_read_back() {
    let engine = open(&SimDisk::default()).await.unwrap();
    let log = log(create(&engine, "t", TopicConfig::default()).await.unwrap(), 0);
    for (number, compression) in [Compression::Lz4, Compression::Zstd].into_iter().enumerate() {
        let mut batch = BatchBuilder::with_capacity(0);
        batch.push(Record { row: &(number as u32).to_be_bytes().repeat(5000), ..Record::default() });
        let header = engine.produce(target(log), batch.finish(compression, 0), Acks::All).await.unwrap();
        assert!(header.compression == compression && header.body_bytes < 500, "{header:?}");
    }
    assert_eq!(numbers(&engine, log).await.unwrap(), [0, 1]);
}

#[tokio::test]
async fn seeks_find_the_first_row_with_an_index_that_is_live_stored_or_rebuilt() {
    let (disk, clock) = (SimDisk::default(), Arc::new(TestClock::default()));
    let mut engine = open_with(&disk, clock.clone()).await.unwrap();
    let log = log(create(&engine, "t", TopicConfig::default()).await.unwrap(), 0);
    // Thirty rows share each time, across index points and segments.
    for number in 0..300 {
        clock.advance(if number % 30 == 0 { 10 } else { 0 });
        engine.produce(Target { segment_bytes: 40_000, ..target(log) }, batch(number, 400), Acks::All).await.unwrap();
    }
    for index in ["live", "stored", "rebuilt"] {
        let view = view(&engine, log).await;
        for time in (0..=110).rev() {
            assert_eq!(
                view.local_offset_at(time).unwrap(),
                ((time - 1).max(0) / 10 * 30) as Offset,
                "{index}, time {time}"
            );
        }
        for offset in 0..300 {
            assert_eq!(view.read(offset..300, 1).unwrap().batches[0].header.first_offset, offset, "{index}");
        }
        engine.close().unwrap();
        let indexes: Vec<_> =
            files_of(&disk, log).into_iter().filter(|path| path.extension().unwrap() == "index").collect();
        assert_eq!(indexes.len(), 4);
        if index == "stored" {
            indexes.iter().for_each(|path| disk.remove(path).unwrap());
        }
        engine = open(&disk).await.unwrap();
    }
}

#[tokio::test]
async fn retention_takes_whole_segments_after_their_readers_and_offsets_go_on() {
    let (disk, clock) = (SimDisk::default(), Arc::new(TestClock::default()));
    let engine = open_with(&disk, clock.clone()).await.unwrap();
    let config = TopicConfig { retention: Some(10 * SECOND), retention_bytes: Some(6000), ..TopicConfig::default() };
    let log = log(create(&engine, "t", config).await.unwrap(), 0);
    for number in 0..5 {
        produce(&engine, log, number, 3000).await.unwrap();
    }
    let reader = view(&engine, log).await;
    engine.upkeep().await.unwrap();
    assert_eq!(numbers(&engine, log).await.unwrap(), [3, 4]);
    for number in [5, 6, 3, 4] {
        produce(&engine, log, number, 3000).await.unwrap();
    }
    engine.upkeep().await.unwrap();
    assert_eq!(rows(&reader).unwrap().len(), 5);
    assert_eq!(files_of(&disk, log).len(), 5 + 2, "a reader keeps only the files that it can read");
    drop(reader);

    clock.wall.fetch_add(3600 * SECOND, Ordering::Relaxed);
    engine.upkeep().await.unwrap();
    assert_eq!(numbers(&engine, log).await.unwrap(), [3, 4], "a jump of the wall clock expired rows");
    assert_eq!(files_of(&disk, log).len(), 2);

    clock.advance(10 * SECOND);
    engine.upkeep().await.unwrap();
    let engine = open(&disk.reboot(0)).await.unwrap();
    assert_eq!(produce(&engine, log, 5, 40).await.unwrap(), 9);
    assert_eq!(numbers(&engine, log).await.unwrap(), [5]);
}

#[tokio::test]
async fn an_open_transaction_is_seen_only_by_itself_and_outlives_retention() {
    let (disk, clock) = (SimDisk::default(), Arc::new(TestClock::default()));
    let engine = open_with(&disk, clock.clone()).await.unwrap();
    let log =
        log(create(&engine, "t", TopicConfig { retention: Some(SECOND), ..TopicConfig::default() }).await.unwrap(), 0);
    let mut txn = engine.begin();
    send(&mut txn, log, 0, 3000).await.unwrap();
    produce(&engine, log, 1, 3000).await.unwrap();
    clock.advance(5 * SECOND);
    engine.upkeep().await.unwrap();
    let (others, own) = (view(&engine, log).await, engine.snapshot(&[log], Some(&txn)).await.unwrap().views.remove(0));
    assert_eq!((rows(&others).unwrap(), others.stable_offset), (vec![(1, 1)], 0));
    assert_eq!((rows(&own).unwrap(), own.stable_offset), (vec![(0, 0), (1, 1)], 2));
    txn.commit(Vec::new()).await.unwrap();
    assert_eq!(numbers(&engine, log).await.unwrap(), [0, 1]);
    assert_eq!(rows(&others).unwrap(), [(1, 1)], "a view must not change");
}

#[tokio::test]
async fn the_engines_own_logs_are_trimmed_and_still_recover() {
    let disk = SimDisk::default();
    let engine = open(&disk).await.unwrap();
    for number in 0..300 {
        create(&engine, &format!("t{number}"), TopicConfig::default()).await.unwrap();
    }
    // Long lists of undone batches make the decisions large.
    let log = log(TopicId(1), 0);
    for number in 0..30 {
        let mut txn = engine.begin();
        send(&mut txn, log, number, 40).await.unwrap();
        (1_000_000..1_002_500).for_each(|undone| txn.undo(undone..undone + 1));
        txn.commit(Vec::new()).await.unwrap();
    }
    engine.upkeep().await.unwrap();
    for own in [LogId::RAFT, LogId::DECISIONS] {
        assert!(engine.store.view(own).start_offset > 0, "log {own} was not trimmed");
    }
    let reopened = open(&disk.reboot(0)).await.unwrap();
    assert_eq!(reopened.metadata().topics, engine.metadata().topics);
    assert_eq!(numbers(&reopened, log).await.unwrap(), Vec::from_iter(0..30));
}
